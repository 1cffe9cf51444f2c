"""Which of a table's columns are read, and as what."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.csv.models import inputs_of
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.tables.spelling import Spelling, key


@dataclass(frozen=True)
class Layout:
    """All that decides how a file is read. Columns in neither `numbers` nor `texts` are judged by content."""

    spelling: Spelling
    target: str | None
    time: str | None
    client: str | None
    numbers: tuple[str, ...]
    texts: tuple[str, ...]
    judged: tuple[str, ...] = ()
    others: bool = False  # whether the columns that are not named are read too
    steps: bool = False  # whether times of up to seven digits are step numbers, whatever they look like
    optional: tuple[str, ...] = ()  # those of the named columns that a table may lack

    @classmethod
    def asked(cls, params: CsvParams) -> Self:
        """For a survey, before the columns are settled."""
        if params.kind == "anomaly":
            # Clients may have different sensors, and text is not watched.
            named = (*params.features, *filter(None, [params.target]))
            layout = cls(Spelling.of(params), None, params.time, params.client, named, params.categories)
            return replace(layout, others=not params.features, optional=named)
        if not params.target:
            raise InputError("csv needs the column to predict: set the param target=NAME, or kind=anomaly")
        numbers = (params.target,) if params.kind in ("forecast", "regress") else ()
        texts = (*params.categories, *([params.target] if params.kind == "classify" else []))
        judged = (params.target, *params.features)
        roles = params.target, params.time, params.client
        return cls(Spelling.of(params), *roles, numbers, texts, judged, not params.features)

    @classmethod
    def to_answer(cls, params: CsvParams, agreed: Mapping[str, Any]) -> Self:
        numbers = tuple(own["name"] for own in inputs_of(agreed) if "buckets" not in own)
        texts = tuple(own["name"] for own in inputs_of(agreed) if "buckets" in own)
        roles = agreed["target"], params.time, params.client
        layout = cls(Spelling.of(params, agreed), *roles, numbers, texts, steps=not agreed["dated"])
        return replace(layout, target=None, optional=numbers) if agreed["kind"] == "anomaly" else layout

    @classmethod
    def to_learn(cls, params: CsvParams, agreed: Mapping[str, Any]) -> Self:
        layout = replace(cls.to_answer(params, agreed), spelling=Spelling.of(params, agreed, habits=False))
        if agreed["kind"] == "anomaly":
            return layout
        if agreed["kind"] == "classify":
            return replace(layout, texts=(*layout.texts, agreed["target"]))
        return replace(layout, numbers=(*layout.numbers, agreed["target"]))

    def joined(self, other: "Layout") -> Self:
        """With those columns of `other` that the table still has."""
        own = set(map(key, self.named))
        judged, texts = (
            [name for name in names if key(name) not in own] for names in (other.numbers, other.texts)
        )
        judged_too, texts_too = (*self.judged, *judged), (*self.texts, *texts)
        return replace(self, judged=judged_too, texts=texts_too, optional=(*self.optional, *judged, *texts))

    @property
    def named(self) -> list[str]:
        return [*self.judged, *self.numbers, *self.texts, *filter(None, [self.time, self.client])]

    @property
    def needed(self) -> list[str]:
        return [name for name in self.named if name not in self.optional]
