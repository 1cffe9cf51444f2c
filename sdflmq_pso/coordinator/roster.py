"""Who is in the federation, and who is ready for the current job."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from sdflmq_pso.coordinator.members import Member
from sdflmq_pso.coordinator.schemas import Schemas
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import SILENT_BEATS, TICK_SECONDS, Publish
from sdflmq_pso.protocol.fields import MAX_MEMBERS
from sdflmq_pso.protocol.messages import FEATURES, Challenge, Job, JobAssignment, Presence, Readiness, Refusal
from sdflmq_pso.protocol.topics import COORDINATOR, Topics, check_name
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.schema import Schema

log = logging.getLogger(__name__)

PAGE_BYTES = 16_000


class Roster:
    def __init__(self, topics: Topics, heartbeat: float, message_bytes: int = PAGE_BYTES) -> None:
        self.members: dict[str, Member] = {}
        # The members that are ready, in the order in which they became so, with their survey or schema.
        self.ready: dict[str, Any] = {}
        self.job: Job | None = None
        self.schema: Schema | None = None
        # Those who have gone since this list was last emptied, and why.
        self.lost: list[tuple[str, str]] = []
        self.last_trouble = ""
        # Why a member could not prepare the trial under way.
        self.trial_failure = ""
        # Whether anyone has ever been willing to aggregate.
        self.had_aggregator = False
        # The names and patterns of those who may, if not all.
        self.aggregators: Sequence[str] | None = None
        self.heartbeat = heartbeat
        self._topics, self._page_bytes = topics, min(PAGE_BYTES, message_bytes // 2)
        self._schemas = Schemas(patience=SILENT_BEATS * heartbeat)
        self._frozen_base: str | None = None
        self._excused = -math.inf
        # By name, the incarnation that was last given up, and how often it had come back.
        self._departed: dict[str, tuple[str, int]] = {}

    @property
    def in_trial(self) -> bool:
        return bool(self.job and self.job.trial)

    def knows(self, name: str, incarnation: str) -> bool:
        return name in self.members and self.members[name].presence.incarnation == incarnation

    def available(self) -> list[str]:
        """Sorted, because the order of joining would tell a strategy who is fast."""
        return sorted(
            name for name in self.ready if not (self.members[name].lagging or self.members[name].late)
        )

    def announce(self, job: Job, schema: Schema | None) -> list[Publish]:
        self._schemas.keep_only({own for own in self.ready.values() if isinstance(own, Schema)})
        self.job, self.schema, self.trial_failure, self._frozen_base = job, schema, "", None
        self.ready.clear()
        for member in self.members.values():
            member.readiness, member.knows_layout = None, False
        return [effect for name in list(self.members) for effect in self._assign(name)]

    def see(self, name: str, site: str | None, presence: Presence, now: float) -> list[Publish]:
        try:
            topics = self._topics.at(site)
            check_name(name)
        except InputError:
            return []
        member = self.members.get(name)
        if member and (member.presence.incarnation, member.site) != (presence.incarnation, site):
            if presence.state != "here":
                return []
            if member.disconnected is None and member.outlasts_challenge(now, self.heartbeat):
                # A holder that lost power stays silent and expires. Then this newcomer gets the name.
                member.busy, member.rival = False, topics
                challenge = Challenge(to=member.presence.incarnation, rival=presence.incarnation)
                return [self._to(member.topics, name, challenge)] if challenge.to != challenge.rival else []
            self.remove(name, "it died")
            member = None
        if presence.state != "here":
            if member:
                self._see_off(name, presence, now)
            return []
        if not member and len(self.members) == MAX_MEMBERS:
            return [
                self._to(
                    topics, name, Refusal(to=presence.incarnation, reason=f"{MAX_MEMBERS:,} have joined")
                )
            ]
        member = member or self._admit(name, topics, presence, now)
        member.hear(now)
        member.presence = presence
        # This heartbeat may have left before the work was given, or before it was taken up.
        early = member.busy and (name not in self.ready or presence.role != member.last_role)
        member.busy = presence.working or name in presence.waiting or early
        member.lagging &= presence.working or now < member.lagging_until
        effects = [] if name in self.ready else self._enrol(name, presence.readiness, now)
        if presence.rival:
            refusal = Refusal(to=presence.rival, reason="a running client already has that name")
            effects.append(self._to(member.rival or member.topics, name, refusal))
        return effects

    def ask_again(self, now: float) -> list[Publish]:
        """The coordinator has reconnected, and may have missed the answers to its job."""
        waiting = [name for name in self.members if name not in self.ready]
        return [effect for name in waiting for effect in self._enrol(name, None, now)]

    def commonest(self) -> tuple[Schema, int]:
        """The schema that most have, and their number. A tie goes to the first that came."""
        return layout.commonest(self.ready, {name for name in self.ready if self._adapts(name)})

    def adopt(self, schema: Schema) -> list[Publish]:
        """Settle on `schema`, and on the frozen base that most have, and refuse those who differ."""
        answers = (self.members[name].readiness for name in self.ready)
        bases = Counter(answer.frozen_base for answer in answers if answer and answer.frozen_base)
        self.schema, self._frozen_base = schema, max(bases, key=bases.__getitem__, default=None)
        effects = []
        for name, own in list(self.ready.items()):
            if reason := self._misfit(name, own):
                effects += self.refuse(name, reason)
        return effects

    def refuse(self, name: str, reason: str) -> list[Publish]:
        member = self.members[name]
        self.remove(name, f"it was refused, as {reason}")
        return [self._to(member.topics, name, Refusal(to=member.presence.incarnation, reason=reason))]

    def silent(self, name: str, now: float) -> bool:
        return now - self.members[name].heard > SILENT_BEATS * self.heartbeat

    def expire(self, now: float) -> None:
        lately = now - SILENT_BEATS * self.heartbeat
        if all(
            m.heard - m.earlier_silence > lately and m.disconnected is None for m in self.members.values()
        ):
            return
        sizes = Counter(member.site for member in self.members.values() if member.site)
        heard = {member.site for name, member in self.members.items() if not self.silent(name, now)}
        for name, member in list(self.members.items()):
            if member.site and sizes[member.site] > 1 and member.site not in heard:
                self.remove(
                    name, f"its site {member.site!r} was silent for {SILENT_BEATS * self.heartbeat:g} s"
                )
            elif why := member.overdue(now, self.heartbeat):
                self.remove(name, why)

    def excuse(self, since: float, now: float) -> None:
        """The coordinator itself could not listen, so nobody's silence in that time counts."""
        # A backlog looks like that too, and a walk over all members for each message would add to it.
        if now - self._excused < TICK_SECONDS / 2:
            return
        self._excused = now
        for member in self.members.values():
            member.earlier_silence += max(0, since - member.heard)
            member.heard = now
            if member.disconnected is not None:
                member.disconnected = now

    def remove(self, name: str, why: str) -> None:
        member = self.members.pop(name)
        self.ready.pop(name, None)
        self._schemas.forget(name)
        self.lost.append((name, why))
        self.last_trouble = f"{name}: {why}"
        self._departed[name] = (member.presence.incarnation, member.returns)
        if len(self._departed) > MAX_MEMBERS:
            del self._departed[next(iter(self._departed))]

    def _admit(self, name: str, topics: Topics, presence: Presence, now: float) -> Member:
        incarnation, returns = self._departed.pop(name, ("", 0))
        member = self.members[name] = Member(presence, topics, now)
        member.returns = returns + 1 if incarnation == presence.incarnation else 0
        if self.aggregators:
            member.trusted = any(name == own or fnmatchcase(name, own) for own in self.aggregators)
        self.had_aggregator |= member.aggregates
        log.debug("%s joined", name)
        return member

    def _see_off(self, name: str, presence: Presence, now: float) -> None:
        member = self.members[name]
        if presence.state == "left" or not member.streaming or name not in self.ready:
            self.remove(name, presence.reason or ("it left" if presence.state == "left" else "it died"))
        elif member.disconnected is None and not self.silent(name, now):
            # A last will after a long silence is only the broker's own timeout, and says nothing new.
            member.disconnected = now

    def _enrol(self, name: str, readiness: Readiness | None, now: float) -> list[Publish]:
        job, member = self.job, self.members[name]
        if not job:
            return []
        if readiness and (readiness.run, readiness.epoch, readiness.job) != (job.run, job.epoch, job.number):
            readiness = None
        if not (answer := readiness or member.readiness):
            return self._assign(name)
        if answer.failure and job.trial:
            self.trial_failure = f"{name}: {answer.failure}"
            return []
        if job.agreed is None:
            self.ready[name] = answer.survey
            return []
        member.readiness = answer.model_copy(update={"tensors": None})
        # A repeated page gets no answer, or each repeat would set off a chain of requests of its own.
        if answer.schema_hash and answer.tensors and not self._schemas.awaits(name, answer):
            return []
        try:
            schema = self._schemas.read(name, answer, now)
        except InputError as error:
            return self.refuse(name, str(error))
        if not schema:
            offset = self._schemas.wanted(name, answer.schema_hash or "", now)
            return [] if offset is None else self._assign(name, offset)
        effects = self._accept(name, schema)
        if answer.schema_hash and answer.tensors:
            for other, waiting in list(self.members.items()):
                if (
                    other not in self.ready
                    and waiting.readiness
                    and waiting.readiness.schema_hash == answer.schema_hash
                ):
                    effects += self._accept(other, schema)
        return effects

    def _accept(self, name: str, schema: Schema) -> list[Publish]:
        if reason := self._misfit(name, schema):
            return self.refuse(name, reason)
        self.ready[name] = schema
        return []

    def _misfit(self, name: str, own: Schema) -> str | None:
        if self.schema and (change := layout.mismatch(own, self.schema, adapts=self._adapts(name))):
            return f"its model differs from the federation's: {change}"
        readiness = self.members[name].readiness
        if self._frozen_base and readiness and readiness.frozen_base not in (None, self._frozen_base):
            return "its frozen base, the tensors that it does not share, differs from the other clients'"
        return None

    def _adapts(self, name: str) -> bool:
        return layout.FEATURE in self.members[name].presence.features

    def _assign(self, name: str, offset: int | None = None) -> list[Publish]:
        assert self.job
        member = self.members[name]
        if lacking := sorted(set(self.job.needs).difference(member.presence.features)):
            return self.refuse(name, f"it lacks the feature {lacking[0]!r}, which this job needs: upgrade it")
        member.busy = True
        assignment = JobAssignment(
            to=member.presence.incarnation,
            job=self.job,
            heartbeat=self.heartbeat,
            features=FEATURES,
            page_bytes=self._page_bytes,
            offset=offset,
        )
        return [self._to(member.topics, name, assignment)]

    def _to(self, topics: Topics, name: str, message: JobAssignment | Challenge | Refusal) -> Publish:
        return Publish(topics.inbox(name, COORDINATOR), message)
