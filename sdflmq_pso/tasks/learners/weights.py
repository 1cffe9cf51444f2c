"""First weights, drawn in NumPy so that torch and NumPy clients start alike on every device."""

from collections.abc import Mapping

import numpy as np

from sdflmq_pso.tasks.learners.examples import Array, generator


def draw(tensors: Mapping[str, Array], seed: int) -> None:
    """Fill float32 `tensors` in place: He's uniform rule before a ReLU, and Glorot's scale elsewhere.

    Biases, and a `direct` path from inputs to outputs, start at zero.
    """
    last = [name for name in tensors if "weight" in name and not name.startswith("direct.")][-1]
    for name, tensor in tensors.items():
        if tensor.ndim == 1 or name.startswith("direct."):
            tensor[:] = 0
            if name.startswith("lstm.bias_ih"):
                # An open forget gate, the second of four, lets gradients reach the oldest lag at once.
                tensor.reshape(4, -1)[1] = 1
            continue
        rows, columns = tensor.shape
        if name.startswith("lstm."):
            rows //= 4
        fan = columns if name.startswith("layers.") and name != last else rows + columns
        generator(name, seed).random(out=tensor, dtype=np.float32)
        tensor -= 0.5
        tensor *= 2 * (6 / fan) ** 0.5
