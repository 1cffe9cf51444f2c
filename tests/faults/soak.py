"""A long run in which clients are killed at random, most of them in the middle of a transfer."""

import random
from collections import Counter

from tests.faults.rig import FIXED

# The root abandons its transfers at the coordinator and the leaves at `middle`, so those two must live on.
VICTIMS = ["root", "root", "left", "right"]
SURVIVORS = ["middle", "side"]
WARM_UP = 20


def soak(rig, *, rounds, kills, seed, codec):
    """Returns the kills by kind, and each survivor's memory at each kill after the warm-up."""
    rng, kinds = random.Random(seed), Counter()
    # A victim is back two rounds after its death.
    victims = {round: rng.choice(VICTIMS) for round in sorted(rng.sample(range(2, rounds - 1, 2), kills))}
    for round, victim in victims.items():
        rig.hold(victim, round)
    rig.start(**FIXED, linked=set(VICTIMS), rounds=rounds, codec=codec)
    watched = {"coordinator": rig.coordinator} | {name: rig.clients[name] for name in SURVIVORS}
    memory = {name: [] for name in watched}
    for round, victim in victims.items():
        rig.reach(round)
        for name, process in watched.items() if round >= WARM_UP else ():
            memory[name].append(process.memory)
        rig.hold("side", "evaluation")
        kind = rng.choice(["training", "sending", "sending"])
        if kind == "sending":
            rig.send_half(victim, round, rng.randrange(rig.size, 3 * rig.size))
        kinds[kind] += 1
        rig.kill(victim)
        rig.admit(victim)
        rig.release("side", "evaluation")
    rig.finish()
    for round, victim in victims.items():
        assert victim not in rig.contributors[round - 1]
    return kinds, memory
