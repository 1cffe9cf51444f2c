"""The real service and its real folder among random fleets, with kills between any two writes."""

import json
import tempfile
from collections import Counter
from contextlib import closing
from datetime import UTC, time
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np

from sdflmq_pso.coordinator.machine import Coordinator
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.placement import create_strategy
from sdflmq_pso.protocol.masking import UnmaskRequest
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.service.loop import ServiceLoop
from sdflmq_pso.service.machine import ServiceMachine
from sdflmq_pso.service.runs import Recipe, Runs
from sdflmq_pso.service.schedule import Calendar
from sdflmq_pso.settings.service import ServiceSettings
from sdflmq_pso.store import files
from sdflmq_pso.store.reading import read_model, read_rounds
from sdflmq_pso.store.records import Checkpoint, Entry
from sdflmq_pso.store.requests import Request
from sdflmq_pso.store.service_folder import Commit, ServiceFolder
from sdflmq_pso.store.service_reading import read_catalog, read_history, run_path
from tests.simulation import fleet
from tests.simulation.ledger import require
from tests.simulation.live_world import CHECK_IN, PAUSE, RECOVERY, STORM, LiveWorld

# A day on this clock has a scheduled time at each full minute.
PERIOD, MIDNIGHT = 60, 1_800_057_600
MINUTES = [time(hour, minute) for hour in range(2) for minute in range(60)]
KEEP, EPSILON_RUNS = 2, 2
NOISE = {"epsilon": 8, "delta": 1e-5, "clip": 1}


class Killed(BaseException):
    pass


def change_in(run):
    """What each round of a run adds to every weight. The score is the weight, so runs win, tie or lose."""
    return Random(f"run {run}").choice([1, 1, 0, -1])


