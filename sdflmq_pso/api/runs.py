"""Carries out a run or a search from its settings: what the commands and the Python functions share."""

import logging
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from sdflmq_pso.api.local import LocalFederation
from sdflmq_pso.api.preparing import (
    address_of,
    check_configure,
    draw,
    for_coordinator,
    function_of,
    strategy_of,
    take_hooks,
)
from sdflmq_pso.api.progress import Lines
from sdflmq_pso.api.protections import readers
from sdflmq_pso.api.resolve import resolve_run
from sdflmq_pso.api.results import Run, load_run
from sdflmq_pso.api.resuming import check_hooks
from sdflmq_pso.api.searching import tuning_of
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.console import plural
from sdflmq_pso.coordinator.activity import Steps
from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.training.best import BestModel
from sdflmq_pso.coordinator.training.inputs import RunInputs
from sdflmq_pso.coordinator.training.loop import TrainingLoop
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.report import trackers
from sdflmq_pso.runtime.coordination import Coordination, Memory
from sdflmq_pso.runtime.run_inputs import inputs_of
from sdflmq_pso.simulation.launcher import ClientFunction
from sdflmq_pso.store.audit import Stored, audit
from sdflmq_pso.store.files import make_private
from sdflmq_pso.store.folder import RunFolder
from sdflmq_pso.store.reading import JOURNAL, read_summary
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.trials import Trial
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
        arguments = dict(arguments)
        self._hooks = take_hooks(arguments)
        resolved = self._resolved = resolve_run(
            config, arguments, local=local, tune=command == "tune", own_model=client is not None
        )
        settings = self.settings = resolved.settings
        self.lines = Lines(settings)
        check_configure(settings, self._hooks)
        local = local or (isinstance(settings, TuneSettings) and settings.local)
        self._local = LocalFederation(settings, client, executor) if local else None
        if not (self._local or (settings.broker and settings.min_clients)):
            raise InputError(f"a coordinator needs {'--min-clients' if settings.broker else '--broker'}")
        if settings.broker:
            address_of(settings, settings.broker)  # Bad credentials are refused before anything starts.
        evaluates = bool(self._hooks.evaluate)
        self._tuning = (
            tuning_of(settings, has_evaluate=evaluates) if isinstance(settings, TuneSettings) else None
        )
        # The most trials that a search can take.
        self.trials = self._tuning.search.most_trials if self._tuning else 0
        self._strategy = strategy_of(
            settings, self._tuning.search.most_rounds if self._tuning else settings.rounds
        )
        for name in settings.trackers:
            trackers.require(name)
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
            make_private(folder.path)
            draw(folder.path)
            return load_run(folder.path)
        folder.held.wanted = on_round is not None
        try:
            on_round, on_trial = function_of("on_round", on_round), function_of("on_trial", on_trial)
            with self._listener(on_round, on_trial) as on_news, self._reach(self._coordination) as network:
                self.lines.say(f"who can read a client's update: {readers(self.settings)}")
                self._coordination.run(network, on_news)
        except KeyboardInterrupt:
            if folder.exists:
                rounds = folder.summary["rounds"]
                log.info("stopped after round %d; go on with --resume --out %s", rounds, folder.path)
            raise
        finally:
            folder.release()
            folder.held.close()
            if folder.exists:
                draw(folder.path)
        if not folder.exists:  # It was stopped before it had begun.
            return Run(folder.path, folder.summary | {"status": "stopped"}, [])
        return load_run(folder.path)

    def _is_over(self) -> bool:
        """Whether a resumed run has nothing left to do. Its clients have left then, so it must not wait."""
        path = self._folder.path
        if not self.settings.resume or read_summary(path)["status"] != "finished":
            return False
        if self._resolved.extended and not self._tuning:
            return False
        stored = audit(path)
        best = BestModel(self.settings, stored.summary, stored.history)
        done = stored.round >= self.settings.rounds or best.exhausted
        over = self._tuning.over if self._tuning else done
        if over and len(stored.records) < stored.round:
            raise InputError(f"{path} is damaged: its run has finished, but {JOURNAL} lacks the last round")
        return over

    def _open_folder(self) -> Stored | None:
        folder, hooks = self._folder, self._hooks.names
        if not self.settings.resume:
            folder.check_free()
            folder.summary["hooks"] = hooks
            return None
        check_hooks(self.settings, folder.path, hooks)
        stored = folder.reopen()
        log.info("resuming %s after round %d", folder.path, stored.round)
        self._resolved.note(folder.summary, stored.round)
        folder.summary["hooks"] = hooks
        return stored

    def _inputs(self, stored: Stored | None) -> RunInputs:
        # Each trial of a search starts from `init`, but a run that has a checkpoint no longer needs the file.
        init = self.settings.init if self._tuning or not (stored and stored.checkpoint) else None
        inputs = inputs_of(self.settings, self._folder, stored, self._hooks, init)
        return replace(inputs, planned_rounds=self._tuning.search.most_rounds if self._tuning else None)

    def _prepare(self) -> Coordination:
        folder, local = self._folder, self._local
        clients = len(local.clients) if local else self.settings.min_clients or 1
        settings = for_coordinator(
            self.settings, self._hooks, clients, "--clients" if local else "--min-clients"
        )
        stored = self._open_folder()
        try:
            inputs = self._inputs(stored)
        except BaseException:
            folder.release()
            raise
        run, epoch = folder.summary["run"], folder.summary["epoch"]
        config = CoordinatorConfig(settings, Topics(settings.federation), run, epoch, secrets.token_hex(8))

        def plan(state: CoordinatorState) -> Steps[None]:
            loop = TrainingLoop(state, self._strategy, inputs)
            return self._tuning.run(loop) if self._tuning else loop.run()

        return Coordination(config, folder, plan)

    def _reach(self, coordination: Coordination) -> AbstractContextManager[Address | Memory]:
        if self._local:
            return self._local.started(coordination, self._strategy)
        name, broker, count = self.settings.federation, self.settings.broker, self.settings.min_clients
        log.info("federation %r at %s waits for %s", name, broker, plural(count or 1, "client"))
        return nullcontext(address_of(self.settings, str(broker)))

    @contextmanager
    def _listener(
        self, on_round: OnRound | None, on_trial: OnTrial | None
    ) -> Iterator[Callable[[Record | Trial], None]]:
        settings, folder = self.settings, self._folder

        def hear(news: Record | Trial) -> None:
            if isinstance(news, Trial):
                self.lines.trial(news)
                if on_trial:
                    on_trial(news)
                return
            self.lines.round(news)
            for tracker in tracking:
                tracker.add(folder.path, news)
            if on_round:
                with folder.held.showing(folder.path, news.round):
                    on_round(news)

        with ExitStack() as stack:
            tracking = [
                stack.enter_context(closing(trackers.Tracker(name, settings.stored())))
                for name in settings.trackers
            ]
            yield hear
