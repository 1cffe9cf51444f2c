"""A placement strategy of your own, tried in the simulator: python examples/own_strategy.py

A run takes it as `--placement own_strategy:QuickTrainers`, wherever Python can import this file. For the
shorter `--placement quick-trainers`, name it in your package's pyproject.toml:

    [project.entry-points."sdflmq_pso.placement"]
    quick-trainers = "own_strategy:QuickTrainers"
"""

from sdflmq_pso.placement import Context, Outcome, Strategy, Tree, create_strategy
from sdflmq_pso.placement.simulator import WORLDS, Scenario, simulate


class QuickTrainers(Strategy):
    """Gives the slots to the clients that trained fastest. One that was never timed trains first."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def propose(self, context: Context) -> Tree:
        return context.fill(sorted(context.eligible, key=lambda name: self.seconds.get(name, float("inf"))))

    def learn(self, outcome: Outcome) -> None:
        for name, seconds in outcome.notices.items():
            if outcome.clean and not outcome.tree.children[name]:
                self.seconds[name] = seconds

    def save(self) -> dict:
        return dict(self.seconds)

    def load(self, saved: dict) -> None:
        self.seconds = dict(saved)


if __name__ == "__main__":
    scenario = Scenario(WORLDS["stream"], clients=10, rounds=50)
    for placement in (QuickTrainers, "random"):
        rounds = simulate(create_strategy(placement, scenario.yardstick_shape), scenario)
        print(f"{getattr(placement, '__name__', placement)}: {sum(one.delay for one in rounds):.0f} s")
