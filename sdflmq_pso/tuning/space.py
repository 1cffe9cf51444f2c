"""What a search may try: for each parameter, a range or a list of choices."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import orjson

from sdflmq_pso.errors import InputError

# Table I of the paper.
PAPER_SPACE = {"layers": "1:5", "neurons": "1:200", "epochs": "1:50"}
# Small enough for a search of a built-in task to finish on a laptop.
SMALL_SPACE = {"layers": (1, 2), "neurons": (8, 64), "epochs": (1, 3)}
# With this many, 1:50 gives the paper's 1, 5, 10, ... 50.
GRID_POINTS = 11
MAX_STEPS = 100_000
_LARGEST = 1e15


@dataclass(frozen=True)
class Range:
    """Whole numbers if `low`, `high` and `step` all are. A search moves along the axis of `place`."""

    low: float
    high: float
    step: float | None = None
    log: bool = False
    ordered = True

    def __post_init__(self) -> None:
        numbers = (self.low, self.high, 1 if self.step is None else self.step)
        if not all(type(number) in (int, float) and abs(number) <= _LARGEST for number in numbers):
            raise InputError(f"low, high and step must be numbers such as 5 or 0.5, of at most {_LARGEST:g}")
        if self.low > self.high:
            raise InputError("low is above high")
        if not isinstance(self.log, bool):
            raise InputError("log must be true or false")
        if self.log and (self.low <= 0 or self.step):
            raise InputError("a log scale needs a low above 0, and takes no step")
        if self.step is not None and not (self.step > 0 and self.high - self.low <= MAX_STEPS * self.step):
            raise InputError(f"the step must be above 0, and make at most {MAX_STEPS:,} values")

    @property
    def whole(self) -> bool:
        return all(isinstance(number, int) for number in (self.low, self.high, self.step or 1))

    @property
    def span(self) -> float:
        return self.place(self.high) - self.place(self.low)

    @property
    def bounds(self) -> tuple[float, float]:
        """Half a step beyond each end, or rounding would give the ends half the chance of other values."""
        last = self.low + self._steps * self.step if self.step else self.high
        margin = (self.step or int(self.whole)) / 2
        return self.place(self.low - margin), self.place(last + margin)

    @property
    def _steps(self) -> int:
        return int((self.high - self.low) / (self.step or 1) + 1e-9)

    @property
    def size(self) -> float:
        return self._steps + 1 if self.step or self.whole or self.low == self.high else math.inf

    def holds(self, value: Any) -> bool:
        inside = type(value) in (int, float) and self.low <= value <= self.high
        return inside and self.at(self.place(value)) == value

    def nth(self, index: int) -> float:
        return self.at(self.place(self.low + index * (self.step or 1)))

    def place(self, value: float) -> float:
        return math.log(value) if self.log else value

    def unrounded(self, position: float) -> float:
        return math.exp(position) if self.log else position

    def at(self, position: float) -> float:
        value = self.unrounded(position)
        if step := self.step or int(self.whole):
            value = self.low + step * min(max(round((value - self.low) / step), 0), self._steps)
        return value if self.whole else self._tidy(value)

    def grid(self) -> list[float]:
        if self.step or (self.whole and self._steps < GRID_POINTS):
            return [self.nth(index) for index in range(self._steps + 1)]
        points = (np.geomspace if self.log else np.linspace)(self.low, self.high, GRID_POINTS).tolist()
        return list(dict.fromkeys(math.floor(p + 1e-9) if self.whole else self._tidy(p) for p in points))

    def spec(self) -> Any:
        return asdict(self)

    def _tidy(self, value: float) -> float:
        """Short enough to read and to type again, and 0.3 instead of 0.30000000000000004."""
        return float(min(max(float(f"{value:.6g}"), self.low), self.high))


@dataclass(frozen=True)
class Choices:
    """A search moves along their index. Only numbers have an order that makes neighbours alike."""

    values: tuple[Any, ...]

    @classmethod
    def of(cls, values: list[Any]) -> Self:
        if not values:
            raise InputError("the list of choices is empty")
        try:
            return cls(tuple(map(orjson.loads, dict.fromkeys(map(orjson.dumps, values)))))
        except TypeError:
            raise InputError("choices travel as JSON, so they must be numbers, text or lists") from None

    @property
    def ordered(self) -> bool:
        return all(type(value) in (int, float) for value in self.values)

    @property
    def span(self) -> float:
        return len(self.values) - 1

    @property
    def bounds(self) -> tuple[float, float]:
        return -0.5, len(self.values) - 0.5

    @property
    def size(self) -> float:
        return len(self.values)

    def holds(self, value: Any) -> bool:
        return value in self.values

    def nth(self, index: int) -> Any:
        return self.values[index]

    def place(self, value: Any) -> float:
        index = self._indices.get(orjson.dumps(value))
        return self.values.index(value) if index is None else index

    @cached_property
    def _indices(self) -> dict[bytes, int]:
        """By spelling: 1, 1.0 and True are equal in Python, and three choices here."""
        return {orjson.dumps(value): index for index, value in enumerate(self.values)}

    def unrounded(self, position: float) -> float:
        return position

    def at(self, position: float) -> Any:
        return self.values[min(max(round(position), 0), len(self.values) - 1)]

    def grid(self) -> list[Any]:
        return list(self.values)

    def spec(self) -> Any:
        return list(self.values)


Dimension = Range | Choices
Space = Mapping[str, Dimension]


def small_space(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`SMALL_SPACE`, widened to hold a task's `defaults`, and a learning rate within ten times theirs."""
    space: dict[str, Any] = {}
    for name, ends in SMALL_SPACE.items():
        held = (*ends, defaults.get(name, ends[0]))
        space[name] = {"low": min(held), "high": max(held), "log": name == "neurons"}
    if lr := defaults.get("lr"):
        space["lr"] = f"{lr / 10:.6e}:{lr * 10:.6e}:log"
    return space


