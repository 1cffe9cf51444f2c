"""A run's settings, each with its check, its default and its help."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    ValidationError,
    WrapValidator,
    field_serializer,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from sdflmq_pso.aggregation.optimisers import OptimiserName
from sdflmq_pso.errors import InputError
from sdflmq_pso.placement import Shape, Strategy
from sdflmq_pso.protocol.messages import MAX_MEMBERS
from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION, check_name
from sdflmq_pso.tensors.codecs import Codec
from sdflmq_pso.testbed.brokers import Engine
from sdflmq_pso.testbed.clients import MAX_CLIENTS
from sdflmq_pso.transport.address import Address, check_client_id, check_publish_rate

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Positive = Annotated[int, Field(ge=1, le=10**9)]
Members = Annotated[int, Field(ge=1, le=MAX_MEMBERS)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


# The headings of `--help`.
TRAINING, FEDERATION, ROUNDS, PLACEMENT = "Training", "Federation", "Rounds", "Placement"
FOLDER, LOCAL, REMOTE = "Run folder", "Clients on this machine", "Clients elsewhere"


def _roots(value: Any, check: Callable[[Any], Any]) -> Any:
    try:
        return check(value.strip().lower() if isinstance(value, str) else value)
    except ValidationError:
        raise InputError(
            f"roots must be auto or a number from 1 to {MAX_MEMBERS:,}, got {value!r:.80}"
        ) from None


def option(default: Any, topic: str, text: str, *, shown: str = "", flag: str = "") -> Any:
    """A setting that is a command option too. `shown` describes a default that depends on other things."""
    return Field(default, description=text, json_schema_extra={"topic": topic, "shown": shown, "flag": flag})


class Settings(BaseSettings):
    """Each is a keyword, a config key and a variable. docs/commands.md describes them."""

    model_config = SettingsConfigDict(
        env_prefix="SDFLMQ_", env_ignore_empty=True, extra="forbid", frozen=True
    )

    # What a checkpoint depends on. Every other setting may change when a run is resumed.
    kept: ClassVar[tuple[str, ...]] = ("task", "params", "placement", "optimiser", "seed")
    # Keys of the table `short_for` that may stand beside the settings, with their option's type and help.
    short_for: ClassVar[str] = "params"
    shorthands: ClassVar[dict[str, tuple[type, str]]] = {
        name: (int, f"Short for --param {name}=N.") for name in ("layers", "neurons", "epochs")
    }

    task: str | None = option(None, TRAINING, "traffic, mlp, maintenance or csv.")
    params: dict[str, JsonValue] = option(
        {}, TRAINING, "A hyperparameter, such as lr=0.01. May be repeated.", flag="param"
    )
    rounds: Positive = option(10, TRAINING, "Rounds in all.")
    optimiser: Annotated[OptimiserName, AnyCase] = option(
        "fedavg", TRAINING, "fedavg, fedavgm, fedadam or fedyogi."
    )
    server_lr: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = option(
        None, TRAINING, "The optimiser's learning rate.", shown="1 for fedavgm, else 0.01"
    )
    evaluate_every: Positive = option(1, TRAINING, "Evaluate every Nth round, and the last.")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = option(0, TRAINING, "Of everything that is random.")

    data: UserPath | None = option(None, LOCAL, "A file or folder. Without it, data is generated.")
    clients: Annotated[int, Field(ge=1, le=MAX_CLIENTS)] | None = option(
        None, LOCAL, "How many.", shown="what the task finds in the data"
    )
    engine: Annotated[Engine, AnyCase] = option(
        "auto", LOCAL, "The broker to start without --broker: auto, mosquitto or amqtt."
    )
    emulate_slow: dict[str, Annotated[float, Field(ge=1, le=1000)]] = option(
        {}, LOCAL, "Emulate a slow device as NAME=FACTOR; NAME may hold *. May be repeated."
    )

    min_clients: Members | None = option(None, REMOTE, "Clients to wait for before the first round.")
    credentials: UserPath | None = option(None, REMOTE, "The coordinator's folder from provision.")
    client_id: Annotated[str, AfterValidator(check_client_id)] | None = option(
        None, REMOTE, "The coordinator's MQTT client id, for a broker that prescribes it.", shown="random"
    )
    publish_rate: Annotated[float, AfterValidator(check_publish_rate)] | None = option(
        None, REMOTE, "The most messages a second that the coordinator sends.", shown="no limit"
    )

    broker: Annotated[str, AfterValidator(lambda url: str(Address.parse(url)))] | None = option(
        None, FEDERATION, "mqtt://host:port, mqtts://host:port, or ws:// or wss:// with a path."
    )
    federation: Annotated[str, AfterValidator(lambda name: check_name(name, "federation"))] = option(
        DEFAULT_FEDERATION, FEDERATION, "Its name on the broker."
    )
    codec: Annotated[Codec, AnyCase] = option(
        "json", FEDERATION, "json, binary, or for thin links fp16 or int8."
    )

    round_timeout: Seconds = option(600.0, ROUNDS, "Seconds after which stragglers are left out.")
    start_timeout: Seconds | None = option(
        None, ROUNDS, "Seconds to wait for the first clients.", shown="no limit"
    )
    quorum: Members | None = option(None, ROUNDS, "Contributors that a round needs.", shown="a majority")
    fraction: Annotated[float, Field(gt=0, le=1)] = option(
        1.0, ROUNDS, "The share of clients that train in each round."
    )

    placement: str | type[Strategy] = option(
        "pso", PLACEMENT, "pso, pso-total, flag-swap, random, round-robin, fixed, or module:Class."
    )
    depth: Positive | None = option(
        None, PLACEMENT, "Levels of aggregators. Without --depth and --width, pso chooses the shape."
    )
    width: Positive | None = option(None, PLACEMENT, "Child aggregators of each aggregator.")
    roots: Annotated[Literal["auto"] | Members, WrapValidator(_roots)] = option(
        1, PLACEMENT, "How many clients may send straight to the coordinator, or auto."
    )
    tree: dict[str, str] = {}

    out: UserPath | None = option(None, FOLDER, "The run folder, new or empty.", shown="a new one in runs/")
    resume: bool = option(
        False, FOLDER, "Go on with the run in --out, or with the last unfinished one in runs/."
    )
    track: Annotated[str, AnyCase] | None = option(
        None, FOLDER, "Also send each round's figures to tensorboard, mlflow, or both with a comma."
    )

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


def __getattr__(name: str) -> Any:
    if name != "TuneSettings":
        raise AttributeError(name)
    from sdflmq_pso.api.tune_settings import TuneSettings

    return TuneSettings
