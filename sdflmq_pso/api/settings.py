"""A run's settings. An argument beats the environment, which beats the config file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from sdflmq_pso.aggregation.optimisers import OptimiserName
from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.placement import Shape, Strategy
from sdflmq_pso.protocol.messages import MAX_MEMBERS
from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION, check_name
from sdflmq_pso.tensors.codecs import Codec
from sdflmq_pso.testbed.brokers import Engine
from sdflmq_pso.testbed.clients import MAX_CLIENTS
from sdflmq_pso.transport.address import Address
from sdflmq_pso.tuning.searches import SearchName
from sdflmq_pso.tuning.space import PAPER_SPACE, parse_space

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Positive = Annotated[int, Field(ge=1, le=10**9)]
Members = Annotated[int, Field(ge=1, le=MAX_MEMBERS)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Settings(BaseSettings):
    """docs/commands.md describes each."""

    model_config = SettingsConfigDict(
        env_prefix="SDFLMQ_", env_ignore_empty=True, extra="forbid", frozen=True
    )

    broker: Annotated[str, AfterValidator(lambda url: str(Address.parse(url)))] | None = None
    federation: Annotated[str, AfterValidator(lambda name: check_name(name, "federation"))] = (
        DEFAULT_FEDERATION
    )
    credentials: UserPath | None = None
    task: str | None = None
    params: dict[str, JsonValue] = {}
    rounds: Positive = 10
    placement: str | type[Strategy] = "pso"
    depth: Positive | None = None
    width: Positive | None = None
    tree: dict[str, str] = {}
    codec: Annotated[Codec, AnyCase] = "json"
    round_timeout: Seconds = 600.0
    start_timeout: Seconds | None = None
    min_clients: Members | None = None
    quorum: Members | None = None
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    optimiser: Annotated[OptimiserName, AnyCase] = "fedavg"
    server_lr: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    evaluate_every: Positive = 1
    track: Annotated[str, AnyCase] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    out: UserPath | None = None
    resume: bool = False

    data: UserPath | None = None
    clients: Annotated[int, Field(ge=1, le=MAX_CLIENTS)] | None = None
    engine: Annotated[Engine, AnyCase] = "auto"
    emulate_slow: dict[str, Annotated[float, Field(ge=1, le=1000)]] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.server_lr and self.optimiser == "fedavg":
            raise InputError("server_lr needs an optimiser: fedavgm, fedadam or fedyogi")
        return self

    @field_serializer("placement")
    def _name_placement(self, placement: str | type[Strategy]) -> str:
        return placement if isinstance(placement, str) else placement.__name__

    def stored(self) -> dict[str, Any]:
        """As the run folder keeps them."""
        return self.model_dump(mode="json", exclude={"out", "resume"})

    @property
    def trackers(self) -> list[str]:
        return list(dict.fromkeys((self.track or "").replace(",", " ").split()))

    @property
    def shape(self) -> Shape | None:
        return Shape(self.depth or 2, self.width or 2) if self.depth or self.width else None


class TuneSettings(Settings):
    """docs/tuning.md describes each."""

    rounds: Positive = 15
    search: Annotated[SearchName, AnyCase] = "pso"
    space: dict[str, Any] = {}
    particles: Annotated[int, Field(ge=1, le=1000)] = 5
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 10
    stall: Annotated[int, Field(ge=0)] = 1
    velocity: Annotated[float, Field(gt=0, le=1)] = 0.1
    trials: Annotated[int, Field(ge=1, le=100_000)] | None = None
    prune: bool = False
    objective: str | None = None

    @property
    def local(self) -> bool:
        """With a broker, the clients are elsewhere, unless their number or data is given as to `run`."""
        return not self.broker or (not self.min_clients and bool(self.clients or self.data))

    @field_validator("space")
    @classmethod
    def _spell_out(cls, space: dict[str, Any]) -> dict[str, Any]:
        return {name: dimension.spec() for name, dimension in parse_space(space).items()}


def gather(kind: type[Settings], config: Path | str | None, arguments: dict[str, Any]) -> dict[str, Any]:
    """All that the user has set. An argument of None is not set, and tables are merged key by key."""
    try:
        environment = EnvSettingsSource(kind)()
    except SettingsError as error:
        raise InputError(f"an SDFLMQ_ variable is not valid JSON: {error}") from error
    given: dict[str, Any] = {}
    for layer in (_read(Path(config).expanduser()) if config else {}, environment, arguments):
        if isinstance(fixed := layer.get("params"), dict) and isinstance(given.get("space"), dict):
            given["space"] = {name: spec for name, spec in given["space"].items() if name not in fixed}
        # The paper's three parameters may stand beside the settings.
        short = {key: layer[key] for key in PAPER_SPACE if layer.get(key) is not None}
        items = [(key, value) for key, value in layer.items() if key not in PAPER_SPACE]
        for key, value in [*items, ("space" if kind is TuneSettings else "params", short or None)]:
            if isinstance(value, dict) and isinstance(given.get(key), dict):
                given[key] = given[key] | value
            elif value is not None:
                given[key] = value
    return given


def check(kind: type[Settings], given: dict[str, Any]) -> Settings:
    if unknown := sorted(given.keys() - kind.model_fields.keys()):
        if unknown[0] in TuneSettings.model_fields:
            raise InputError(f"{unknown[0]!r} is a setting of tune alone")
        raise InputError(f"{unknown[0]!r} is not a known setting; a task's own go under [params]")
    try:
        return kind(**given)
    except ValidationError as error:
        raise InputError(explain(error)) from error


def _read(config: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {config}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"the config {config} is not TOML in UTF-8: {error}") from error
    settings = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(settings) < len(table):
        raise InputError(f"the config {config} has one setting twice, in two spellings")
    return settings