class ServiceWorld(LiveWorld):
    """The promises are checked against the folder as it is on disk, after each write and each kill."""

    KIND = "service"

    def __init__(self, seed, faults=True):
        random = Random(f"service {seed}")
        super().__init__(seed, faults, **NOISE if random.random() < 0.2 else {"best": "score:max"})
        when = {"every": PERIOD} if random.random() < 0.3 else {"at": MINUTES}
        self.settings = ServiceSettings(**when, wait=10, keep_runs=KEEP, epsilon_runs=EPSILON_RUNS)
        self.ledger.contribution = self._contribution
        self.catalog, self.loop, self.folder = None, None, None
        # The weights of each version, the scheduled times that runs began for, and the sums that were opened.
        self.weights, self.times, self.opened, self._rival = {None: 0}, [], set(), None
        self._offset, self._asked, self._requests = MIDNIGHT + 1800.0, Counter(), []
        self._deadly = {random.randint(1, 150) for _ in range(4 * faults)}
        self._writes = 0

    def run(self):
        replace_file = files.replace_file

        def write_or_die(path, content, **options):
            self._writes += 1
            if (deadly := self._writes in self._deadly and not self._calm) and self.random.random() < 0.5:
                raise Killed
            replace_file(path, content, **options)
            if deadly:
                raise Killed

        with tempfile.TemporaryDirectory() as folder, patch("os.fsync"):
            self.path = Path(folder)
            first = ServiceFolder(self.path)
            self.catalog = first.open()
            first.close()
            try:
                with patch.object(files, "replace_file", write_or_die):
                    self._live_through()
            finally:
                self._release()
            self.versions, self.failures = read_history(self.path, self.catalog)
            self._check_the_end()
        self.finished = True
        return self

    def _live_through(self):
        clock, random = self.clock, self.random
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("_fault_")]
        for _ in range(random.randint(4, 12) * self._faults):
            clock.later(random.uniform(2, STORM), self._strike, random.choice(kinds))
        self.start()
        self.wait(STORM)
        self._calm = True
        self.broken.clear()
        for name in self.names:
            if not self.party(name).alive and name in self._hit:
                self.start_client(name)
        made, began = self.catalog.versions_made, clock.now
        while not (
            self.catalog.versions_made > made or (self.loop.budget_spent and not self.catalog.current)
        ):
            self.wait(PAUSE)
            require(clock.now < began + RECOVERY, f"no version follows the faults: {self.catalog.failures}")
        self._start_rival()
        began = clock.now
        while self.catalog.current or (self.went_live and self.behind()):
            self.wait(PAUSE / 3)
            require(clock.now < began + RECOVERY + CHECK_IN, "clients lack the live version")

    def _start_rival(self):
        """Once the network is sound. Before that, a rival could rightly take the place of a lost service."""
        self.wait(100 + self.random.uniform(0, PERIOD))
        require(not ServiceFolder(self.path).lock(), "a second service gets the folder")
        with tempfile.TemporaryDirectory() as path, closing(ServiceFolder(Path(path))) as folder:
            rival = self._rival = fleet.Party(self, "rival", self._service(folder, folder.open())[1])
            self.parties.remove(rival)
            self.wait(PAUSE)
        require(rival.end and "already has" in str(rival.end.error), "a second service gets the federation")

    def start_coordinator(self):
        self._release()
        folder = self.folder = ServiceFolder(self.path)
        catalog = folder.open()
        self.loop, machine = self._service(folder, catalog.changed(starts=next(self._epochs)))
        party = fleet.Party(self, COORDINATOR, machine)
        # Their files are still there if the kill came before the commit, or just after it.
        for request in self._requests[-2:]:
            self.clock.later(0.2, party.hear, request)

    def _service(self, folder, catalog):
        session, config = f"t{next(self._tokens)}", self.config
        stored = json.loads(config.model_dump_json())
        recipe = Recipe(config, stored, lambda: create_strategy(**self._placement))
        calendar = Calendar(lambda: self._offset + self.clock.now, UTC)
        loop = ServiceLoop(catalog, self.settings, runs := Runs(folder, recipe), calendar)
        state = CoordinatorState(
            fleet.CoordinatorConfig(
                config, fleet.TOPICS, catalog.id, catalog.starts, session, self._chunk_bytes, service=True
            )
        )
        if folder is self.folder:
            self.state, self._runs = state, runs
        return loop, ServiceMachine(Coordinator(state, loop.plan(state)), loop)

    def _release(self):
        """A killed process writes nothing more, and the system frees its locks."""
        if self.folder:
            if self.folder.run:
                self.folder.run.release()
            self.folder.run = None
            self.folder.close()

    def ended(self, party):
        if party is self._rival:
            return
        if party.name == COORDINATOR:
            self._calm, calm = True, self._calm
            self.folder.close()
            self._calm = calm
        super().ended(party)

    def publish(self, party, effect):
        if isinstance(effect.message, UnmaskRequest) and self.config.epsilon:
            self.opened.add(effect.message.id)
            paid = self.catalog.spent["privacy"]["sums"]
            require(len(self.opened) <= paid, "a sum is opened that the catalog has not paid for")
            require(paid <= EPSILON_RUNS * self.ROUNDS, "the service spends more than its budget")
        super().publish(party, effect)

    def performs(self, party, effect):
        if not isinstance(effect, Entry):
            return super().performs(party, effect)
        require(party is not self._rival, "a second service begins to work")
        if isinstance(effect, Checkpoint):
            super().performs(party, effect)
        try:
            self.folder.write(effect)
        except Killed:
            self.struck.append(f"kill at a {type(effect).__name__}")
            self._replace(party)
        if isinstance(effect, Commit):
            self._see(self.catalog, read_catalog(self.path))
        return True

    def _contribution(self, name, round):
        change = np.full(self.ledger.models[0]["w"].shape, change_in(self.catalog.runs_begun), np.float32)
        return 1, change, np.zeros(2, np.int64)

    def _see(self, before, now):
        self.catalog = now
        taken = [own for own in self._requests if own.id in now.answers and own.id not in before.answers]
        self._asked.update(own.id for own in taken)
        require(set(self._asked.values()) <= {1}, "a request is carried out twice")
        if now.runs_begun > before.runs_begun:
            self._see_run(before)
        if now.versions_made > before.versions_made:
            self._see_version(before, now.version(now.versions_made))
        promoted = now.versions_made > before.versions_made and now.versions[-1].promoted
        if now.live != before.live:
            require(promoted or taken, "the live version changes by itself")
            self.went_live.append(self._runs.load(now.version(now.live)))
        require(not promoted or now.live == now.versions_made, "a better version is not live")
        for number in (now.live, *now.earlier[-1:]) if now.live else ():
            read_model(run_path(self.path, now.version(number).run))

    def _see_run(self, before):
        require(not before.current, "a run begins before the last has ended")
        if before.train_requested or not before.versions_made:
            return
        if self.settings.every:
            # It may be a tenth early after one that was as late. Only a restart goes by the wall clock.
            latest = self.times[-1] if self.times else None
            if latest and latest[0] is self.loop:
                require(self.clock.now - latest[1] > 0.89 * PERIOD, "an interval runs twice")
            self.times.append((self.loop, self.clock.now))
        else:
            minute = (self._offset + self.clock.now) // PERIOD
            require(minute not in self.times, "a scheduled time runs twice")
            self.times.append(minute)

    def _see_version(self, before, version):
        require(version.version == before.versions_made + 1, "a version's number is skipped")
        require(version.run == before.current.run, "a version is not of the current run")
        folder = run_path(self.path, version.run)
        rounds, weight = read_rounds(folder), float(read_model(folder)["w"].flat[0])
        self.weights[version.version] = weight
        if self.config.epsilon:
            require(version.promoted == (not before.live), "a version goes live without a comparison")
            return
        require([own.round for own in rounds] == [1, 2], "a run loses or repeats a round")
        start = self.weights[version.started_from]
        trained = start + change_in(version.run) * sum(bool(own.contributors) for own in rounds)
        require(abs(weight - trained) < 1e-4, "a version is not its start and its own rounds")
        require(
            version.started_from in (None, *(own.number for own in self.went_live)), "it has a wrong start"
        )
        if before.live:
            gain = weight - self.weights[before.live]
            require(gain > 0.5 or not version.promoted, "a version goes live that is no better")
            if version.live_score is not None:
                require(
                    version.compared_with == before.live, "a version is held against one that is not live"
                )
                require(
                    abs(version.score - version.live_score - gain) < 1e-2, "the scores are of other clients"
                )
                require(version.promoted == (gain > 0.5), "a better version is kept out")

    def _check_the_end(self):
        runs = sorted(own.run for own in (*self.versions, *self.failures))
        require(runs == list(range(1, self.catalog.runs_begun + 1)), "a run is not recorded exactly once")
        require(len(list((self.path / "runs").iterdir())) <= KEEP + 2, "run folders pile up")
        for failure in self.failures:
            require(
                "client" in failure.reason or "quorum" in failure.reason, f"a kill costs a run: {failure}"
            )

    def _request(self, action, version=0):
        self._requests.append(request := Request(action, version, f"{next(self._tokens):x}"))
        self.party(COORDINATOR).hear(request)

    def _fault_rollback(self, *_):
        self._request("rollback")

    def _fault_promote(self, *_):
        self._request("promote", self.random.randint(1, self.catalog.versions_made + 1))

    def _fault_train(self, *_):
        self._request("train")

    def _fault_kill_in_promotion(self, *_):
        self._deadly.add(self._writes + 1)
        self._fault_promote()

    def _fault_kill_service(self, *_):
        if (party := self.party(COORDINATOR)).alive:
            self._replace(party)

    def _fault_clock_change(self, *_):
        self._offset += self.random.choice([-100, -40, 40, 200])
