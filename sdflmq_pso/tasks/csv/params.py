"""What the user says about their table."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sdflmq_pso.tasks.params import Cap, Names, Positive, Rate, Strength, TableParams
from sdflmq_pso.tasks.tables.spelling import key


class CsvParams(TableParams):
    target: str | None = None
    features: Names = ()
    categories: Names = ()
    time: str | None = None
    client: str | None = None
    kind: Literal["auto", "forecast", "classify", "regress"] = "auto"
    lags: Annotated[int, Field(ge=1, le=1000)] = 12
    windows: Cap = 0
    # Several passes serve a small table, and the cap keeps a round on a large one short.
    epochs: Positive = 5
    steps: Cap = 300
    batch_size: Positive = 32
    lr_decay: Strength = 0.2
    lr: Rate = 0.01

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        names = [name for name in (self.target, self.time, self.client, *self.features) if name is not None]
        if twice := [name for name, uses in Counter(map(key, names)).items() if uses > 1]:
            raise ValueError(f"target, time, client and features must differ, but two name {twice[0]!r}")
        return self
