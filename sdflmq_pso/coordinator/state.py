"""What the coordinator's activities share: the clock, the roster, the global model and the outbox."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sdflmq_pso.aggregation.bounds import Bounds
from sdflmq_pso.aggregation.differences import length
from sdflmq_pso.aggregation.outliers import Outliers
from sdflmq_pso.aggregation.pipeline import Pipeline
from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activity import Activity
from sdflmq_pso.coordinator.broadcast import links
from sdflmq_pso.coordinator.broadcast.model_broadcast import ModelBroadcast
from sdflmq_pso.coordinator.broadcast.outgoing import OutgoingModel
from sdflmq_pso.coordinator.broadcast.packing import ModelPacker
from sdflmq_pso.coordinator.broadcast.traffic import Counts, Traffic
from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.coordinator.delivery import Delivery
from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.coordinator.membership.roster import Roster
from sdflmq_pso.protocol.events import Publish, Warnings
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.lifecycle import MemberStage, Trigger
from sdflmq_pso.protocol.masking import ShareRequest, UnmaskRequest
from sdflmq_pso.protocol.messages import LIVE_JOB, MASK, SEAL, Job, Phase, Role, Standby
from sdflmq_pso.protocol.timers import Timer, Timers
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer.window import Window
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tensors import lossy
from sdflmq_pso.tensors.codecs import Codec, chosen, exact
from sdflmq_pso.tensors.compact.payload import ZEROS
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights

Question = Role | ShareRequest | UnmaskRequest


class CoordinatorState:
    def __init__(self, config: CoordinatorConfig) -> None:
        self.config, self.settings = config, config.settings
        self.now, self.timers = 0.0, Timers()
        # The time in which the coordinator was frozen or offline, and whether it is offline now.
        self.deaf, self.cut_off = 0.0, False
        self.roster = Roster(config, self.timers)
        self.outbox: list[Publish] = []
        self.broadcast: ModelBroadcast | None = None
        # The pipeline of the global model, once the job has one.
        self.pipeline: Pipeline | None = None
        self.outliers, self.packer = Outliers(), ModelPacker()
        # By client, the sequence number of the latest committed attempt that it was in. It outlasts a loss of
        # the client and a resume, since the client's remainder does.
        self.committed: dict[str, int] = {}
        # By client, its examples in the latest round that it was in.
        self.examples: dict[str, int] = {}
        self.warn = Warnings().give
        self.chunk_bytes, self.slow_seconds = config.chunk_bytes, links.SLOW_SECONDS
        # The clients that the present phase needs. Any other is told to be silent.
        self.engaged: set[str] = set()
        # An activity that runs beside the run's own.
        self.background: Activity | None = None
        self.delivery: Delivery | None = None
        self.traffic = Traffic()
        # For onlookers: when the latest model was published, and its round's bytes on each site's link.
        self.published_at: float | None = None
        self.site_bytes: Counts = {}
        self._windows: defaultdict[str | None, Window] = defaultdict(Window)
        self._sequence = 0

    @property
    def job(self) -> Job:
        assert self.roster.job
        return self.roster.job

    @property
    def model(self) -> Weights:
        assert self.pipeline
        return self.pipeline.model

    @property
    def codec(self) -> Codec:
        """The codec of this job's model."""
        assert self.roster.schema
        return chosen(self.settings.codec, self.roster.schema)

    @property
    def live(self) -> LiveVersion | None:
        return self.delivery.version if self.delivery else None

    @property
    def update_codec(self) -> Codec:
        """Masks cancel only if they travel exactly, and only a mean lets a remainder be repaid later."""
        return exact(self.codec) if self.settings.masked or self.settings.robust else self.codec

    @property
    def listened(self) -> float:
        """The clock of all deadlines. It stands still while the coordinator cannot hear its clients."""
        return self.now - self.deaf

    def past(self, deadline: float) -> bool:
        """Whether `listened` has reached it. If not, the activities are reviewed when it does."""
        if (left := deadline - self.listened) > 0 and left < math.inf and not self.cut_off:
            self.timers.advance(Timer.ACTIVITY, self.now + max(left, 1e-3))
        return left <= 0

    def next_id(self, round: int, attempt: int = 0) -> MessageId:
        self._sequence += 1
        session, job = self.config.session, self.job.number
        return MessageId(session=session, job=job, round=round, attempt=attempt, sequence=self._sequence)

    def next_job(self, **fields: Any) -> Job:
        """`fields` add to what all jobs of this coordinator have in common."""
        config, settings = self.config, self.settings
        protections = [name for name, used in {MASK: settings.masked, SEAL: settings.seal}.items() if used]
        usual = {"run": config.run, "epoch": config.epoch, "params": {}}
        return Job(
            session=config.session,
            number=self.roster.job.number + 1 if self.roster.job else 1,
            task=settings.task,
            seed=settings.seed,
            service=config.service,
            **usual | fields | {"needs": (*fields.get("needs", ()), *protections)},
        )

    def rest(self) -> None:
        """Between a service's runs: forget the last one, and have the clients go on standby."""
        self.background, self.engaged, self.warn = None, set(), Warnings().give
        self.traffic, self.site_bytes, self.published_at = Traffic(), {}, None
        self.roster.last_trouble = ""
        for member in self.roster.members.values():
            member.returns = member.late_in = 0
        self.announce(self.next_job(idle=True), None)

    def set_live(self, version: LiveVersion | None) -> None:
        """From now on, every client gets this version."""
        self.delivery = None
        if version:
            self._sequence += 1
            session, number = self.config.session, version.number
            id = MessageId(session=session, job=LIVE_JOB, round=number, attempt=0, sequence=self._sequence)
            self.delivery = Delivery(version, id, self.config, self.roster, self.timers)
            # Also to one that says it has this version, since it may be installing another.
            self.outbox += self.delivery.send(self.roster.members, self.now)

    def has_live(self, name: str) -> bool:
        return bool(self.delivery and self.roster.members[name].presence.held == self.delivery.digest)

    def announce(self, job: Job, schema: Schema | None) -> None:
        self.broadcast, self.pipeline, self.outliers = None, None, Outliers()
        self.packer, self.committed = ModelPacker(), {}
        self.outbox += self.roster.announce(job, schema, self.now)

    def restore_committed(self, committed: Mapping[str, int]) -> None:
        """After a resume. No new attempt may have the number of one that was committed."""
        self.committed, self._sequence = dict(committed), max([self._sequence, *committed.values()])

    def role(self, name: str, id: MessageId, phase: Phase, **fields: Any) -> Role:
        """For the present global model. Unless `fields` name a parent, the client is a root."""
        member = self.roster.members[name]
        return Role(
            to=member.presence.session,
            id=id,
            phase=phase,
            model=self.broadcast.id.sequence if self.broadcast else None,
            chunk_bytes=self.chunk_bytes,
            subscribe=self._gets_every_model(member) and not member.slow_download,
            committed=self.committed.get(name),
            **{"codec": exact(self.codec), **fields},
        )

    def send(self, name: str, question: Question) -> None:
        member = self.roster.members[name]
        if isinstance(question, Role):
            member.assign(question)
        topic = (
            member.topics.role(name) if isinstance(question, Role) else member.topics.inbox(name, COORDINATOR)
        )
        self.outbox.append(Publish(topic, question))

    def engage(self, names: Iterable[str]) -> None:
        """These clients are needed now. Those that lack the global model get it, in one stream."""
        members = {name: self.roster.members[name] for name in names}
        self.engaged.update(members)
        for member in members.values():
            member.wake(self.now)
        if self.broadcast:
            ready = {name: member for name, member in members.items() if name in self.roster.ready}
            for name, member in ready.items():
                member.knows_layout |= self.roster.ready[name].fingerprint == self.model.schema.fingerprint
            self.outbox += self.broadcast.send(ready, self.now)

    def stand_down(self, name: str) -> None:
        """Tell the client to be silent, if there is nothing for it."""
        member = self.roster.members[name]
        in_the_run = self.engaged and name in self.roster.ready
        needed = name in self.engaged or (in_the_run and self._gets_every_model(member))
        downloading = any(own and own.sends_to(name) for own in (self.broadcast, self.delivery))
        if member.stage in (MemberStage.READY, MemberStage.STANDBY) and not (needed or downloading):
            member.stage, member.subscribed = member.stage.after(Trigger.STOOD_DOWN), False
            standby = Standby(to=member.presence.session, id=self.next_id(0), live=member.live)
            self.outbox.append(Publish(member.topics.inbox(name, COORDINATOR), standby))

    def fit_to_links(self, schema: Schema, codec: Codec, names: Collection[str]) -> None:
        """Choose the size of the chunks for these clients, and who gets global models by its inbox."""
        if not self.config.timed:
            return
        members = [self.roster.members[name] for name in names]
        self.chunk_bytes = links.chunk_bytes(members, schema, codec, self.config)
        links.single_out_slow(self.roster.members.values(), self.slow_seconds)

    def most_hold(self, ids: Collection[int]) -> bool:
        """Whether most clients hold a model with one of these ids."""
        ready = [self.roster.members[name] for name in self.roster.ready]
        return 2 * sum(bool({*ids}.intersection(member.holds) - {ZEROS}) for member in ready) > len(ready)

    def pack(self, weights: Weights, total: Update) -> lossy.Packed:
        """The next global model exactly as the clients will have it, which is the one to store."""
        return self.packer.pack(weights, self.model, total, self.codec, self.chunk_bytes)

    def publish(self, model: lossy.Packed, round: int) -> None:
        """Make this the global model. Each client gets it when it is next engaged."""
        job = self.job
        self.pipeline = Pipeline(
            AGGREGATIONS[job.aggregation], Bounds(job.clip, job.max_examples), model.weights
        )
        self.published_at = self.now
        outgoing = OutgoingModel(model, self.next_id(round), self.codec, self.chunk_bytes, self.packer)
        self.broadcast = ModelBroadcast(outgoing, self._windows, self.traffic)

    def diverged(self, total: Update) -> dict[str, str]:
        """The contributors that have to be left out, each with the reason."""
        return self.outliers.find(total.norms, total.counts, lambda: max(1, length(self.model)))

    def remove(self, name: str, why: str) -> None:
        self.roster.remove(name, why)
        self.stop_sending(name)

    def stop_sending(self, name: str) -> None:
        for sending in (self.broadcast, self.delivery):
            self.outbox += sending.drop(name, self.now) if sending else []

    def _gets_every_model(self, member: Participant) -> bool:
        settings = self.settings
        return settings.fraction == 1 or (settings.evaluate_every == 1 and bool(member.evaluates))
