"""A script that trains immutable trees as a user of JAX would."""

import sys
from functools import partial

import jax
import jax.numpy as jnp

import sdflmq_pso as fl

broker, federation, out = sys.argv[1:]


def first():
    return ({"w": jnp.zeros(2), "half": jnp.zeros(2, jnp.bfloat16)}, (), [(jnp.zeros(()), jnp.zeros(1))])


def holds(tree, value):
    alike = jax.tree.map(
        lambda own, model: isinstance(own, jax.Array) and own.dtype == model.dtype, tree, first()
    )
    return jax.tree.all(alike) and all((leaf == value).all() for leaf in jax.tree.leaves(tree))


@partial(jax.jit, donate_argnums=0)
def train(tree):
    return jax.tree.map(lambda leaf: leaf + 1, tree)


with fl.start_coordinator(broker, federation=federation, min_clients=1, rounds=3, out=out) as coordinator:
    with fl.join(
        broker, federation=federation, name="a", model=first(), evaluate=lambda m: {"w": m[0]["w"][0]}
    ) as member:
        for step in member.rounds():
            assert holds(step.model, step.round - 1)
            step.model = train(step.model)
            step.submit(1)
    run = coordinator.result()

assert holds(member.model, 3)
assert holds(run.load_into(first()), 3)
assert run.metrics["w"] == 3

# Here each global model is a new tuple.
with fl.start_coordinator(
    broker, federation=f"{federation}-2", min_clients=1, rounds=2, out=f"{out}/2"
) as coordinator:
    with fl.join(broker, federation=f"{federation}-2", name="a", model=(jnp.zeros(1),)) as member:
        for step in member.rounds():
            step.model = train(step.model)
            step.submit(1)
    coordinator.result()
assert member.model == (2,)
