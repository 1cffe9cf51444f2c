"""A built-in network as a torch module, to train it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.networks import Linear, Network


class TorchNetwork(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self._network = network
        self._layers: dict[str, nn.Module] = {
            name: nn.Linear(*layer) if isinstance(layer, Linear) else nn.LSTM(*layer, batch_first=True)
            for name, layer in network.layers.items()
        }
        if listed := [layer for name, layer in self._layers.items() if name.startswith("layers.")]:
            self.layers = nn.ModuleList(listed)
        for name, layer in self._layers.items():
            if not name.startswith("layers."):
                self.add_module(name, layer)

    def forward(self, values: Tensor) -> Tensor:
        outputs: Tensor = self._network.forward(self, values)
        return outputs

    def linear(self, name: str, values: Tensor) -> Tensor:
        outputs: Tensor = self._layers[name](values)
        return outputs

    def lstm_states(self, name: str, windows: Tensor) -> Tensor:
        states: Tensor = self._layers[name](windows)[0]
        return states

    def constant(self, array: Array) -> Tensor:
        return torch.from_numpy(array)

    def at_least(self, values: Tensor, least: float) -> Tensor:
        return values.clamp(min=least)

    relu, abs, log = staticmethod(torch.relu), staticmethod(torch.abs), staticmethod(torch.log)

    def mean(self, windows: Tensor) -> Tensor:
        return windows.mean(dim=1, keepdim=True)

    def cumsum(self, windows: Tensor) -> Tensor:
        return windows.cumsum(dim=1)

    def side_by_side(self, windows: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(windows), dim=2)
