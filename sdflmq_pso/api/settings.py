"""All settings of a run: the coordinator's, and where its clients, its broker and its folder are."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, field_serializer

from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION, check_name
from sdflmq_pso.settings import checks
from sdflmq_pso.settings.checks import AnyCase, Positive, UserPath, at_most, checked_by, one_of
from sdflmq_pso.settings.group import FEDERATION, FOLDER, LOCAL, MODELS, PLACEMENT, REMOTE, option
from sdflmq_pso.settings.run import RunSettings

if TYPE_CHECKING:
    from sdflmq_pso.brokers.local import Engine
    from sdflmq_pso.placement import Shape
else:
    Engine = Annotated[str, one_of("brokers.local:Engine")]


def _broker_url(url: str) -> str:
    from sdflmq_pso.transport.address import Address

    return str(Address.parse(url))


class Settings(RunSettings):
    """Each is a keyword, a config key and a variable. docs/reference/generate.py makes their reference."""

    # What a checkpoint depends on, so that a resume cannot change it. api/resuming.py exempts some params.
    kept: ClassVar[tuple[str, ...]] = ("task", "params", "placement", "optimiser", "seed", "init", "delta")
    short_for: ClassVar[str] = "params"
    shorthands: ClassVar[dict[str, tuple[type, str]]] = {
        name: (int, f"Short for --param {name}=N.") for name in ("layers", "neurons", "epochs")
    }

    init: Annotated[UserPath, AfterValidator(Path.resolve)] | None = option(
        None, MODELS, "First weights: a .safetensors file or a run folder.", shown="a client's own"
    )

    data: UserPath | None = option(None, LOCAL, "A file or folder. Without it, data is generated.")
    clients: Annotated[int, Field(ge=1), at_most("protocol.fields:MAX_MEMBERS")] | None = option(
        None, LOCAL, "How many.", shown="what the task finds in the data"
    )
    workers: Annotated[int, Field(ge=1, le=1024)] | None = option(
        None, LOCAL, "The processes that the clients share.", shown="one for each core"
    )
    engine: Annotated[Engine, AnyCase] = option(
        "auto",
        LOCAL,
        "A broker to start: mosquitto or amqtt. With auto, messages pass in memory if they can.",
    )
    emulate_slow: dict[str, Annotated[float, Field(ge=1, le=1000)]] = option(
        {}, LOCAL, "Emulate a slow device as NAME=FACTOR; NAME may hold *. May be repeated."
    )

    credentials: UserPath | None = option(None, REMOTE, "The coordinator's folder from provision.")
    client_id: Annotated[str, checked_by("transport.address:check_client_id")] | None = option(
        None, REMOTE, "The coordinator's MQTT client id, for a broker that prescribes it.", shown="random"
    )
    publish_rate: Annotated[float, checked_by("transport.address:check_publish_rate")] | None = option(
        None, REMOTE, "The broker's quota of messages a second, sent and received.", shown="no limit"
    )
    byte_rate: Annotated[float, checked_by("transport.address:check_byte_rate")] | None = option(
        None, REMOTE, "The most bytes a second that the coordinator sends.", shown="no limit"
    )

    broker: Annotated[str, AfterValidator(_broker_url)] | None = option(
        None, FEDERATION, "mqtt://host:port, mqtts://host:port, or ws:// or wss:// with a path."
    )
    federation: Annotated[str, AfterValidator(lambda name: check_name(name, "federation"))] = option(
        DEFAULT_FEDERATION, FEDERATION, "Its name on the broker."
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
    tree: dict[str, str] = Field({}, description="For --placement fixed: each client's parent, by name.")

    out: UserPath | None = option(
        None,
        FOLDER,
        "The run folder: new, empty, or one whose run ended before its first round.",
        shown="a new one in runs/",
    )
    resume: bool = option(
        False,
        FOLDER,
        "Go on with the run in --out, or start it if there is none. Without --out: the last unfinished one.",
    )
    unset: Annotated[list[str], BeforeValidator(checks.setting_names)] = option(
        [], FOLDER, "A setting to put back to its default, as on a resume. May be repeated."
    )
    quiet: bool = option(False, FOLDER, "Print no line for each round.")
    track: Annotated[str, AnyCase] | None = option(
        None, FOLDER, "Also send each round's figures to tensorboard, mlflow, or both with a comma."
    )

    @field_serializer("placement", "optimiser")
    def _name(self, own: object) -> str:
        return own if isinstance(own, str) else (own if isinstance(own, type) else type(own)).__name__

    @field_serializer("aggregate")
    def _function_name(self, own: object) -> str:
        """The brackets tell a function called `median` from the built-in rule."""
        return own if isinstance(own, str) else f"{getattr(own, '__name__', type(own).__name__)}()"

    def stored(self) -> dict[str, Any]:
        """As the run folder keeps them."""
        stored = self.model_dump(mode="json", exclude={"out", "resume", "unset", "quiet"})
        return stored | {"mask": self.masked, "seal": bool(self.seal)}

    @property
    def trackers(self) -> list[str]:
        return list(dict.fromkeys((self.track or "").replace(",", " ").split()))

    @property
    def shape(self) -> "Shape | None":
        from sdflmq_pso.placement import Shape

        return Shape(self.depth or 2, self.width or 2) if self.depth or self.width else None
