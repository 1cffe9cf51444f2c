"""How many bits each tensor gets, and what is sent in them."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from sdflmq_pso.tensors.compact import payload
from sdflmq_pso.tensors.compact.factors import factorise
from sdflmq_pso.tensors.compact.levels import Goal, plan_rounding
from sdflmq_pso.tensors.compact.payload import Change
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Array, Weights

# At an effort of 1, a change to N values gets _BITS * N ** _GROWTH bits: a small model has less to spare.
# Its tensors share the bits by the same power of their sizes.
_BITS, _GROWTH = 32.0, 0.6
# However large the model, a value gets this many in the mean.
_FEWEST_BITS = 0.165
# Rounding would save next to nothing in a model or a tensor of so few values.
_EXACT_MODEL, _EXACT_TENSOR = 1000, 16
# Outside this range, steps would not be ordinary float32 numbers.
_SMALLEST, _LARGEST = 1e-18, 1e30
# Whatever it costs, a message leaves out at most this share of the energy of a tensor's change.
_LEFT_OUT = 0.7
# No bits are spent on an error whose energy is below this share of the change's.
_CLOSE_ENOUGH = 2e-3
# An update at its bound cannot make up for what earlier ones left out, so it has to leave out little.
_EFFORT_AT_BOUND = 8


@dataclass(frozen=True)
class Compacted:
    """A `payload`, the `weights` that a receiver makes of it, and the `remainder` that those lack."""

    payload: bytes
    weights: Weights
    remainder: Weights


def effort_for(contributors: int) -> float:
    """A sum has more directions than one update, and its error is not averaged with others."""
    return float(min(contributors, 30) ** 0.35)


def roundable(schema: Schema) -> list[Spec]:
    """All other tensors travel exactly. Running statistics are among those, since each value is a scale."""
    specs = [
        spec
        for spec in schema.specs
        if "float" in spec.dtype and spec.size > _EXACT_TENSOR and not _is_statistic(spec)
    ]
    return specs if sum(spec.size for spec in specs) > _EXACT_MODEL else []


def bit_shares(specs: Collection[Spec]) -> dict[Spec, float]:
    total = sum(spec.size**_GROWTH for spec in specs)
    return {spec: spec.size**_GROWTH / total for spec in specs}


def _is_statistic(spec: Spec) -> bool:
    return spec.buffer and not spec.frozen and (spec.size < _EXACT_MODEL or spec.size == max(spec.shape))


def compact(
    weights: Weights,
    base: Weights,
    effort: float,
    remainder: Weights | None = None,
    share: float = 1.0,
    longest: float | None = None,
) -> Compacted:
    """The change from `base` to `weights`, plus `share` times the `remainder` of the message before.

    With `longest`, the change that a receiver sees in the parameters has at most that L2 norm.
    """
    schema, wanted = base.schema, weights.copy()
    floors = {spec: _floor(weights.view(spec), base.view(spec)) for spec in roundable(schema)}
    if remainder:
        with np.errstate(all="ignore"):
            for spec, floor in floors.items():
                # What is owed below the floor could never be delivered, and would hold the value down there.
                due = wanted.view(spec)
                np.maximum(due + share * remainder.view(spec), floor, out=due)
    changes = _changes(wanted, base, floors, effort)
    result = payload.changed(wanted, base, changes)
    if longest and _gain(result, base, changes, longest) < 1:
        changes = _changes(wanted, base, floors, effort * _EFFORT_AT_BOUND)
        gain = min(1, _gain(payload.changed(wanted, base, changes), base, changes, longest))
        changes = {name: change.times(gain) for name, change in changes.items()}
        result = payload.changed(wanted, base, changes)
    left = Weights.zeros(schema)
    for span in map(schema.spans.__getitem__, changes):
        np.subtract(wanted[span], result[span], out=left[span])
    return Compacted(payload.write(result, base, changes), result, left)


def usual_bytes(schema: Schema, effort: float = 1) -> int:
    """About the size of a payload."""
    rounded = roundable(schema)
    exact = Schema(others) if (others := set(schema.specs).difference(rounded)) else None
    return int(_bits(rounded, effort) / 8) + (payload.raw_bytes(exact) if exact else 0)


def _bits(specs: Collection[Spec], effort: float) -> float:
    size = sum(spec.size for spec in specs)
    return float(max(effort * _BITS * size**_GROWTH, _FEWEST_BITS * size))


def _changes(wanted: Weights, base: Weights, floors: dict[Spec, float], effort: float) -> dict[str, Change]:
    """Those that take `base` towards `wanted`, for the tensors that have `floors`."""
    peaks, changes = {}, {}
    with np.errstate(all="ignore"):
        for spec in floors:
            change = wanted.view(spec) - base.view(spec)
            if _SMALLEST < (peak := float(max(change.max(), -change.min()))) < _LARGEST:
                peaks[spec] = peak
    bits = _bits(peaks, effort)
    for spec, share in bit_shares(peaks).items():
        # In units of the peak, no square leaves the range of float32.
        change = ((wanted.view(spec) - base.view(spec)) / peaks[spec]).astype(np.float32, copy=False)
        energy = float(np.vdot(change, change))
        least = energy * _CLOSE_ENOUGH / effort
        goal = Goal(bits * share, max(energy * _LEFT_OUT**effort, least), least)
        rounded = _round(change.reshape(payload.matrix_shape(spec)), goal).times(peaks[spec])
        changes[spec.name] = replace(rounded, floor=floors[spec])
    return changes


def _round(matrix: Array, goal: Goal) -> Change:
    """Factors and single values for what those leave, unless single values alone do better."""
    alone = plan_rounding(matrix, goal)
    if found := factorise(matrix, goal):
        factors, bits = found
        rest = matrix - factors.estimate()
        added = plan_rounding(rest, replace(goal, bits=goal.bits - bits))
        if _rank(bits + added.bits, added.error, goal) < _rank(alone.bits, alone.error, goal):
            return Change(factors, added.apply(rest))
    return Change(None, alone.apply(matrix))


def _rank(bits: float, error: float, goal: Goal) -> tuple[float, ...]:
    return max(bits, goal.bits), max(error, goal.least), bits


def _floor(values: Array, base: Array) -> float:
    """Rounding must not make a variance or a probability negative."""
    floor = float(np.minimum(values.min(), base.min())) / 2
    return min(floor, _LARGEST) * (floor > _SMALLEST) if floor >= 0 else -math.inf


def _gain(result: Weights, base: Weights, changes: dict[str, Change], longest: float) -> float:
    """The factor on the rounded changes that brings the whole change to a length of `longest`."""
    energies = {True: 0.0, False: 0.0}
    with np.errstate(invalid="ignore"):
        for name, span in base.schema.spans.items():
            for part in base.schema.parameters_in(span):
                energies[name in changes] += np.nansum(np.square(result[part] - base[part], dtype=float))
    return math.sqrt(max(0, longest**2 - energies[False]) / energies[True]) if energies[True] else 1
