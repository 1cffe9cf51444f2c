"""The settings in force: the user's, then a resumed run's own, then the task's defaults."""

import logging
from pathlib import Path
from typing import Any

from sdflmq_pso.api.resuming import Resolved, last_run, resumed
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.sources import check, gather, with_params
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError
from sdflmq_pso.store.reading import holds_run

log = logging.getLogger(__name__)

DEFAULT_TASK = "mlp"


def resolve(
    config: Path | str | None, arguments: dict[str, Any], *, local: bool, tune: bool = False
) -> Settings:
    """`local` says that the clients run on this machine. The settings of a search can say so themselves."""
    return resolve_run(config, arguments, local=local, tune=tune, own_model=False).settings


def resolve_run(
    config: Path | str | None, arguments: dict[str, Any], *, local: bool, tune: bool, own_model: bool
) -> Resolved:
    """In the result, `resume` says that there is a run to go on with."""
    kind = TuneSettings if tune else Settings
    given = gather(kind, config, arguments)
    # A rule that spans settings may hold only together with the stored ones.
    asked = check(
        kind, {key: given[key] for key in ("resume", "out", "federation", "rounds") if key in given}
    )
    more = asked.rounds if str(given.get("rounds")).lstrip().startswith("+") else None
    if tune:
        _check_search(given, more)
    if asked.resume and not (asked.out and not holds_run(asked.out)):
        folder = asked.out or last_run(asked.federation, kind, also_finished=bool(more))
        return resumed(kind, folder, given, more)
    if more:
        lack = f"there is no run in {asked.out}" if asked.resume else "it needs --resume"
        raise InputError(f"rounds +{more} adds to an earlier run, but {lack}")
    if asked.resume:
        log.info("there is no run in %s to resume, so one starts there", asked.out)
    asked = check(kind, given | {"resume": False})
    local = local or (isinstance(asked, TuneSettings) and asked.local)
    task = asked.task or (DEFAULT_TASK if local and not own_model else None)
    settings = with_params(asked.model_copy(update={"task": task}))
    if isinstance(settings, TuneSettings) and isinstance(asked, TuneSettings):
        settings = with_params(check(kind, dict(settings) | settings.completed(asked)))
    return Resolved(settings)


def _check_search(given: dict[str, Any], more: int | None) -> None:
    if more:
        raise InputError("a search's rounds are those of each trial, so it takes no +N: allow it more trials")
    for name in ("best", "early_stop", "keep_every"):
        if name in given:
            raise InputError(f"{name!r} is not a setting of tune, which keeps its best trial by --objective")
