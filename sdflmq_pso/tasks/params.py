"""The hyperparameters that all built-in tasks share, and the checking of them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from sdflmq_pso.errors import InputError, explain, require_extras

_LARGEST = 2**63 - 1  # of the whole numbers that a message or a run folder can hold


def _fits_float32(value: float, info: ValidationInfo) -> float:
    if value > 1e36:  # Adam's first step is ten times its rate
        raise ValueError(f"{info.field_name} must be at most 1e36, got {value:g}")
    return value


Layers = Annotated[int, Field(ge=1, le=16)]
Neurons = Annotated[int, Field(ge=1, le=4096)]
Positive = Annotated[int, Field(ge=1, le=_LARGEST)]
Rate = Annotated[float, Field(gt=0), AfterValidator(_fits_float32)]
Strength = Annotated[float, Field(ge=0), AfterValidator(_fits_float32)]
Cap = Annotated[int, Field(ge=0, le=_LARGEST)]  # 0 lifts the cap


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Params(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    layers: Layers = 1
    neurons: Neurons = 32
    epochs: Positive = 1
    lr: Rate = 0.005
    batch_size: Positive = 64
    lr_decay: Strength = 0.0
    mu: Strength = 0.0
    steps: Cap = 0
    eval_examples: Cap = 0
    holdout: bool = False

    def rate(self, round: int) -> float:
        return self.lr / (1 + self.lr_decay * max(round - 1, 0))

    @field_validator("layers", "neurons", "epochs", "lr", "batch_size", "mu", "steps", mode="before")
    @classmethod
    def _no_flags(cls, value: Any, info: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError(f"{info.field_name} must be a number, got {value}")
        return value


class TableParams(Params):
    """Adds what settles a table whose spelling is ambiguous."""

    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    missing: Names = ()
    encoding: str | None = None
    sheet: str | None = None
    bad_rows: Literal["error", "skip"] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "-".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"encoding must be a text encoding such as cp1252, got {name!r:.60}") from None
        return name


class PublicParams(TableParams):
    """Adds what the user must say under noise, where no client tells anything of its rows."""

    classes: Names = ()
    ranges: Names = ()

    @property
    def scales(self) -> dict[str, dict[str, float]]:
        """By column, the mean and spread of values that fill its range evenly."""
        return {
            name: {"mean": (low + high) / 2, "std": (high - low) / 12**0.5, "low": low}
            for name, low, high in map(_range, self.ranges)
        }

    @field_validator("ranges")
    @classmethod
    def _readable(cls, ranges: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(text for text in ranges if _range(text))


def _range(text: str) -> tuple[str, float, float]:
    with suppress(ValueError):
        name, low, high = text.rsplit(":", 2)
        if -1e30 < float(low) < float(high) < 1e30:
            return name.strip(), float(low), float(high)
    raise ValueError(f"ranges takes COLUMN:LOW:HIGH, such as load:0:500, got {text!r:.60}")


# Params that a run folder holds only when they are set.
_ONLY_WHEN_SET = (
    "encoding",
    "sheet",
    "bad_rows",
    "classes",
    "ranges",
    "pixels",
    "split",
    "normal",
    "lasting",
)
P = TypeVar("P", bound=Params)


class Checked(Generic[P]):
    """Gives a task its `params` from a pydantic model."""

    schema: type[P]

    def params(self, given: Mapping[str, Any]) -> dict[str, Any]:
        params = self.checked(given).model_dump(mode="json")
        return {name: value for name, value in params.items() if value or name not in _ONLY_WHEN_SET}

    def prepared(self, given: Mapping[str, Any]) -> P:
        """`checked`, for a task that is about to read tables and train in torch."""
        require_extras("this task", "torch", "tables")
        return self.checked(given)

    def checked(self, given: Mapping[str, Any]) -> P:
        known = self.schema.model_fields
        if unknown := [key for key in given if key not in known]:
            raise InputError(f"unknown param {unknown[0]!r}: this task takes {', '.join(sorted(known))}")
        try:
            return self.schema.model_validate(dict(given))
        except ValidationError as error:
            raise InputError(f"param {explain(error)}") from None
