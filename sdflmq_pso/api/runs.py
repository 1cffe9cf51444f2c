"""Carries out a run or a search from its settings: what the commands and the Python functions share."""

import logging
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from sdflmq_pso.api.local import LocalFederation
from sdflmq_pso.api.resolve import resolve
from sdflmq_pso.api.results import Run, load_run
from sdflmq_pso.api.searching import search_of, tuning_of
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.coordinator.rounds import Steps
from sdflmq_pso.coordinator.state import CoordinatorState, SessionConfig
from sdflmq_pso.coordinator.training_loop import RunConfig, TrainingLoop
from sdflmq_pso.errors import InputError
from sdflmq_pso.placement import Strategy, create_strategy
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime.coordination import Coordination
from sdflmq_pso.store.folder import RunFolder
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.trials import Trial
from sdflmq_pso.tasks import get_task
from sdflmq_pso.testbed.launcher import ClientFunction
from sdflmq_pso.transport.address import Address

log = logging.getLogger(__name__)

Command = Literal["run", "coordinator", "tune"]
OnRound = Callable[[Record], object]
OnTrial = Callable[[Trial], object]


class Launch:
    """Bad settings are refused when this is made. `carry_out` may be called once, on any thread."""

    def __init__(
        self,
        command: Command,
        config: Path | str | None,
        arguments: dict[str, Any],
        client: ClientFunction | None = None,
        executor: Executor | None = None,
    ) -> None:
        local = command == "run" or client is not None or executor is not None
        settings = self.settings = resolve(
            config, arguments, local=local, tune=command == "tune", own_model=client is not None
        )
        local = local or (isinstance(settings, TuneSettings) and settings.local)
        self._local = LocalFederation(settings, client, executor) if local else None
        if not (self._local or (settings.broker and settings.min_clients)):
            raise InputError(f"a coordinator needs {'--min-clients' if settings.broker else '--broker'}")
        self._address = None if self._local else _address(settings)
        self._tuning = tuning_of(settings) if isinstance(settings, TuneSettings) else None
        # The most that there can be.
        self.trials = search_of(settings).budget if isinstance(settings, TuneSettings) else 0
        self._strategy = _strategy(settings, settings.rounds * (self.trials or 1))
        for name in settings.trackers:
            from sdflmq_pso.report.trackers import require

            require(name)
        about = {"task": settings.task, "params": settings.params, "settings": settings.stored()}
        self._folder = RunFolder(settings.out, about)
        self._coordination = None if self._is_over() else self._prepare()

    def stop(self) -> None:
        if self._coordination:
            self._coordination.stop()

    def carry_out(self, on_round: OnRound | None = None, on_trial: OnTrial | None = None) -> Run:
        folder = self._folder
        if not self._coordination:
            log.info("the run in %s has finished already", folder.path)
            _draw(folder.path)
            return load_run(folder.path)
        try:
            with self._listener(on_round, on_trial) as on_news, self._reach(self._coordination) as address:
                self._coordination.run(address, on_news)
        except KeyboardInterrupt:
            if folder.exists:
                rounds = folder.summary["rounds"]
                log.info("stopped after round %d; go on with --resume --out %s", rounds, folder.path)
            raise
        finally:
            folder.release()
            if folder.exists:
                _draw(folder.path)
        if not folder.exists:  # It was stopped before it had begun.
            return Run(folder.path, folder.summary | {"status": "stopped"}, [])
        return load_run(folder.path)

    def _is_over(self) -> bool:
        """Its clients have left, so there is nobody to wait for."""
        if not self.settings.resume:
            return False
        earlier = load_run(self._folder.path)
        done = self._tuning.over if self._tuning else len(earlier.rounds) >= self.settings.rounds
        return done and earlier.status == "finished"

    def _prepare(self) -> Coordination:
        settings, folder, saved = self.settings, self._folder, None
        if settings.resume:
            saved = folder.reopen()
            log.info("resuming %s after round %d", folder.path, saved.record.round if saved else 0)
        else:
            folder.check_free()
        rules = RunConfig(**{name: getattr(settings, name) for name in RunConfig.__dataclass_fields__})
        if self._local:
            rules = replace(rules, min_clients=len(self._local.seats))
        session = SessionConfig(
            Topics(settings.federation),
            folder.summary["run"],
            folder.summary["epoch"],
            secrets.token_hex(8),
            settings.round_timeout,
            settings.codec,
        )

        def plan(state: CoordinatorState) -> Steps[None]:
            agree = get_task(settings.task).agree if settings.task else None
            loop = TrainingLoop(state, rules, self._strategy, agree, saved)
            return self._tuning.run(loop) if self._tuning else loop.run()

        return Coordination(session, folder, plan)

    @contextmanager
    def _reach(self, coordination: Coordination) -> Iterator[Address]:
        if self._local:
            with self._local.started(coordination) as address:
                yield address
        else:
            assert self._address
            name, broker, count = self.settings.federation, self.settings.broker, self.settings.min_clients
            log.info("federation %r at %s waits for %d clients", name, broker, count)
            yield self._address

    @contextmanager
    def _listener(
        self, on_round: OnRound | None, on_trial: OnTrial | None
    ) -> Iterator[Callable[[Record | Trial], None]]:
        listeners = [on_round] if on_round else []
        waiting = list(self.settings.trackers)

        def hear(news: Record | Trial) -> None:
            if isinstance(news, Trial):
                if on_trial:
                    on_trial(news)
                return
            # A tracker needs the run folder, which is not there before the run has begun.
            while waiting:
                from sdflmq_pso.report.trackers import track

                tracker = track(waiting.pop(), self._folder.path, self.settings.stored())
                listeners.append(stack.enter_context(tracker))
            for listener in listeners:
                listener(news)

        with ExitStack() as stack:
            yield hear


def _address(settings: Settings) -> Address:
    own = settings.model_dump(include={"credentials", "client_id", "publish_rate"})
    return Address.parse(settings.broker or "", **own)


def _strategy(settings: Settings, rounds: int) -> Strategy:
    options: dict[str, Any] = {"tree": settings.tree} if settings.tree else {}
    return create_strategy(
        settings.placement, settings.shape, rounds, settings.seed, roots=settings.roots, **options
    )


def _draw(folder: Path) -> None:
    try:
        from sdflmq_pso.report import write_report

        write_report(folder)
    except Exception as error:  # The results are on disk, and a picture of them is not worth the run.
        log.warning("could not draw the report: %.300s", error)
