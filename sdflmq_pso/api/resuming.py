"""What a resumed run may change, and how that is recorded."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdflmq_pso.aggregation.optimisers import OPTIMISERS
from sdflmq_pso.api.protections import weakens
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.sources import Given, check, completed
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError
from sdflmq_pso.security.seal.key_files import must_seal
from sdflmq_pso.store.audit import resumable_summary
from sdflmq_pso.store.folder import RUNS
from sdflmq_pso.store.reading import SUMMARY, read_checkpoint, read_summary
from sdflmq_pso.tasks import get_task

log = logging.getLogger(__name__)

# The params of a built-in task that say how to train, and neither what the model is nor how data is read.
_TRAINING_PARAMS = ("lr", "lr_decay", "epochs", "steps", "batch_size", "mu")
# Of a user's own model, only these are known to set the shape. Any other misfit shows when its clients join.
_SHAPE_PARAMS = ("layers", "neurons")
_ALWAYS_STORED = ("task", "params", "placement", "optimiser", "seed", "rounds", "federation")
# Programs pass these as None to mean "not given", so only `unset` takes them away.
_NEVER_CLEARED = ("task", "init", "data", "clients", "min_clients", "broker", "credentials", "seal")


@dataclass(frozen=True)
class Resolved:
    """`changes` has the old and new value of each setting that a resume changes. `extended` is for `+N`."""

    settings: Settings
    changes: tuple[tuple[str, Any, Any], ...] = ()
    extended: bool = False

    def note(self, summary: dict[str, Any], round: int) -> None:
        """Record in the summary of a run that goes on after `round`."""
        for name, old, new in self.changes:
            log.info("%s changes from %.80r to %.80r", name, old, new)
            change = {"after_round": round, "setting": name, "from": old, "to": new}
            summary["changes"] = [*summary.get("changes", ()), change]
        if not isinstance(self.settings, TuneSettings):  # A search's summary has its trial's params.
            summary["params"] = self.settings.params
        if self.extended:
            summary["extended_after"] = round


def resumed(
    kind: type[Settings], folder: Path, stored: Given, given: Given, cleared: list[str], more: int | None
) -> Resolved:
    """The run's `stored` settings under the `given` ones, and with `more` rounds than it has.

    `cleared` are the keywords that were passed as None.
    """
    if stored["optimiser"] not in OPTIMISERS and ":" not in stored["optimiser"] and "optimiser" not in given:
        raise InputError(
            f"the run in {folder} needs its optimiser again: pass optimiser={stored['optimiser']}(...)"
        )
    named = {*given, *kind.checked({"unset": given.get("unset", [])}).unset}
    if str(rule := stored.get("aggregate")).endswith("()") and "aggregate" not in named:
        raise InputError(f"the run in {folder} needs its function {rule} again: pass it as aggregate=")
    if given.get("task", stored["task"]) != stored["task"]:
        # Another task has other params, and naming those would hide the cause.
        raise _refusal(folder, [("task", stored["task"], given["task"])])
    given = given | {
        key: stored[key] | given[key]
        for key in ("params", "space")
        if key in stored and isinstance(given.get(key), dict)
    }
    if more:
        saved = read_checkpoint(folder)
        given["rounds"] = (saved.record.round if saved else 0) + more
    switches = [name for name, field in kind.model_fields.items() if field.default is None]
    off = {name: None for name in cleared if name in switches and name not in _NEVER_CLEARED}
    # An unsealed run is sealed from now on if it has keys, as a new one would be.
    settings = check(kind, stored | {"seal": stored.get("seal") or None} | given | off | {"out": folder})
    seal = must_seal(settings.credentials, settings.seal)
    settings = completed(settings.model_copy(update={"seal": seal}))
    return Resolved(settings, allowed_changes(folder, stored, settings), bool(more))


def allowed_changes(folder: Path, stored: Given, settings: Settings) -> tuple[tuple[str, Any, Any], ...]:
    """How `settings` differ from the `stored` ones of the run in `folder`. Refuses what may not change."""
    # A setting or param that the folder lacks counts as its default.
    before = type(settings)().stored() | stored
    if stored["task"]:
        before["params"] = get_task(stored["task"]).params(stored["params"])
    changes = _differences(before, settings.stored())
    if refused := [change for change in changes if weakens(*change)]:
        raise _refusal(folder, refused, "be weakened")
    if refused := [change for change in changes if not _may_change(settings, change[0])]:
        raise _refusal(folder, refused)
    if settings.task and not before["min_clients"] and bool(before["data"]) != bool(settings.data):
        raise InputError(f"generated and real data never mix: start a new run, with --init {folder}")
    return tuple(changes)


def check_hooks(settings: Settings, folder: Path, hooks: list[str]) -> None:
    """Refuse a resume that would train otherwise, or compare models by other figures, for lack of a hook."""
    summary, metric = resumable_summary(folder), (settings.best or "").rpartition(":")[0]
    from_clients = any(metric in own for own in summary.get("clients", {}).values())
    by_hook = metric and (not from_clients or f"clients_{metric}" in summary["metrics"])
    for name in summary.get("hooks", ()):
        if name not in hooks and (name == "configure" or by_hook or isinstance(settings, TuneSettings)):
            raise InputError(f"the run in {folder} needs its {name}= again: resume it from Python")


def last_run(federation: str, kind: type[Settings], *, also_finished: bool) -> Path:
    searching = kind is TuneSettings
    for path in sorted(RUNS.glob(f"*/{SUMMARY}"), key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(InputError, KeyError, TypeError):
            summary = read_summary(path.parent)
            settings = summary["settings"]
            alike = (settings["federation"], "search" in settings) == (federation, searching)
            if alike and (also_finished or summary["status"] != "finished"):
                return path.parent
    what = ("" if also_finished else "unfinished ") + ("search" if searching else "run")
    raise InputError(f"{RUNS}/ has no {what} of federation {federation!r}: name one with --out")


def stored_settings(kind: type[Settings], folder: Path) -> dict[str, Any]:
    stored: dict[str, Any] = resumable_summary(folder)["settings"]
    if ("search" in stored) != (kind is TuneSettings):
        command = "tune" if "search" in stored else "run or coordinator"
        raise InputError(f"the run in {folder} can be resumed only with {command}")
    try:
        if lacking := [key for key in _ALWAYS_STORED if key not in stored]:
            raise InputError(f"{lacking[0]!r} is missing")
        if not isinstance(stored["optimiser"], str):
            raise InputError("optimiser is not a name")
        own_code = ("optimiser", "server_lr", "aggregate")
        check(kind, {key: value for key, value in stored.items() if key not in own_code})
    except InputError as error:
        raise InputError(f"the settings in {folder / SUMMARY} are damaged: {error}") from None
    return stored


def _differences(before: dict[str, Any], now: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    found = []
    for key, new in now.items():
        old = before[key]
        if key in ("params", "space"):
            found += [(f"{key}.{n}", old.get(n), new.get(n)) for n in old | new if old.get(n) != new.get(n)]
        elif old != new:
            found.append((key, old, new))
    return found


def _refusal(folder: Path, changes: list[tuple[str, Any, Any]], what: str = "change") -> InputError:
    names = " and ".join(dict.fromkeys(name.partition(".")[0] for name, _, _ in changes))
    details = "; ".join(f"{name} is {old!r:.80}, not {new!r:.80}" for name, old, new in changes)
    return InputError(f"{names} cannot {what} when a run is resumed: in {folder}, {details}")


def _may_change(settings: Settings, name: str) -> bool:
    key, _, param = name.partition(".")
    if key == "params" and not isinstance(settings, TuneSettings):
        return param in _TRAINING_PARAMS if settings.task else param not in _SHAPE_PARAMS
    return key not in settings.kept
