"""The settings in force: the user's, then a resumed run's own, then the task's defaults."""

import logging
from pathlib import Path

from sdflmq_pso.api.resuming import Resolved, last_run, resumed, stored_settings
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.sources import Given, check, completed, gather
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError
from sdflmq_pso.security.seal.key_files import must_seal
from sdflmq_pso.store.reading import holds_run

log = logging.getLogger(__name__)

DEFAULT_TASK = "mlp"


def resolve(config: Path | str | None, arguments: Given, *, local: bool, tune: bool = False) -> Settings:
    return resolve_run(config, arguments, local=local, tune=tune, own_model=False).settings


def resolve_run(
    config: Path | str | None, arguments: Given, *, local: bool, tune: bool, own_model: bool
) -> Resolved:
    """`local` says that the clients run on this machine. The settings of a search can say so themselves.

    In the result, `resume` says that there is a run to go on with.
    """
    kind = TuneSettings if tune else Settings
    here, elsewhere = (gather(kind, config, arguments, local=own) for own in (True, False))
    # A search goes by the broker of the environment only if it is to wait for clients there.
    waits = "min_clients" in here or ("min_clients" in elsewhere and not {"clients", "data"} & here.keys())
    given = here if local or (tune and not waits) else elsewhere
    # A rule that spans settings may hold only together with the stored ones.
    asked = check(kind, {key: given[key] for key in given.keys() & {"resume", "out", "federation", "rounds"}})
    more = asked.rounds if str(given.get("rounds")).lstrip().startswith("+") else None
    if tune:
        _check_search(given, more)
    if asked.resume and not (asked.out and not holds_run(asked.out)):
        folder = asked.out or last_run(asked.federation, kind, also_finished=bool(more))
        stored = stored_settings(kind, folder)
        if stored.get("broker") and stored.get("min_clients"):
            if local and "broker" not in given:
                raise InputError(
                    f"the clients of the run in {folder} are elsewhere: resume it as their coordinator"
                )
            given = given if local else elsewhere
        else:
            stored.pop("credentials", None)  # A local run may have stored some, but has never used them.
        cleared = [name for name, value in arguments.items() if value is None]
        return resumed(kind, folder, stored, given, cleared, more)
    if more:
        lack = f"there is no run in {asked.out}" if asked.resume else "it needs --resume"
        raise InputError(f"rounds +{more} adds to an earlier run, but {lack}")
    if asked.resume:
        log.info("there is no run in %s to resume, so one starts there", asked.out)
    asked = check(kind, given | {"resume": False})
    local = local or (isinstance(asked, TuneSettings) and asked.local)
    task = asked.task or (DEFAULT_TASK if local and not own_model else None)
    seal = must_seal(asked.credentials, asked.seal)
    settings = completed(asked.model_copy(update={"task": task, "seal": seal}))
    if isinstance(settings, TuneSettings) and isinstance(asked, TuneSettings):
        settings = completed(check(kind, dict(settings) | settings.completed(asked) | {"unset": []}))
    return Resolved(settings)


def _check_search(given: Given, more: int | None) -> None:
    if more:
        raise InputError("a search's rounds are those of each trial, so it takes no +N: allow it more trials")
    for name in ("best", "early_stop", "keep_every"):
        if name in given:
            raise InputError(f"{name!r} is not a setting of tune, which keeps its best trial by --objective")
