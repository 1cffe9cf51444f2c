"""A run's first model. If its weights were drawn at random, a coarse copy is as good a draw."""

import math

import numpy as np

from sdflmq_pso.tensors.compact import payload
from sdflmq_pso.tensors.compact.encoder import Compacted, roundable
from sdflmq_pso.tensors.compact.factors import directions
from sdflmq_pso.tensors.compact.levels import Levels
from sdflmq_pso.tensors.compact.payload import Change
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Array, Weights

# A matrix with a shorter side cannot be told from noise.
_SHORTEST_SIDE = 8
# How far the largest squared singular value of noise may be above its usual size.
_SLACK = 1.25
# No value of a uniform or Gaussian draw is this many deviations from 0.
_FARTHEST = 7
# One exact upload of a larger model would cost as much as several whole rounds. It gets about seven bits.
_LARGE, _FINE = 500_000, 16


def compact_first(weights: Weights, effort: float = 1) -> Compacted:
    """As a change to a model of zeros. If any matrix looks trained, every value travels exactly."""
    zeros, changes = Weights.zeros(weights.schema), _rounded(weights, effort)
    result = payload.changed(weights, zeros, changes)
    return Compacted(payload.write(result, zeros, changes), result, zeros)


def seed_effort(schema: Schema, *, shared: bool) -> float | None:
    """How finely a client rounds the first weights that it uploads, if at all. Most hold `shared` ones."""
    if not shared:
        return 1
    return _FINE if schema.size > _LARGE else None


def as_seeded(weights: Weights) -> Weights:
    """What the coordinator would get of these first weights, if most clients held them."""
    effort = seed_effort(weights.schema, shared=True)
    changes = _rounded(weights, effort) if effort else {}
    return payload.changed(weights, Weights.zeros(weights.schema), changes) if changes else weights


def _rounded(weights: Weights, effort: float) -> dict[str, Change]:
    changes = {}
    for spec in roundable(weights.schema):
        matrix = weights.view(spec).reshape(payload.matrix_shape(spec))
        with np.errstate(all="ignore"):
            deviation = math.sqrt(np.mean(np.square(matrix)))
        if spec.buffer or min(matrix.shape) < _SHORTEST_SIDE or not 1e-12 < deviation < 1e12:
            continue
        if not _is_noise((matrix / deviation).astype(np.float32)):
            return {}
        # With a power of two as the step, a model that is rounded twice stays as it was.
        step = 2.0 ** math.floor(math.log2(deviation / 2 / effort))
        changes[spec.name] = Change(None, Levels(step, np.rint(matrix / step).astype(np.int16)))
    return changes


def _is_noise(matrix: Array) -> bool:
    """Training leaves a direction that stands out from the Marchenko-Pastur law, or values that do."""
    usual = (math.sqrt(matrix.shape[0]) + math.sqrt(matrix.shape[1])) ** 2
    largest = directions(matrix, min(32, *matrix.shape))[0][0]
    return bool(largest < _SLACK * usual and np.abs(matrix).max() < _FARTHEST)
