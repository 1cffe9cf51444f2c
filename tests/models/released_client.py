"""Runs on the released code, with a wrapped model that has a tied tensor. It obeys its standard input."""

import sys

import torch
from torch import nn

import sdflmq_pso as fl


def wrapped():
    model = nn.ModuleDict({"embed": nn.Embedding(6, 4), "head": nn.Linear(4, 6, bias=False)})
    model.head.weight = model.embed.weight
    nn.init.zeros_(model.embed.weight)
    return nn.DataParallel(model)


def train(step, by):
    with torch.no_grad():
        for parameter in step.model.parameters():
            parameter += by
    step.submit(1)


def join(broker, federation):
    with fl.join(broker, federation=federation, name="released", model=wrapped()) as member:
        for step in member.rounds():
            train(step, 1)


if __name__ == "__main__":
    for command, broker, federation, *out in map(str.split, sys.stdin):
        try:
            if command == "coordinate":
                with fl.start_coordinator(broker, federation=federation, min_clients=2, rounds=2, out=out[0]):
                    join(broker, federation)
            else:
                join(broker, federation)
            print("done", flush=True)
        except fl.Error as error:
            print(error, flush=True)
