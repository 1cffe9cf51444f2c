"""What a service keeps in `service.json`: its versions, which one is live, and where its work stands."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 1

Number = Annotated[int, Field(ge=1)]
Direction = Literal["min", "max"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Version(_Stored):
    """The model that one finished run made, and how it fared. Times are seconds since 1970.

    `score` and `live_score` are the figure `metric` of this version and of the version `compared_with`, from
    one comparison at the same `clients`. Scores of different versions' comparisons are of different data.
    `promoted` says whether the comparison put it live, and `reason` says why or why not. `hash` is
    that of its weights.
    """

    version: Number
    run: Number
    started: float
    finished: float
    rounds: int
    clients: int
    hash: str = ""
    started_from: int | None = None
    metric: str | None = None
    direction: Direction | None = None
    score: float | None = None
    compared_with: int | None = None
    live_score: float | None = None
    promoted: bool = False
    reason: str = ""
    epsilon: float | None = None
    pruned: bool = False


class Failure(_Stored):
    """A run that made no version."""

    run: Number
    started: float
    finished: float
    reason: str
    pruned: bool = False


class Current(_Stored):
    """The run under way. `started_from` is the version that gave it its first weights."""

    run: Number
    started: float
    started_from: int | None = None


class Answer(_Stored):
    """What became of a request from the command `models`."""

    taken: bool
    text: str


class Catalog(_Stored):
    """Replacing this one file is the commit of every change, so there is never more than one live version.

    `versions` and `failures` are the runs that still have their folders. `earlier` has the versions that were
    live before, the latest last. `absences` has, for each usual client, the runs that it has missed in a row.
    """

    format: int = FORMAT
    id: str
    starts: int = 0
    live: int | None = None
    live_since: float | None = None
    earlier: tuple[int, ...] = ()
    versions: tuple[Version, ...] = ()
    failures: tuple[Failure, ...] = ()
    runs_begun: int = 0
    versions_made: int = 0
    runs_failed: int = 0
    current: Current | None = None
    train_requested: bool = False
    schedule: dict[str, Any] = {}
    absences: dict[str, int] = {}
    masked: bool = False
    # As in a run's summary: `epsilon`, `delta` and the ledger `privacy`.
    spent: dict[str, Any] = {}
    answers: dict[str, Answer] = {}

    def version(self, number: int | None) -> Version | None:
        return next((own for own in self.versions if own.version == number), None)

    def changed(self, **fields: Any) -> "Catalog":
        return self.model_copy(update=fields)
