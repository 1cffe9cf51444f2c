"""Tune a model of your own. Start one of these for each site; site 1 also runs the search."""

import argparse

import torch
from torch import nn

import sdflmq_pso as fl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--site", type=int, default=1, help="which site's data to make up")
parser.add_argument("--sites", type=int, default=1, help="how many sites to wait for")
parser.add_argument("--broker", default="mqtt://127.0.0.1:1883")
args = parser.parse_args()

torch.manual_seed(args.site)
x = 2 * torch.rand(500, 2) - 1
y = torch.sin(3 * x[:, :1]) * x[:, 1:]
train, validation, test = zip(x.split([300, 100, 100]), y.split([300, 100, 100]), strict=True)


def build(config):
    activation = {"relu": nn.ReLU, "tanh": nn.Tanh}[config["activation"]]
    return nn.Sequential(nn.Linear(2, config["width"]), activation(), nn.Linear(config["width"], 1))


def score(model, x, y):
    return {"rmse": fl.RootMean((model(x) - y).square().sum().item(), len(y))}


if args.site == 1:
    space = {"width": "4:64", "lr": "1e-3:0.1:log", "activation": ["relu", "tanh"]}
    search = fl.start_coordinator(
        args.broker, min_clients=args.sites, search="pso-race", space=space, rounds=4, budget=40
    )

with fl.join(
    args.broker,
    name=f"site-{args.site}",
    model=build,
    validate=lambda model: score(model, *validation),
    evaluate=lambda model: score(model, *test),
) as member:
    for step in member.rounds():
        with step:  # An exception in here fails the trial, and the search goes on.
            optimiser = torch.optim.Adam(step.model.parameters(), step.config["lr"])
            for _ in range(40):
                optimiser.zero_grad()
                nn.functional.mse_loss(step.model(train[0]), train[1]).backward()
                optimiser.step()
            step.submit(examples=len(train[0]))

print(f"the winner, now in member.model, has {member.config}")
if args.site == 1:
    print(f"test rmse {search.result().metrics['rmse']:.3f}, against {y.std():.3f} for guessing the mean")
