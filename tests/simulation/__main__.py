"""Run many seeds of the fault simulation, and count how they end."""

import argparse
import logging
import re
from collections import Counter

from tests.simulation.compact_world import CompactWorld
from tests.simulation.live_world import LiveWorld
from tests.simulation.masked_world import MaskedWorld
from tests.simulation.service_world import ServiceWorld
from tests.simulation.slow_world import SlowWorld
from tests.simulation.world import World, play

WORLDS = {
    world.KIND: world for world in (World, SlowWorld, MaskedWorld, LiveWorld, CompactWorld, ServiceWorld)
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=10_000)
parser.add_argument("--kind", choices=WORLDS, default=World.KIND)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--verbose", action="store_true")
arguments = parser.parse_args()
logging.basicConfig(level=logging.DEBUG if arguments.verbose else logging.ERROR)

endings, faults, commits = Counter(), Counter(), 0
for seed in range(arguments.first, arguments.first + arguments.seeds):
    world = play(seed, WORLDS[arguments.kind])
    endings[re.sub(r"\d+", "N", (world.failure or "finished").split(" (")[0])] += 1
    faults.update(world.struck)
    commits += len(world.ledger.records)
print(f"The promise held in {commits:,} commits under {faults.total():,} faults.")
for ending, count in endings.most_common():
    print(f"{count:7,}  {ending}")
