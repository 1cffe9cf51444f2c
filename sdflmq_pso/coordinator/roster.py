"""Who is in the federation, and who is ready for the current job."""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import SILENT_BEATS, Publish
from sdflmq_pso.protocol.messages import MAX_MEMBERS, Challenge, Job, JobAssignment, Presence, Refusal
from sdflmq_pso.protocol.topics import COORDINATOR, Topics, check_name
from sdflmq_pso.tensors.schema import Schema

log = logging.getLogger(__name__)


@dataclass
class Member:
    presence: Presence
    heard: float
    # It missed a deadline, and gets no role until its heartbeat says that it has stopped working.
    lagging: bool = False


class Roster:
    def __init__(self, topics: Topics, heartbeat: float) -> None:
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
        self.heartbeat = heartbeat
        self._topics = topics
        self._schemas: dict[Schema, Schema] = {}

    @property
    def in_trial(self) -> bool:
        return bool(self.job and self.job.trial)

    def knows(self, name: str, incarnation: str) -> bool:
        return name in self.members and self.members[name].presence.incarnation == incarnation

    def available(self) -> list[str]:
        """Sorted, because the order of joining would tell a strategy who is fast."""
        return sorted(name for name in self.ready if not self.members[name].lagging)

    def announce(self, job: Job, schema: Schema | None) -> list[Publish]:
        self.job, self.schema, self.trial_failure = job, schema, ""
        self.ready.clear()
        self._schemas.clear()
        return [self._brief(name) for name in self.members]

    def see(self, name: str, presence: Presence, now: float) -> list[Publish]:
        member = self.members.get(name)
        if member and member.presence.incarnation != presence.incarnation:
            # A holder that lost power stays silent and expires. Then this newcomer gets the name.
            challenge = Challenge(to=member.presence.incarnation, rival=presence.incarnation)
            return [self._to(name, challenge)] if presence.state == "here" else []
        if presence.state != "here":
            if member:
                self._remove(name, presence.reason or ("it left" if presence.state == "left" else "it died"))
            return []
        if not member:
            try:
                check_name(name)
            except InputError:
                return []
            if len(self.members) == MAX_MEMBERS:
                return [
                    self._to(name, Refusal(to=presence.incarnation, reason=f"{MAX_MEMBERS:,} have joined"))
                ]
            member = self.members[name] = Member(presence, now)
            log.debug("%s joined", name)
        member.presence, member.heard = presence, now
        member.lagging &= presence.working
        effects = [] if name in self.ready else self._enrol(name, presence)
        if presence.rival:
            reason = "a running client already has that name"
            effects.append(self._to(name, Refusal(to=presence.rival, reason=reason)))
        return effects

    def _enrol(self, name: str, presence: Presence) -> list[Publish]:
        job, readiness = self.job, presence.readiness
        if not job:
            return []
        answered = readiness and (readiness.run, readiness.epoch, readiness.job)
        if not readiness or answered != (job.run, job.epoch, job.number):
            return [self._brief(name)]
        if readiness.failure and job.trial:
            self.trial_failure = f"{name}: {readiness.failure}"
            return []
        if job.agreed is None:
            self.ready[name] = readiness.survey
            return []
        try:
            schema = Schema(readiness.tensors or ())
        except InputError as error:
            return self.refuse(name, str(error))
        if self.schema and (change := schema.difference(self.schema)):
            return self.refuse(name, f"its model differs from the federation's: {change}")
        self.ready[name] = self._schemas.setdefault(schema, schema)
        return []

    def commonest(self) -> tuple[Schema, int]:
        """The schema that most have, and their number. A tie goes to the first that came."""
        return Counter[Schema](self.ready.values()).most_common(1)[0]

    def adopt(self, schema: Schema) -> list[Publish]:
        self.schema = schema
        effects = []
        for name, own in list(self.ready.items()):
            if own is not schema and (change := own.difference(schema)):
                effects += self.refuse(name, f"its model differs from the federation's: {change}")
        return effects

    def refuse(self, name: str, reason: str) -> list[Publish]:
        refusal = Refusal(to=self.members[name].presence.incarnation, reason=reason)
        self._remove(name, f"it was refused, as {reason}")
        return [self._to(name, refusal)]

    def expire(self, now: float) -> None:
        silence = SILENT_BEATS * self.heartbeat
        for name in [name for name, member in self.members.items() if now - member.heard > silence]:
            self._remove(name, f"it was silent for {silence:g} s")

    def excuse(self, now: float) -> None:
        """The coordinator itself could not listen, so nobody's silence counts."""
        for member in self.members.values():
            member.heard = now

    def _remove(self, name: str, why: str) -> None:
        del self.members[name]
        self.ready.pop(name, None)
        self.lost.append((name, why))
        self.last_trouble = f"{name}: {why}"

    def _brief(self, name: str) -> Publish:
        assert self.job
        incarnation = self.members[name].presence.incarnation
        return self._to(name, JobAssignment(to=incarnation, job=self.job, heartbeat=self.heartbeat))

    def _to(self, name: str, message: JobAssignment | Challenge | Refusal) -> Publish:
        return Publish(self._topics.inbox(name, COORDINATOR), message)
