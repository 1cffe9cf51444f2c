"""What the coordinator tells its user about the model."""

import logging

import numpy as np

from sdflmq_pso.tensors.codecs import Choice, Codec, chosen
from sdflmq_pso.tensors.compact.encoder import effort_for, usual_bytes
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Weights

log = logging.getLogger(__name__)

LARGE_JSON_BYTES = 5_000_000
# The usual bytes of a value on the wire, where they are not those in memory.
_JSON_BYTES = {"float32": 12, "float64": 20, "uint32": 11}
_LOSSY_BYTES = {"fp16": 2, "int8": 1}


class Advice:
    """Says each thing once, and not in every round or trial."""

    def __init__(self, choice: Choice, masked: bool = False, own_training: bool = True) -> None:
        self._choice, self._masked, self._own_training = choice, masked, own_training
        self._described = self._hinted = self._unchanged = False

    def describe(self, schema: Schema, clients: int, update_codec: Codec) -> None:
        codec = chosen(self._choice, schema)
        wire = wire_bytes(schema, codec)
        if not self._described:
            update = Schema([Spec("masked", (schema.size,), "uint32")]) if self._masked else schema
            up, down = wire_bytes(update, update_codec), wire
            if codec == "compact":
                down = usual_bytes(schema, effort_for(clients))
            ways = f"{_size(up)} each way"
            if self._masked or up != down:
                ways = f"{_size(up)} up and {_size(down)} down"
            log.info(
                "the model has %s values, %s; as %s, a round moves about %s a client, %s in all",
                *(f"{schema.size:,}", _size(wire_bytes(schema, "binary")), codec),
                *(ways, _size((up + down) * clients)),
            )
        if codec == "json" and wire > LARGE_JSON_BYTES and not self._hinted:
            log.warning(
                "this model is about %s as json; --codec binary sends the same values in %s, and sooner",
                *(_size(wire), _size(wire_bytes(schema, "binary"))),
            )
            self._hinted = True
        self._described = True

    def compare(self, round: int, before: Weights, after: Weights, examples: int) -> None:
        if not self._own_training and (examples or self._masked):
            return  # a task that has examples and stands still has converged
        # Running statistics move with every forward pass, even if nothing is learnt.
        specs = [spec for spec in before.schema.specs if not spec.buffer] or before.schema.specs
        unchanged = all(_same(spec, before, after) for spec in specs)
        if unchanged and not self._unchanged:
            cause = (
                "check that clients train step.model itself, with a learning rate above 0"
                if examples or self._masked
                else "every client submitted 0 examples"
            )
            log.warning("round %d left the model unchanged: %s", round, cause)
        self._unchanged = unchanged


def wire_bytes(schema: Schema, codec: Codec) -> int:
    """An estimate, since the length of a number in JSON depends on its value."""
    if codec == "compact":
        return usual_bytes(schema)

    def each(pool: str) -> int:
        if codec == "json":
            return _JSON_BYTES.get(pool, 4)
        own = np.dtype(pool)
        return _LOSSY_BYTES.get(codec, own.itemsize) if own.kind == "f" else own.itemsize

    total = sum(each(pool) * size for pool, size in schema.pools.items())
    return total * 4 // 3 if codec == "base64" else total


def _same(spec: Spec, before: Weights, after: Weights) -> bool:
    """Up to the rounding of a mean of equal values. The first few settle it in any ordinary round."""
    old, new = before.view(spec).ravel(), after.view(spec).ravel()
    rounding = 2 * float(np.finfo(old.dtype).eps) if old.dtype.kind == "f" else 0.0
    return all(np.allclose(new[:n], old[:n], rounding, 0, equal_nan=True) for n in (1024, None))


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"
