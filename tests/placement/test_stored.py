"""States that commit 1f472e6 saved in the middle of a simulated run, with what it did next."""

import json
from pathlib import Path

import pytest

from sdflmq_pso.placement import Shape, create_strategy
from sdflmq_pso.placement.simulator import WORLDS, Scenario, simulate

STORED = [
    json.loads(line) for line in Path(__file__).with_name("released_states.jsonl").read_text().splitlines()
]


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: f"{stored['placement']}-{stored['world']}")
def test_a_released_state_resumes(stored):
    strategy = create_strategy(stored["placement"], Shape(2, 2), **stored["options"])
    strategy.restore(stored["state"])
    if stored["placement"] == "pso":
        # It learns its beliefs afresh.
        scenario = Scenario(WORLDS["path"], rounds=8, noise=0, outliers=0)
        *_, last = simulate(strategy, scenario)
        assert last.delay <= last.yardstick
    else:
        assert strategy.beliefs() == {
            name: pytest.approx(belief, rel=0.02) for name, belief in stored["beliefs"].items()
        }
        assert set(strategy.ask(stored["next"]).aggregators) == set(stored["next"].values()) - {None}
    for world in (stored["world"], "links"):
        assert len(list(simulate(strategy, Scenario(WORLDS[world], rounds=3)))) == 3
    strategy.restore(json.loads(json.dumps(strategy.state(), allow_nan=False)))
