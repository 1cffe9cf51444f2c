"""How much the update of a slow client counts. `benchmarks/stragglers/rules.py` compares other choices."""

from collections.abc import Mapping

# Stretching the difference of a few steps also stretches their noise.
MAX_STEP_SCALE = 5.0


def step_scales(steps: Mapping[str, int]) -> dict[str, float]:
    """The factor on each client's difference from the global model, as if all had taken the mean steps.

    This is FedNova's normalisation (Wang et al. 2020) with a cap. A client that took no step has nothing to
    stretch: it keeps the factor 1, and is left out of the mean.
    """
    taken = [count for count in steps.values() if count]
    mean = sum(taken) / max(len(taken), 1)
    return {name: min(mean / count, MAX_STEP_SCALE) if count else 1.0 for name, count in steps.items()}


def stand_in_weight(examples: int, behind: int, uses: int) -> float:
    """The weight of a late client's kept update, which is `behind` rounds old and has counted `uses` times.

    It counts in full in every round, as in MIFA (Gu et al. 2021). Whatever lowers it, with age or with use,
    lets the fast clients wear away what only the slow ones know.
    """
    return float(examples)
