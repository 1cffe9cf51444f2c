"""How much the update of a slow client counts. `benchmarks/stragglers/rules.py` compares other choices."""

from collections.abc import Mapping
from statistics import fmean, median

# Stretching the difference of a few steps also stretches their noise.
MAX_STEP_SCALE = 5.0
# The weighted mean of the factors acts as a learning rate. Where training has converged, one over 2 diverges.
MAX_MEAN_SCALE = 1.5
# Stand-ins push on after their goal is reached. Unless the fresh updates outweigh them, the swings grow.
MAX_STAND_IN_SHARE = 0.4


def step_scales(steps: Mapping[str, int], *, robust: bool = False) -> dict[str, float]:
    """The factor on each client's difference from the global model, as if all had taken the mean steps.

    This is FedNova's normalisation (Wang et al. 2020) with a cap. A client that took no step has nothing to
    stretch: it keeps the factor 1, and is left out of the mean. With `robust` the median takes the place of
    the mean, so that no client can stretch the others' updates by lying.
    """
    taken = [count for count in steps.values() if count] or [0]
    mean = median(taken) if robust else fmean(taken)
    return {name: min(mean / count, MAX_STEP_SCALE) if count else 1.0 for name, count in steps.items()}


def damped(scales: Mapping[str, float], examples: Mapping[str, int]) -> dict[str, float]:
    """The `scales`, all lowered alike if their mean by examples is over `MAX_MEAN_SCALE`."""
    mean = sum(scales.get(name, 1) * count for name, count in examples.items()) / max(
        sum(examples.values()), 1
    )
    return {name: scales.get(name, 1) / max(1, mean / MAX_MEAN_SCALE) for name in examples}


def outweighed(weights: Mapping[str, float], fresh: float) -> dict[str, float]:
    """The stand-ins' `weights`, all lowered alike to at most `MAX_STAND_IN_SHARE` of a round's."""
    room, total = fresh * MAX_STAND_IN_SHARE / (1 - MAX_STAND_IN_SHARE), sum(weights.values())
    return {name: weight * room / total if total > room else weight for name, weight in weights.items()}


def stand_in_weight(examples: int, behind: int, uses: int) -> float:
    """The weight of a late client's kept update, which is `behind` rounds old and has counted `uses` times.

    It counts in full in every round, as in MIFA (Gu et al. 2021). Whatever lowers it, with age or with use,
    lets the fast clients wear away what only the slow ones know.
    """
    return float(examples)
