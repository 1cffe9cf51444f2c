"""The random fleets and faults under masks, with deaths aimed at each step, and with all shares watched."""

from collections import defaultdict
from random import Random
from unittest.mock import patch

from sdflmq_pso.aggregation.masking import graph, shamir
from sdflmq_pso.aggregation.masking.keys import OwnKeys
from sdflmq_pso.metrics import Mean
from sdflmq_pso.protocol.masking import ShareRequest, Shares, UnmaskRequest
from sdflmq_pso.protocol.messages import Role, UpdateReady
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer_messages import Chunk, Offer
from tests.simulation.ledger import require
from tests.simulation.world import World

SETTINGS = [{}, {}, {"grace": 1}, {"clip": 5, "max_examples": 3}]
STEPS = (UpdateReady, ShareRequest, Shares, Role, Offer, Chunk, UnmaskRequest, UnmaskRequest)


class MaskedWorld(World):
    """Keys come from the system, so a replay repeats all but the masks' values."""

    KIND, ROUNDS, SIZE = "masked", 3, 200
    CODECS = ("json", "base64", "binary")

    def __init__(self, seed, faults=True):
        random = Random(f"masks {seed}")
        super().__init__(seed, faults, mask=True, **random.choice(SETTINGS))
        # The kind of message, and how many of it pass, before its sender or another party is replaced.
        self._traps = [[random.choice(STEPS), random.randint(1, 15)] for _ in range(2 * faults)]
        # By share, whose keys and which of their secrets it is of.
        self._origins = {}
        # What anyone who hears everything learns: the secrets of which shares are out, and the opened sets.
        self.revealed, self.opened = defaultdict(set), defaultdict(set)
        self._phases = {}

    def run(self):
        share, split, owners = OwnKeys.share, shamir.split, []

        def note_owner(keys, *arguments):
            owners.append(keys)
            return share(keys, *arguments)

        def note_shares(secret, *arguments):
            shares = split(secret, *arguments)
            self._origins |= dict.fromkeys(shares, (owners[-1], secret))
            return shares

        with patch.object(OwnKeys, "share", note_owner), patch.object(shamir, "split", note_shares):
            super().run()
        for record in self.journal:
            scored = [self.metrics_of(name)["score"].total for name in record.clients]
            require(not any(record.clients.values()), f"round {record.round} shows a client's own figures")
            if "score" in record.metrics:
                require(record.metrics["score"] == sum(scored) / len(scored), "a score is not the pooled one")
        return self

    def metrics_of(self, name):
        return {"score": Mean(int(name[-1]) - 2.5, 1)}

    def publish(self, party, effect):
        self._watch(party, effect.message)
        super().publish(party, effect)
        for trap in self._traps:
            trap[1] -= isinstance(effect.message, trap[0])
            if not trap[1] and party.alive:
                trap[1] = -1
                self.struck.append(f"death after {trap[0].__name__}")
                self._replace(self.random.choice([party, *[p for p in self.parties if p.alive][-1:]]))

    def _watch(self, party, message):
        match message:
            case Role(train_only=True):
                self._phases[message.id] = message.phase
            case UnmaskRequest():
                require(message.count >= graph.FEWEST_CLIENTS, "a sum of too few is opened")
                sets = self.opened[message.id.round, self._phases[message.id]]
                sets.add(message.digest)
                require(len(sets) == 1, f"round {message.id.round} opens sums of different contributors")
            case Shares(unmasks=True):
                for owner, secret in map(self._origins.get, message.shares.values()):
                    self.revealed[owner].add(secret)
                    require(len(self.revealed[owner]) == 1, "both kinds of share of one client are out")
            case Offer() if party.name != COORDINATOR and message.id.round:
                bare = message.metrics or message.clients or message.examples > len(message.contributors)
                require(not bare, f"{party.name} shows its metrics or examples")
