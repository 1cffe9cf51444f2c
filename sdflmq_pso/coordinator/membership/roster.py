"""Who is in the federation, and who is ready for the current job."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.coordinator.membership.schemas import Schemas
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import SILENT_BEATS, Publish
from sdflmq_pso.protocol.fields import MAX_MEMBERS
from sdflmq_pso.protocol.lifecycle import MemberStage, Trigger
from sdflmq_pso.protocol.messages import Challenge, Job, JobAssignment, Presence, Readiness, Refusal
from sdflmq_pso.protocol.timers import SWEEP_SECONDS, Timer, Timers
from sdflmq_pso.protocol.topics import COORDINATOR, Topics, check_name
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.codecs import chosen
from sdflmq_pso.tensors.schema import Schema

log = logging.getLogger(__name__)

PAGE_BYTES = 16_000
_UNAVAILABLE = (MemberStage.LATE, MemberStage.OVERDUE)


class Roster:
    def __init__(self, config: CoordinatorConfig, timers: Timers) -> None:
        self.members: dict[str, Participant] = {}
        # The members that are ready, in the order in which they became so, with their survey or schema.
        self.ready: dict[str, Any] = {}
        # The members that have no part in the current job, and why. They stay for the next.
        self.sitting_out: dict[str, str] = {}
        self.job: Job | None = None
        self.schema: Schema | None = None
        # Those who have gone since this list was last emptied, and why.
        self.lost: list[tuple[str, str]] = []
        self.last_trouble = ""
        # Why a member could not prepare the trial under way.
        self.trial_failure = ""
        # Whether anyone has ever been willing to aggregate.
        self.had_aggregator = False
        self.heartbeat = config.heartbeat
        self._config, self._timers = config, timers
        self._page_bytes = min(PAGE_BYTES, config.chunk_bytes // 2)
        self._schemas = Schemas(patience=SILENT_BEATS * self.heartbeat)
        self._frozen_base: str | None = None
        self._sorted: dict[str, None] = {}
        self._adopted = False
        self._excused = -math.inf
        # By name, the session that was last given up, and how often it had come back.
        self._departed: dict[str, tuple[str, int]] = {}

    @property
    def in_trial(self) -> bool:
        return bool(self.job and self.job.trial)

    @property
    def preparing(self) -> int:
        """How many members have yet to answer the job."""
        return len(self.members) - len(self.ready) - len(self.sitting_out)

    def knows(self, name: str, session: str) -> bool:
        return name in self.members and self.members[name].presence.session == session

    def available(self) -> list[str]:
        """Sorted, because the order of joining would tell a strategy who is fast."""
        return [name for name in self._in_order() if self.members[name].stage not in _UNAVAILABLE]

    def present(self) -> list[str]:
        """The available, and those who are late."""
        return [name for name in self._in_order() if self.members[name].stage is not MemberStage.OVERDUE]

    def is_available(self, name: str) -> bool:
        return name in self.ready and self.members[name].stage not in _UNAVAILABLE

    def shortfall(self, round: int, count: int, quorum: int, failed: Mapping[str, str]) -> str:
        causes = [f"{name}: {why}" for name, why in failed.items()] or [self.last_trouble]
        more = f"; and {len(causes) - 3} more" if len(causes) > 3 else ""
        lack = f"round {round} has {count} of the {quorum} clients that its quorum needs"
        return f"{lack} ({'; '.join(causes[:3])}{more})"

    def call_absent(self, now: float, timeout: float) -> None:
        """Have the status repeated now and then during a wait. A silent client that missed it then joins."""
        self._timers.advance(Timer.STATUS, now + max(2 * self.heartbeat, timeout / 8))

    def announce(self, job: Job, schema: Schema | None, now: float) -> list[Publish]:
        self._schemas.keep_only({own for own in self.ready.values() if isinstance(own, Schema)})
        self.job, self.schema, self.trial_failure, self._frozen_base = job, schema, "", None
        self.ready.clear()
        self.sitting_out.clear()
        self._adopted = False
        for member in self.members.values():
            member.wake(now)
            member.apply(Trigger.JOB_SENT)
            member.readiness = None
            member.knows_layout = False
            member.last_role = None
        return [effect for name in list(self.members) for effect in self._assign(name)]

    def see(self, name: str, site: str | None, presence: Presence, now: float) -> list[Publish]:
        try:
            topics = self._config.topics.at(site)
            check_name(name)
        except InputError:
            return []
        member = self.members.get(name)
        if member and (member.presence.session, member.site) != (presence.session, site):
            if presence.state != "here":
                return []
            if member.disconnected is None and member.outlasts_challenge(now, self.heartbeat):
                # A holder that lost power stays silent and expires. Then this newcomer gets the name.
                member.rival = topics
                challenge = Challenge(to=member.presence.session, rival=presence.session)
                return [self._to(member.topics, name, challenge)] if challenge.to != challenge.rival else []
            self.remove(name, "it died")
            member = None
        if presence.state != "here":
            return self._see_off(name, presence, now) if member else []
        if not member and len(self.members) == MAX_MEMBERS:
            return [
                self._to(topics, name, Refusal(to=presence.session, reason=f"{MAX_MEMBERS:,} have joined"))
            ]
        member = member or self._admit(name, topics, presence, now)
        member.see(name, presence, now)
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
        return layout.commonest(self.ready)

    def adopt(self, schema: Schema) -> list[Publish]:
        """Settle on `schema`, and on the frozen base that most have, and refuse those who differ."""
        answers = (self.members[name].readiness for name in self.ready)
        bases = Counter(answer.frozen_base for answer in answers if answer and answer.frozen_base)
        self.schema, self._frozen_base = schema, max(bases, key=bases.__getitem__, default=None)
        effects, self._adopted = [], True
        for name, own in list(self.ready.items()):
            if reason := self._misfit(name, own):
                effects += self.refuse(name, reason)
        return effects

    def refuse(self, name: str, reason: str) -> list[Publish]:
        """A service keeps the client, whose model or data may fit the next run."""
        member = self.members[name]
        if not (self.job and self.job.service):
            return self._turn_away(name, reason)
        self._sit_out(name, reason)
        refusal = Refusal(to=member.presence.session, reason=reason, job=self.job.number)
        return [self._to(member.topics, name, refusal)]

    def silent(self, name: str, now: float) -> bool:
        member = self.members[name]
        return member.stage is not MemberStage.STANDBY and now - member.heard > SILENT_BEATS * self.heartbeat

    def expire(self, now: float) -> None:
        """Remove those who have been silent for too long. A site that is silent as a whole goes sooner."""
        limit, soonest = SILENT_BEATS * self.heartbeat, math.inf
        heard: dict[str | None, list[float]] = {}
        for member in self.members.values():
            if member.site and member.stage is not MemberStage.STANDBY:
                heard.setdefault(member.site, []).append(member.heard)
        sites = {site: max(times) + limit for site, times in heard.items() if len(times) > 1}
        for name, member in list(self.members.items()):
            when, why = member.expiry(self.heartbeat)
            if when < math.inf and sites.get(member.site, math.inf) <= when:
                when, why = sites[member.site], f"its site {member.site!r} was silent for {limit:g} s"
            if when <= now:
                self.remove(name, why)
            else:
                soonest = min(soonest, when)
        self._timers.set(Timer.MEMBERS, max(soonest, now + SWEEP_SECONDS))

    def excuse(self, since: float, now: float) -> None:
        """The coordinator itself could not listen, so nobody's silence in that time counts."""
        # A backlog looks like that too, and a walk over all members for each message would add to it.
        if now - self._excused < SWEEP_SECONDS / 2:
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
        self.sitting_out.pop(name, None)
        self._schemas.forget(name)
        self.lost.append((name, why))
        self.last_trouble = f"{name}: {why}"
        self._departed[name] = (member.presence.session, member.returns)
        if len(self._departed) > MAX_MEMBERS:
            del self._departed[next(iter(self._departed))]

    def _in_order(self) -> Iterable[str]:
        """The ready members, who are sorted again only when they have changed."""
        if self._sorted.keys() != self.ready.keys():
            self._sorted = dict.fromkeys(sorted(self.ready))
        return self._sorted

    def _turn_away(self, name: str, reason: str) -> list[Publish]:
        member = self.members[name]
        self.remove(name, f"it was refused, as {reason}")
        return [self._to(member.topics, name, Refusal(to=member.presence.session, reason=reason))]

    def _sit_out(self, name: str, why: str) -> None:
        log.warning("%s sits out this run: %s", name, why)
        member = self.members[name]
        member.apply(Trigger.PREPARED)
        member.readiness, member.evaluates = None, ()
        self.ready.pop(name, None)
        self._schemas.forget(name)
        self.sitting_out[name], self.last_trouble = why, f"{name}: {why}"

    def _admit(self, name: str, topics: Topics, presence: Presence, now: float) -> Participant:
        session, returns = self._departed.pop(name, ("", 0))
        member = self.members[name] = Participant(presence, topics, now)
        member.returns = returns + 1 if session == presence.session else 0
        if patterns := self._config.settings.aggregators:
            member.trusted = any(name == own or fnmatchcase(name, own) for own in patterns)
        self.had_aggregator |= member.aggregates
        log.debug("%s joined", name)
        return member

    def _see_off(self, name: str, presence: Presence, now: float) -> list[Publish]:
        member = self.members[name]
        if presence.state == "left" or name not in self.ready:
            self.remove(name, presence.reason or ("it left" if presence.state == "left" else "it died"))
        elif member.disconnected is None and not self.silent(name, now):
            # A last will after a long silence is only the broker's own timeout, and says nothing new.
            member.disconnected = now
            self._timers.advance(Timer.MEMBERS, member.expiry(self.heartbeat)[0])
        # The will may be of an earlier connection, and a client on standby would never say so by itself.
        resting = presence.state == "gone" and member.stage is MemberStage.STANDBY
        return [self._to(member.topics, name, Challenge(to=presence.session))] if resting else []

    def _enrol(self, name: str, readiness: Readiness | None, now: float) -> list[Publish]:
        job, member = self.job, self.members[name]
        if not job or name in self.sitting_out:
            return []
        if readiness and (readiness.session, readiness.job) != (job.session, job.number):
            readiness = None
        if not (answer := readiness or member.readiness):
            return self._assign(name)
        if answer.failure and job.trial:
            self.trial_failure = f"{name}: {answer.failure}"
            return []
        if answer.failure:
            self._sit_out(name, answer.failure)
            return []
        if job.agreed is None:
            self._make_ready(name, answer.survey)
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
        if self.schema and not self._adopted:
            widened = layout.with_statistics(self.schema, schema)
            self.schema = self.schema if layout.mismatch(schema, widened) else widened
        if reason := self._misfit(name, schema):
            return self.refuse(name, reason)
        self._make_ready(name, schema)
        return []

    def _make_ready(self, name: str, answer: object) -> None:
        member, self.ready[name] = self.members[name], answer
        member.apply(Trigger.PREPARED)
        member.holds = (member.readiness and member.readiness.holds) or ()
        # Under epsilon no metric leaves a client.
        member.evaluates = (
            member.readiness.evaluates if member.readiness and not self._config.settings.epsilon else ()
        )

    def _misfit(self, name: str, own: Schema) -> str | None:
        if self.schema and (change := layout.mismatch(own, self.schema)):
            return f"its model differs from the federation's: {change}"
        readiness = self.members[name].readiness
        if self._frozen_base and readiness and readiness.frozen_base not in (None, self._frozen_base):
            return "its frozen base, the tensors that it does not share, differs from the other clients'"
        # Under `auto` the job could not list its codec, which depends on the model.
        codec = chosen(self._config.settings.codec, own)
        if codec != "json" and codec not in self.members[name].presence.features:
            return f"it lacks the feature {codec!r}, which a model of this size needs unless --codec is json"
        return None

    def _assign(self, name: str, offset: int | None = None) -> list[Publish]:
        assert self.job
        member = self.members[name]
        if lacking := sorted(set(self.job.needs).difference(member.presence.features)):
            return self._turn_away(name, f"it lacks the feature {lacking[0]!r}, which this job needs")
        assignment = JobAssignment(
            to=member.presence.session,
            nonce=member.presence.nonce,
            job=self.job,
            heartbeat=self.heartbeat,
            page_bytes=self._page_bytes,
            offset=offset,
        )
        return [self._to(member.topics, name, assignment)]

    def _to(self, topics: Topics, name: str, message: JobAssignment | Challenge | Refusal) -> Publish:
        return Publish(topics.inbox(name, COORDINATOR), message)
