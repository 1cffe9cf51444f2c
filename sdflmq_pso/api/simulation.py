"""The placement simulator as a function."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement import Shape, Strategy, create_strategy, simulator
from sdflmq_pso.placement.simulator import Round, Scenario
from sdflmq_pso.placement.worlds import WORLDS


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
    seed: int = 0,
    on_round: Callable[[Round], object] | None = None,
    **scenario: Any,
) -> Simulation:
    """Try a placement strategy on a simulated fleet, without a broker or a model.

    The shape is by default the paper's for that many clients, and with `free_shape` the strategy's choice.
    `scenario` takes `speeds`, `noise`, `outliers`, `slowdown`, `churn` and `memory`.
    """
    if world not in WORLDS:
        raise InputError(f"unknown world {world!r}; choose from {', '.join(WORLDS)}")
    if unknown := sorted(scenario.keys() - ({field.name for field in fields(Scenario)} - {"shape"})):
        raise InputError(f"{unknown[0]!r} is not a setting of the simulator")
    shape = None
    if depth is not None or width is not None:
        shape = Shape(2 if depth is None else depth, 2 if width is None else width)
    setting = Scenario(world=WORLDS[world], clients=clients, rounds=rounds, shape=shape, **scenario)
    strategy = create_strategy(placement, None if free_shape else setting.yardstick_shape, rounds, seed)
    played = []
    for round in simulator.simulate(strategy, setting, seed):
        played.append(round)
        if on_round:
            on_round(round)
    return Simulation(played)
