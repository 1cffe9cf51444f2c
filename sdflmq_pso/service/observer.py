"""Takes snapshots of a service. It only reads, so any thread may use it while the service works."""

from collections import deque
from collections.abc import Callable, Iterable

from sdflmq_pso.service.loop import ServiceLoop
from sdflmq_pso.service.snapshot import SHOWN, ClientView, RunView, Snapshot
from sdflmq_pso.settings.run import RunSettings
from sdflmq_pso.store.catalog import Catalog, Failure, Version


class Observer:
    def __init__(
        self, loop: ServiceLoop, settings: RunSettings, federation: str, now: Callable[[], float]
    ) -> None:
        self._loop, self._settings, self._federation, self._now = loop, settings, federation, now
        self._versions: deque[Version] = deque(maxlen=SHOWN)
        self._failures: deque[Failure] = deque(maxlen=SHOWN)

    def recall(self, versions: Iterable[Version], failures: Iterable[Failure]) -> None:
        """The runs from before the service started, oldest first."""
        self._versions.extend(own for own in versions if own.pruned)
        self._failures.extend(own for own in failures if own.pruned)

    def remember(self, run: Version | Failure) -> None:
        """This run is leaving the catalog."""
        if isinstance(run, Version):
            self._versions.append(run)
        else:
            self._failures.append(run)

    def snapshot(self) -> Snapshot:
        loop, settings, catalog = self._loop, self._settings, self._loop.catalog
        versions = {own.run: own for own in (*self._versions.copy(), *catalog.versions)}
        failures = {own.run: own for own in (*self._failures.copy(), *catalog.failures)}
        shown = {
            *sorted(versions)[-SHOWN:],
            *(own.run for own in catalog.versions if own.version == catalog.live),
        }
        return Snapshot(
            now=self._now(),
            federation=self._federation,
            task=settings.task,
            healthy=bool(loop.state and not loop.state.cut_off),
            min_clients=settings.min_clients or 1,
            live=catalog.live,
            live_since=catalog.live_since,
            versions=tuple(versions[run] for run in sorted(shown)),
            failures=tuple(failures[run] for run in sorted(failures)[-SHOWN:]),
            versions_total=catalog.versions_made,
            failures_total=catalog.runs_failed,
            clients=self._clients(catalog),
            run=self._run(catalog),
            next_run=loop.next_run,
            interval=loop.schedule.interval,
            epsilon=catalog.spent.get("epsilon", 0.0) if settings.epsilon else None,
            epsilon_budget=settings.epsilon,
            budget_spent=loop.budget_spent,
        )

    def _clients(self, catalog: Catalog) -> tuple[ClientView, ...]:
        members = self._loop.state.roster.members.copy() if self._loop.state else {}
        views = {name: ClientView(name, present=False, usual=True) for name in catalog.absences}
        for name, member in members.items():
            present, usual = member.disconnected is None, name in catalog.absences
            views[name] = ClientView(name, present, usual, member.site, member.live)
        return tuple(views[name] for name in sorted(views))

    def _run(self, catalog: Catalog) -> RunView | None:
        if not (current := catalog.current):
            return None
        progress, latest = self._loop.progress, self._loop.progress.latest
        figures = latest.metrics.items() if latest else ()
        return RunView(
            current.run,
            current.started,
            progress.stage,
            latest.round if latest else 0,
            self._settings.rounds,
            {name: value for name, value in figures if isinstance(value, int | float)},
        )
