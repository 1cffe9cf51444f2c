"""The settings in force: the user's, then a resumed run's own, then the task's defaults."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.sources import check, gather
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError
from sdflmq_pso.store.folder import RUNS
from sdflmq_pso.store.reading import SUMMARY, read_summary
from sdflmq_pso.tasks import get_task

DEFAULT_TASK = "mlp"


def resolve(
    config: Path | str | None,
    arguments: dict[str, Any],
    *,
    local: bool,
    tune: bool = False,
    own_model: bool = False,
) -> Settings:
    """`local` says that the clients run on this machine. The settings of a search can say so themselves."""
    kind = TuneSettings if tune else Settings
    given = gather(kind, config, arguments)
    # A rule that spans settings may hold only together with the stored ones.
    asked = check(kind, {key: given[key] for key in ("resume", "out", "federation") if key in given})
    if asked.resume:
        return _resumed(kind, asked.out or _last_unfinished(asked.federation, kind), given)
    asked = check(kind, given)
    local = local or (isinstance(asked, TuneSettings) and asked.local)
    task = asked.task or (DEFAULT_TASK if local and not own_model else None)
    settings = _with_params(asked.model_copy(update={"task": task}))
    if isinstance(settings, TuneSettings) and isinstance(asked, TuneSettings):
        return check(kind, dict(settings) | settings.completed(asked))
    return settings


def _resumed(kind: type[Settings], folder: Path, given: dict[str, Any]) -> Settings:
    stored = read_summary(folder).get("settings")
    if not isinstance(stored, dict):
        raise InputError(f"the summary in {folder} is damaged: it lacks the settings")
    if ("search" in stored) != (kind is TuneSettings):
        command = "tune" if "search" in stored else "run or coordinator"
        raise InputError(f"the run in {folder} can be resumed only with {command}")
    tables = {
        key: stored[key] | given[key]
        for key in ("params", "space")
        if key in stored and isinstance(given.get(key), dict)
    }
    settings = _with_params(check(kind, stored | given | tables | {"out": folder}))
    now = settings.stored()
    for key in kind.kept:
        if key in stored and now[key] != stored[key]:
            raise InputError(f"{key} cannot change when a run is resumed: in {folder} it is {stored[key]!r}")
    return settings


def _with_params(settings: Settings) -> Settings:
    if not settings.task:
        return settings
    return settings.model_copy(update={"params": get_task(settings.task).params(settings.params)})


def _last_unfinished(federation: str, kind: type[Settings]) -> Path:
    searching = kind is TuneSettings
    for path in sorted(RUNS.glob(f"*/{SUMMARY}"), key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(InputError, KeyError):
            summary = read_summary(path.parent)
            settings = summary["settings"]
            alike = (settings["federation"], "search" in settings) == (federation, searching)
            if alike and summary["status"] != "finished":
                return path.parent
    what = "search" if searching else "run"
    raise InputError(f"{RUNS}/ has no unfinished {what} of federation {federation!r}: name one with --out")
