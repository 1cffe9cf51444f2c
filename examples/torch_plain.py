"""Trains a small classifier. torch_federated.py is torch_plain.py as one client of a federation."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--site", type=int, default=1, help="which site's data to make up")
args = parser.parse_args()

# Is a point inside the circle? Each site has points of its own.
torch.manual_seed(args.site)
points = torch.randn(1000, 2)
inside = (points.norm(dim=1) < 1.2).long()
loader = DataLoader(TensorDataset(points[:800], inside[:800]), batch_size=32, shuffle=True)

model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))
optimiser = torch.optim.SGD(model.parameters(), lr=0.2)


def train() -> float:
    total = 0.0
    for x, y in loader:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimiser.step()
        total += loss.item()
    return total / len(loader)


for _ in range(10):
    loss = train()
    print(f"loss {loss:.3f}")

accuracy = (model(points[800:]).argmax(dim=1) == inside[800:]).float().mean()
print(f"accuracy {accuracy:.3f}")
