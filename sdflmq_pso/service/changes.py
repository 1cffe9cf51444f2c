"""Every change of a catalog. Each function gives a new one, for the caller to commit."""

from collections.abc import Callable, Collection

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.catalog import Answer, Catalog, Current, Failure, Version
from sdflmq_pso.store.requests import Request

# A client is no longer waited for once it has missed this many finished runs in a row.
FORGOTTEN_AFTER = 7
# The latest answers are kept, so that a request that outlives a kill is not carried out twice.
_ANSWERS = 32


def begun(catalog: Catalog, run: int, now: float) -> Catalog:
    return catalog.changed(runs_begun=run, current=Current(run=run, started=now), train_requested=False)


def finished(catalog: Catalog, version: Version, clients: Collection[str]) -> Catalog:
    """`clients` took part in the run."""
    absences = {name: missed + 1 for name, missed in catalog.absences.items() if missed + 1 < FORGOTTEN_AFTER}
    catalog = _ended(catalog).changed(
        versions=(*catalog.versions, version),
        versions_made=version.version,
        absences=absences | dict.fromkeys(sorted(clients), 0),
    )
    return _promoted(catalog, version.version, version.finished) if version.promoted else catalog


def failed(catalog: Catalog, failure: Failure) -> Catalog:
    return _ended(catalog).changed(failures=(*catalog.failures, failure), runs_failed=catalog.runs_failed + 1)


def prunable(catalog: Catalog, keep: int) -> list[Version | Failure]:
    """All but the latest `keep` runs, the live version, and the one that a rollback would bring back."""
    runs: list[Version | Failure] = [*catalog.versions, *catalog.failures]
    runs.sort(key=lambda own: own.run)
    needed = [catalog.version(number) for number in (catalog.live, *catalog.earlier[-1:])]
    return [own for own in runs[:-keep] if own not in needed]


def without(catalog: Catalog, run: Version | Failure) -> Catalog:
    versions = tuple(own for own in catalog.versions if own.run != run.run)
    return catalog.changed(
        versions=versions,
        failures=tuple(own for own in catalog.failures if own.run != run.run),
        earlier=tuple(number for number in catalog.earlier if any(own.version == number for own in versions)),
    )


def answered(catalog: Catalog, request: Request, now: float, check: Callable[[Catalog], object]) -> Catalog:
    """With the request carried out or refused. `check` may refuse its result with an `InputError`."""
    if request.id in catalog.answers:
        return catalog
    try:
        changed, text = _carried_out(catalog, request, now)
        check(changed)
        catalog, answer = changed, Answer(taken=True, text=text)
    except InputError as error:
        answer = Answer(taken=False, text=str(error))
    return catalog.changed(answers=dict([*catalog.answers.items()][1 - _ANSWERS :]) | {request.id: answer})


def _carried_out(catalog: Catalog, request: Request, now: float) -> tuple[Catalog, str]:
    if request.action == "train":
        when = f"after run {catalog.current.run}, which is under way" if catalog.current else "now"
        return catalog.changed(train_requested=True), f"a run begins {when}"
    if request.action == "rollback":
        if not catalog.earlier:
            raise InputError(
                f"no version that was live before version {catalog.live} is kept: choose one with --promote"
                if catalog.live
                else "no version is live, so there is nothing to roll back"
            )
        *earlier, number = catalog.earlier
        text = f"version {number} is live again, in place of version {catalog.live}"
        return catalog.changed(live=number, live_since=now, earlier=tuple(earlier)), text
    number = request.version
    if not 1 <= number <= catalog.versions_made:
        raise InputError(f"there is no version {number}: the service has made {catalog.versions_made}")
    if not catalog.version(number):
        raise InputError(f"version {number} has been pruned, so its model is gone")
    if number == catalog.live:
        return catalog, f"version {number} is live already"
    return _promoted(catalog, number, now), f"version {number} is live"


def _promoted(catalog: Catalog, number: int, now: float) -> Catalog:
    earlier = tuple(own for own in (*catalog.earlier, catalog.live) if own and own != number)
    return catalog.changed(live=number, live_since=now, earlier=earlier)


def _ended(catalog: Catalog) -> Catalog:
    """The ledger's `last` names a round of the run that is over. The next run has to pay for its own."""
    spent = catalog.spent and catalog.spent | {"privacy": catalog.spent["privacy"] | {"last": None}}
    return catalog.changed(current=None, spent=spent)