def parse_space(specs: Mapping[str, Any]) -> dict[str, Dimension]:
    space = {}
    for name, spec in specs.items():
        try:
            space[name] = _dimension(spec)
        except InputError as error:
            raise InputError(f"cannot search {name} over {spec!r:.80}: {error}") from None
    return space


def _dimension(spec: Any) -> Dimension:
    if isinstance(spec, str):
        return _from_text(spec)
    if isinstance(spec, Mapping):
        fields = {str(key).lower(): value for key, value in spec.items()}
        if not {"low", "high"} <= fields.keys() <= {"low", "high", "step", "log"}:
            raise InputError("a range has low and high, and may have step or log")
        return Range(**fields)
    if isinstance(spec, tuple):
        raise InputError("write a range as 'low:high', or choices as a list")
    if isinstance(spec, range):
        return Range(min(spec), max(spec), abs(spec.step)) if spec else Choices.of([])
    return Choices.of(spec if isinstance(spec, list) else [spec])


def _from_text(text: str) -> Dimension:
    if re.fullmatch(r"\s*[\d.]+\s*(-|\.\.)\s*[\d.]+\s*", text):
        raise InputError("write a range as low:high")
    if ":" not in text:
        return Choices.of([_typed(part) for part in text.split(",") if part.strip()])
    parts = [_typed(part) for part in text.lower().split(":")]
    log = parts[-1] == "log"
    numbers = parts[:-1] if log else parts
    if len(numbers) not in (2, 3):
        raise InputError("write low:high, low:high:step or low:high:log")
    return Range(numbers[0], numbers[1], numbers[2] if len(numbers) == 3 else None, log)


def _typed(text: str) -> Any:
    text = text.strip()
    for kind in (int, float):
        try:
            return number if math.isfinite(number := kind(text)) else text
        except (ValueError, OverflowError):
            continue
    return {"true": True, "false": False}.get(text.lower(), text)
