"""The figures that stored runs give, and their table."""

from dataclasses import dataclass
from statistics import mean, median

from benchmarks.networks.scenarios import SCENARIOS, Scenario

# Placement has settled once no later round is this much slower than the counted ones usually are.
SETTLED_WITHIN = 1.1


@dataclass(frozen=True)
class Figures:
    """Of a scenario's runs, one for each seed, and of Flower's on its fleet."""

    scenario: Scenario
    runs: list[dict]
    flower: list[dict]

    def counted(self, run):
        # The first round has no commit before it.
        return run["rounds"][self.scenario.since - 2 :]

    @property
    def seconds(self):
        return [median(cost["seconds"] for cost in self.counted(run)) for run in self.runs]

    @property
    def slowest(self):
        return max(cost["seconds"] for run in self.runs for cost in self.counted(run))

    @property
    def yardstick(self):
        """In seconds, or None."""
        fleet = self.scenario.fleet
        match self.scenario.against:
            case "Flower" if self.flower:
                return median(cost["seconds"] for run in self.flower for cost in run["rounds"])
            case "bound":
                return fleet.bound
            case "round trip":
                return fleet.groups[0].rtt
        return None

    @property
    def settled(self):
        """For each run, the round from which none was slow."""
        return [
            1
            + max(
                (n for n, cost in enumerate(run["rounds"], 2) if cost["seconds"] > SETTLED_WITHIN * usual),
                default=1,
            )
            for run, usual in zip(self.runs, self.seconds, strict=True)
        ]

    def models(self, way, flower=False):
        """What the busiest of the slowest links carries in a round, in the worst run. None without links."""
        fleet = self.scenario.fleet
        slowest = [index for index, group in enumerate(fleet.groups) if group.mbit == fleet.groups[0].mbit]
        runs = [run["rounds"] for run in self.flower] if flower else map(self.counted, self.runs)
        if not fleet.groups[0].mbit:
            return None
        return (
            max(mean(cost[way][link] for cost in costs) for costs in runs for link in slowest)
            / fleet.model_bytes
        )

    @property
    def cpu(self):
        return mean(cost["cpu"] for run in self.runs for cost in self.counted(run))


def gather(results):
    """By scenario. `results` has a run for each `NAME/SEED`, where Flower's name is `flower-FLEET`."""

    def runs(name):
        return [run for key, run in sorted(results.items()) if key.startswith(f"{name}/") and "rounds" in run]

    return {
        name: Figures(scenario, runs(name), runs(f"flower-{scenario.fleet.name}"))
        for name, scenario in SCENARIOS.items()
        if runs(name)
    }


def _spread(values):
    return f"{median(values):.2f}" + (f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else "")


def _row(figures):
    scenario, yardstick = figures.scenario, figures.yardstick
    return {
        "fleet": scenario.title,
        "a round, s": _spread(figures.seconds),
        "slowest, s": f"{figures.slowest:.2f}",
        "against, s": f"{scenario.against} {yardstick:.2f}" if yardstick else "",
        "ratio": _spread([seconds / yardstick for seconds in figures.seconds]) if yardstick else "",
        "target": f"{scenario.target or ''}",
        "settled by round": ", ".join(map(str, figures.settled)),
        **{
            f"models {way}": f"{count:.2f}" if (count := figures.models(way)) else ""
            for way in ("up", "down")
        },
        "all in every round": "yes" if all(run["complete"] for run in figures.runs) else "no",
        "coordinator's CPU, s": f"{figures.cpu:.3f}",
        "coordinator, MB": f"{max(run['coordinator_mb'] for run in figures.runs):.0f}",
    }


def table(results):
    rows = [_row(figures) for figures in gather(results).values()]
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)] if rows else []
    failures = [f"{key} failed: {run['failure']}" for key, run in results.items() if "failure" in run]
    load = max((run.get("load", 0) for run in results.values()), default=0)
    return "\n".join(
        [
            *(f"| {' | '.join(line)} |" for line in lines),
            "",
            *failures,
            f"The host's load was at most {load}.",
        ]
    )
