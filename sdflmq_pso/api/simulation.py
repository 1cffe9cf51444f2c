"""The placement simulator as a function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sdflmq_pso.placement import Strategy, create_strategy, simulator
from sdflmq_pso.placement.simulator import Round
from sdflmq_pso.placement.strategy import Roots


@dataclass(frozen=True)
class Simulation:
    """Each round has its `tree`, its `delay`, and the `yardstick` delay of fastest-first placement."""

    rounds: list[Round]

    def __repr__(self) -> str:
        return f"<Simulation: {len(self.rounds)} rounds, regret {self.regret:.3f}>"

    @property
    def total_delay(self) -> float:
        return sum(round.delay for round in self.rounds)

    @property
    def regret(self) -> float:
        """The total delay over that of fastest-first placement with full knowledge."""
        return self.total_delay / sum(round.yardstick for round in self.rounds)


def simulate(
    placement: str | type[Strategy] = "pso",
    *,
    clients: int = 10,
    rounds: int = 50,
    world: str = "path",
    depth: int | None = None,
    width: int | None = None,
    free_shape: bool = False,
    roots: Roots = 1,
    seed: int = 0,
    on_round: Callable[[Round], object] | None = None,
    **scenario: Any,
) -> Simulation:
    """Try a placement strategy on a simulated fleet, without a broker or a model.

    The shape is by default the paper's for that many clients. With `free_shape`, links or several `roots` it
    is the strategy's choice. `scenario` takes `speeds`, `noise`, `outliers`, `slowdown`, `churn`, `memory`,
    `links`, `sites`, `site_link`, `coordinator_link`, `model_mb`, `training` and `round_trip`.
    """
    setting = simulator.create_scenario(world, depth, width, clients=clients, rounds=rounds, **scenario)
    strategy = create_strategy(placement, setting.shape_for(free_shape, roots), rounds, seed, roots=roots)
    played = []
    for round in simulator.simulate(strategy, setting, seed):
        played.append(round)
        if on_round:
            on_round(round)
    return Simulation(played)
