"""Faults as transcripts. Each file in scenarios/ has a script, a line of dashes, and what has to happen.

    clients a b c                the fleet, which starts together with the coordinator
    tree a=c b=c                 each child's parent
    set rounds=2 mask=true       the run's settings
    at 5: kill b                 `kill` or `start` at that second of the virtual clock
    after b -> c offer: kill b   the same just after the first message that begins so
    from b -> c offer            the transcript starts at the first message that begins so

Training takes a second. An offer stands for its whole transfer, and an empty one has no weights.
The transcript leaves out chunks, credits, probes, heartbeats, and each presence that is only a sign of life.
`REWRITE=1 pytest tests/simulation/test_scenarios.py` writes it anew.
"""

import json
import os
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import pytest

from sdflmq_pso.protocol import masking, messages, transfer_messages
from sdflmq_pso.protocol.topics import COORDINATOR
from tests.simulation.fleet import TOPICS, Fleet

SCENARIOS = sorted(Path(__file__).with_name("scenarios").glob("*.txt"))
DIVIDER, LATENCY = "\n----\n", 0.001
Line = namedtuple("Line", "second senders recipients texts")


class Scenario(Fleet):
    def __init__(self, script):
        lines = [line.split(maxsplit=1) for line in script.splitlines() if line and line[0] != "#"]
        given = {word: rest.split() for word, rest in lines}
        settings = {key: json.loads(value) for key, value in (pair.split("=") for pair in given["set"])}
        tree = dict(pair.split("=") for pair in given["tree"])
        links = {name: {"latency": LATENCY} for name in given["clients"]}
        super().__init__(links, placement={"name": "fixed", "tree": tree}, **settings)
        # Where other tests draw a delay, this takes the shortest.
        self.random = SimpleNamespace(uniform=min, choice=min)
        self.lines, self.triggers, self._presences = [], {}, {}
        self.hidden_until = " ".join(given.get("from", []))
        for word, rest in lines:
            moment, _, action = rest.rpartition(": ")
            if word == "at":
                self.clock.at(float(moment), self._act, action)
            elif word == "after":
                self.triggers[moment] = action

    def transcript(self):
        result, shown = "", None
        for line in fold(fold(fold(self.lines, "texts"), "recipients"), "senders"):
            time, shown = "" if line.second == shown else f"{line.second} s", line.second
            who = f"{' '.join(line.senders)} -> {' '.join(line.recipients)}" if line.senders else "*"
            result += f"{time:>5}  {who:<24} {'; '.join(line.texts)}\n"
        return result

    def _note(self, text, sender=None, recipient=None):
        line = f"{sender} -> {recipient} {text}" if sender else text
        for start in [start for start in self.triggers if line.startswith(start)]:
            self.clock.later(1.1 * LATENCY, self._act, self.triggers.pop(start))
        if line.startswith(self.hidden_until):
            self.hidden_until = ""
            self.lines.append(Line(int(self.clock.now), [sender] if sender else [], [recipient], [text]))

    def _act(self, action):
        verb, name = action.split()
        if verb == "kill":
            self._note(f"KILL {name}; the broker publishes its last will")
            self.party(name).kill()
        else:
            assert verb == "start", action
            self._note(f"START {name}")
            self.start_coordinator() if name == COORDINATOR else self.start_client(name)

    def work_seconds(self, party, phase):
        return 1 if phase == "train" else 0.001

    def evaluates(self, name):
        return ()

    def store(self, coordinator, checkpoint):
        """The ledger checks that the model is the mean of these contributors."""
        super().store(coordinator, checkpoint)
        record = checkpoint.record
        failed = "".join(f"; {name} failed: {why}" for name, why in record.failed.items())
        self._note(f"COMMIT round {record.round}, the mean of {' '.join(record.contributors)}{failed}")

    def ended(self, party):
        super().ended(party)
        if party.end.error:
            self._note(f"FAILURE of {party.name}: {party.end.error}")

    def publish(self, party, effect):
        if effect.topic != TOPICS.progress and (text := self._describe(party, effect.message)):
            self._note(text, party.name, recipient_of(effect.topic))
        super().publish(party, effect)

    def _describe(self, party, message):
        match message:
            case messages.Status():
                return f"status: {message.state}"
            case messages.Presence():
                before, self._presences[party] = self._presences.get(party), (message.state, message.nonce)
                if message.readiness:
                    return "presence: ready"
                if before != self._presences[party]:
                    return f"presence: {message.state}"
            case messages.Role():
                return describe_role(message)
            case transfer_messages.Offer() if party.name == COORDINATOR:
                return f"offer of model {message.id.round}"
            case transfer_messages.Offer():
                return f"offer of {' + '.join(message.contributors)}" if message.manifest else "empty offer"
            case messages.UpdateReady():
                about = f" about {message.about}" if message.about else ""
                return "update_ready" + about + ", with keys" * bool(message.keys)
            case masking.Shares():
                return (
                    f"shares {'to unmask' if message.unmasks else 'for'} {' '.join(sorted(message.shares))}"
                )
            case masking.UnmaskRequest():
                return f"unmask_request: the sum is of {' '.join(message.contributors)}"
            case messages.Fault():
                return f"fault of {message.about}: {message.reason}"
            case (
                transfer_messages.Chunk()
                | transfer_messages.Credit()
                | messages.Heartbeat()
                | messages.Probe()
            ):
                pass
            case _:
                return message.kind
        return None


def fold(lines, field):
    """Neighbouring messages that differ only in this field become one line. Texts do so only for a client."""
    folded = []
    for line in lines:
        last, own = folded[-1] if folded else None, getattr(line, field)
        may_join = last and line.senders and (field != "texts" or line.senders != [COORDINATOR])
        if may_join and last._replace(**{field: own}) == line and own[0] not in getattr(last, field):
            folded[-1] = last._replace(**{field: getattr(last, field) + own})
        else:
            folded.append(line)
    return folded


def describe_role(role):
    parts = [f"role: {role.phase}" + (f" round {role.id.round}" if role.phase == "train" else "")]
    if role.id.attempt > 1:
        parts.append(f"attempt {role.id.attempt}")
    if role.train_only:
        parts.append("keep the update")
    else:
        parts += [f"add {' '.join(sorted(role.children))}"] * bool(role.children)
        parts.append(f"send {'masked ' * bool(role.masking)}to {role.parent or COORDINATOR}")
    return ", ".join(parts)


def recipient_of(topic):
    match topic.split("/")[3:]:
        case ["role", name] | ["inbox", name, _] | ["aggregator", _, name, _]:
            return name
        case ["member" | "timing", _]:
            return COORDINATOR
    return "all"


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario(path):
    script, _, expected = path.read_text().partition(DIVIDER)
    scenario = Scenario(script).run()
    assert not scenario.hidden_until, "the message of `from` never came"
    assert not scenario.triggers, "the message of an `after` never came"
    if os.environ.get("REWRITE"):
        path.write_text(script.rstrip() + DIVIDER + scenario.transcript())
        pytest.skip("rewritten: read the difference before you commit it")
    assert scenario.transcript() == expected
