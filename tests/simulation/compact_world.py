"""The world under `compact`, where a model is far from its contributors' mean, but nothing may get lost."""

import math

import numpy as np

from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer_messages import Offer
from tests.simulation.ledger import require
from tests.simulation.world import World

REMAINDER = "__compact__/remainder/w"


class Conserving:
    """For a fleet. At each commit, all that was trained is in the model or in some sender's remainder."""

    def run(self):
        # The remainder of each update that left, and of each process's latest committed one, with examples.
        self._left, self._owed = {}, {}
        self._undelivered = self._held_back = 0
        self.ledger._tolerance = lambda record: math.inf
        return super().run()

    def publish(self, party, effect):
        offer = effect.message
        if isinstance(offer, Offer) and party.name != COORDINATOR and party.machine._state:
            sequence, remainder = party.machine._state._feedback._pending or (None, None)
            if sequence == offer.id.sequence:
                expected = party.machine._state.role.round_examples
                most = math.inf if expected is None else 2 * max(expected, offer.examples)
                owed = remainder.values.arrays()["w"], offer.examples
                self._left[party.name, offer.id.session, sequence] = party, owed, most
        super().publish(party, effect)

    def commit(self, coordinator, checkpoint):
        record, ledger, before = checkpoint.record, self.ledger, self.ledger.models[-1]["w"]
        super().commit(coordinator, checkpoint)
        held_back = checkpoint.arrays.get(REMAINDER, 0)
        received = ledger.models[-1]["w"] - before + held_back - self._held_back
        self._undelivered -= record.examples * received
        self._held_back = held_back
        for name in record.contributors:
            examples, change, _ = ledger._counted(name, record.round, record)
            self._undelivered += examples * change
            attempt = name, coordinator.machine._config.session, checkpoint.state["committed"][name]
            if attempt in self._left:
                party, owed, most = self._left[attempt]
                # A remainder that would outweigh its round is repaid only in part.
                values, weight = self._owed.get(party, (0, 0))
                self._undelivered -= values * max(0, weight - most)
                self._owed[party] = owed
        owed = sum(values * weight for values, weight in self._owed.values())
        error = np.abs(self._undelivered - owed).max()
        require(error < 1e-3, f"after round {record.round}, {error:.3g} is lost or counted twice")


class CompactWorld(Conserving, World):
    KIND, SIZE, CODECS = "compact", 1200, ("compact",)
