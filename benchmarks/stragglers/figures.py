"""What a run's curve says, against that of waiting for all. A curve has (time, accuracy, rare) by round."""

import numpy as np

# A rule's curve wavers from round to round, so its end is the mean over this last share of its time.
_END = 0.2


def target(waiting):
    return waiting[-1][1] - 0.01


def sooner(curve, waiting):
    """Waiting's time to its own final accuracy less one point, over this curve's. 0 is never."""
    own, other = (next((t for t, a, _ in one if a >= target(waiting)), np.inf) for one in (curve, waiting))
    return other / own


def ending(curve):
    """The rounds at the end, as an array."""
    return np.array([point for point in curve if point[0] >= (1 - _END) * curve[-1][0]])


def spread(values, digits):
    """The median and the range."""
    low, middle, high = (f"{value:.{digits}f}" for value in np.quantile(values, [0, 0.5, 1]))
    return middle if low == high else f"{middle} ({low} to {high})"


def cells(curves, waits):
    """How much sooner, the accuracy at the end and that on the rare classes, over the seeds."""
    factors = [sooner(*pair) for pair in zip(curves, waits, strict=True)]
    reached = [factor for factor in factors if factor]
    missed = f", never in {len(factors) - len(reached)}" if len(reached) < len(factors) else ""
    ends = np.array([curve[-1] if curve in waits else ending(curve).mean(0) for curve in curves])
    return [spread(reached, 1) + missed if reached else "never", spread(ends[:, 1], 3), spread(ends[:, 2], 2)]


def markdown(rows):
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])
