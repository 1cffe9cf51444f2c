"""On a network that loses nothing, no part of the first model has to be sent again."""

import numpy as np

import sdflmq_pso as fl
from sdflmq_pso.protocol.transfer.sender import Sender


def add_one(site):
    with site.join(model={"w": np.zeros(5000, np.float32)}) as member:
        for step in member.rounds():
            step.model["w"] += 1
            step.submit(1)


def test_the_client_that_joins_last_gets_the_first_broadcast(tmp_path, monkeypatch):
    missed, credit = [], Sender.credit

    def noting(self, answer, *rest):
        missed.extend(answer.missing)
        return credit(self, answer, *rest)

    monkeypatch.setattr(Sender, "credit", noting)
    for seed in range(3):
        run = fl.run(client=add_one, clients=4, rounds=1, seed=seed, out=tmp_path / str(seed), workers=1)
        assert run.weights()["w"][0] == 1
    assert missed == []
