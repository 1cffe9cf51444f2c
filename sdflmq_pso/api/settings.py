"""A run's settings, each with its check, its default and its help."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    JsonValue,
    field_serializer,
    model_validator,
)

from sdflmq_pso.api import checks
from sdflmq_pso.api.checks import AnyCase as AnyCase
from sdflmq_pso.api.checks import Members, Seconds, UserPath, at_most, checked_by, one_of
from sdflmq_pso.api.checks import Positive as Positive
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION, check_name

if TYPE_CHECKING:
    from sdflmq_pso.brokers.local import Engine
    from sdflmq_pso.placement import Shape
    from sdflmq_pso.tensors.codecs import Codec
else:
    Codec = Annotated[str, one_of("tensors.codecs:Codec")]
    Engine = Annotated[str, one_of("brokers.local:Engine")]

# The headings of `--help`.
TRAINING, FEDERATION, ROUNDS, PLACEMENT = "Training", "Federation", "Rounds", "Placement"
STRAGGLERS, PRIVACY = "Slow clients", "Privacy"
MODELS = "Models to start from and to keep"
FOLDER, LOCAL, REMOTE = "Run folder", "Clients on this machine", "Clients elsewhere"


def option(
    default: Any, topic: str, help: str, *, shown: str = "", flag: str = "", text: bool = False
) -> Any:
    """A setting that is a command option too.

    `shown` describes a default that depends on other things. With `text`, the option is passed on as typed.
    """
    about: dict[str, Any] = {"topic": topic, "shown": shown, "flag": flag, "text": text}
    return Field(default, description=help, json_schema_extra=about)


class Settings(BaseModel):
    """Each is a keyword, a config key and a variable. docs/commands.md describes them."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # What a checkpoint depends on, so that a resume cannot change it. api/resuming.py exempts some params.
    kept: ClassVar[tuple[str, ...]] = ("task", "params", "placement", "optimiser", "seed", "init", "delta")
    # Keys of the table `short_for` that may stand beside the settings, with their option's type and help.
    short_for: ClassVar[str] = "params"
    shorthands: ClassVar[dict[str, tuple[type, str]]] = {
        name: (int, f"Short for --param {name}=N.") for name in ("layers", "neurons", "epochs")
    }

    task: str | None = option(None, TRAINING, "traffic, mlp, maintenance or csv.")
    params: dict[str, JsonValue] = option(
        {}, TRAINING, "A hyperparameter, such as lr=0.01. May be repeated.", flag="param"
    )
    rounds: Positive = option(10, TRAINING, "Rounds in all, or with --resume +N for N more.", text=True)
    optimiser: Annotated[Any, AfterValidator(checks.optimiser)] = option(
        "fedavg", TRAINING, "fedavg, fedavgm, fedadam, fedyogi, or module:Class."
    )
    server_lr: Annotated[FiniteFloat, Field(gt=0)] | None = option(
        None, TRAINING, "The optimiser's learning rate.", shown="1 for fedavgm, else 0.01"
    )
    evaluate_every: Positive = option(1, TRAINING, "Evaluate every Nth round, and the last.")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = option(0, TRAINING, "Of everything that is random.")

    init: Annotated[UserPath, AfterValidator(Path.resolve)] | None = option(
        None, MODELS, "First weights: a .safetensors file or a run folder.", shown="a client's own"
    )
    best: Annotated[str, AfterValidator(checks.best)] | None = option(
        None, MODELS, "Keep best.safetensors by a figure, as METRIC:min or METRIC:max."
    )
    early_stop: Positive | None = option(None, MODELS, "Finish after N evaluations without a better --best.")
    keep_every: Positive | None = option(None, MODELS, "Keep every Nth round's model-ROUND.safetensors.")

    data: UserPath | None = option(None, LOCAL, "A file or folder. Without it, data is generated.")
    clients: Annotated[int, Field(ge=1), at_most("simulation.clients:MAX_CLIENTS")] | None = option(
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
    client_id: Annotated[str, checked_by("transport.address:check_client_id")] | None = option(
        None, REMOTE, "The coordinator's MQTT client id, for a broker that prescribes it.", shown="random"
    )
    publish_rate: Annotated[float, checked_by("transport.address:check_publish_rate")] | None = option(
        None, REMOTE, "The most messages a second that the coordinator sends.", shown="no limit"
    )

    broker: Annotated[str, AfterValidator(checks.broker_url)] | None = option(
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
    fraction: Annotated[FiniteFloat, Field(gt=0, le=1)] = option(
        1.0, ROUNDS, "The share of clients that train in each round."
    )

    grace: Annotated[FiniteFloat, Field(ge=0, le=1e9)] | None = option(
        None, STRAGGLERS, "Once the quorum is in, wait only this many seconds for the rest."
    )
    staleness: Positive | None = option(
        None, STRAGGLERS, "A late client's latest update counts while it is at most N rounds behind."
    )
    round_budget: Seconds | None = option(
        None, STRAGGLERS, "Seconds for which each client trains in a round."
    )
    train_timeout: Seconds | None = option(
        None, STRAGGLERS, "Seconds for which a late client may go on training.", shown="10 x --round-timeout"
    )

    seal: bool = option(False, PRIVACY, "Encrypt and sign from end to end. Needs --credentials.")
    mask: bool = option(False, PRIVACY, "Let no party see one client's update, examples or metrics.")
    epsilon: Annotated[FiniteFloat, Field(ge=0.01, le=1000)] | None = option(
        None, PRIVACY, "The run's budget of differential privacy. Needs --delta and --clip; implies --mask."
    )
    delta: Annotated[FiniteFloat, Field(ge=1e-30, lt=1)] | None = option(
        None, PRIVACY, "The chance that --epsilon does not hold, well below 1 / clients."
    )
    clip: Annotated[FiniteFloat, Field(ge=1e-12, le=1e12)] | None = option(
        None, PRIVACY, "The largest L2 norm of an update, as a difference from the global model."
    )
    max_examples: Positive | None = option(None, PRIVACY, "The most weight that one client can claim.")
    aggregators: Annotated[Any, AfterValidator(checks.patterns)] = option(
        None, PRIVACY, "Who may aggregate: names with commas, which may hold *.", shown="all", text=True
    )

    placement: str | type = option(
        "pso", PLACEMENT, "pso, pso-total, flag-swap, random, round-robin, fixed, or module:Class."
    )
    depth: Positive | None = option(
        None, PLACEMENT, "Levels of aggregators. Without --depth and --width, pso chooses the shape."
    )
    width: Positive | None = option(None, PLACEMENT, "Child aggregators of each aggregator.")
    roots: Annotated[Any, AfterValidator(checks.roots)] = option(
        1, PLACEMENT, "How many clients may send straight to the coordinator, or auto."
    )
    tree: dict[str, str] = {}

    out: UserPath | None = option(None, FOLDER, "The run folder, new or empty.", shown="a new one in runs/")
    resume: bool = option(
        False,
        FOLDER,
        "Go on with the run in --out, or start it if there is none. Without --out: the last unfinished one.",
    )
    track: Annotated[str, AnyCase] | None = option(
        None, FOLDER, "Also send each round's figures to tensorboard, mlflow, or both with a comma."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.server_lr and self.optimiser not in ("fedavgm", "fedadam", "fedyogi"):
            raise InputError("server_lr needs an optimiser: fedavgm, fedadam or fedyogi")
        if self.early_stop and not self.best:
            raise InputError("early_stop needs best, the figure to watch, such as --best loss:min")
        checks.combination(self)
        return self

    @field_serializer("placement", "optimiser")
    def _name(self, own: object) -> str:
        return own if isinstance(own, str) else (own if isinstance(own, type) else type(own)).__name__

    def stored(self) -> dict[str, Any]:
        """As the run folder keeps them."""
        return self.model_dump(mode="json", exclude={"out", "resume"}) | {
            "mask": self.mask or bool(self.epsilon)
        }

    @property
    def trackers(self) -> list[str]:
        return list(dict.fromkeys((self.track or "").replace(",", " ").split()))

    @property
    def shape(self) -> "Shape | None":
        from sdflmq_pso.placement import Shape

        return Shape(self.depth or 2, self.width or 2) if self.depth or self.width else None
