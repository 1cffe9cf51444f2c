"""What the user says about their table."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sdflmq_pso.tasks.params import Cap, Names, Positive, PublicParams, Rate, Strength
from sdflmq_pso.tasks.tables.spelling import key

MOST_LABELS = 100  # classes of the target, or categories of a feature
FEW_CLASSES = 10  # whole numbers that a target may take and still be thought classes
FEWEST_NORMAL = 30  # rows on which a series can be calibrated


class CsvParams(PublicParams):
    target: str | None = None
    features: Names = ()
    categories: Names = ()
    time: str | None = None
    client: str | None = None
    kind: Literal["auto", "forecast", "classify", "regress", "anomaly"] = "auto"
    lags: Annotated[int, Field(ge=1, le=1000)] = 12
    normal: Annotated[int, Field(ge=FEWEST_NORMAL, le=10_000_000)] | None = None
    lasting: Annotated[int, Field(ge=FEWEST_NORMAL, le=1_000_000)] | None = None
    split: Literal["random", "stable"] | None = None
    windows: Cap = 0
    # Several passes serve a small table, and the cap keeps a round on a large one short.
    epochs: Positive = 5
    steps: Cap = 300
    batch_size: Positive = 32
    lr_decay: Strength = 0.2
    lr: Rate = 0.01

    @property
    def forecasts(self) -> bool:
        """Whether a target of numbers is forecast."""
        return self.kind == "forecast" or (self.kind == "auto" and bool(self.time))

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        names = [name for name in (self.target, self.time, self.client, *self.features) if name is not None]
        if twice := [name for name, uses in Counter(map(key, names)).items() if uses > 1]:
            raise ValueError(f"target, time, client and features must differ, but two name {twice[0]!r}")
        if self.kind != "anomaly" and (self.normal or self.lasting):
            raise ValueError("normal and lasting are for kind=anomaly")
        return self
