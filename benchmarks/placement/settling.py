"""How soon `pso` settles under the real protocol, on the tests' virtual clock, where only links take time.

python -m benchmarks.placement.settling [--seeds N ...] [FLEET ...]
"""

import argparse

from tests.simulation.fleet import Fleet

MEGABYTE = {"size": 250_000}


def links(*rates, round_trip=0.03):
    """A rate is in Mbit/s, or a pair of them for up and down."""
    pairs = (rate if isinstance(rate, tuple) else (rate, rate) for rate in rates)
    return {
        f"c{i:02}": {"up": up * 125_000, "down": down * 125_000, "latency": round_trip / 2}
        for i, (up, down) in enumerate(pairs)
    }


def sites(count, each):
    local, hubs = links(*[1000] * count * each, round_trip=0.001), links(*[10] * count)
    return {
        "links": local,
        "sites": hubs,
        "at": {name: list(hubs)[i % count] for i, name in enumerate(local)},
    }


# The fleet, and the seconds that one model takes on its slowest uplink.
FLEETS = {
    "equal-auto": ({"links": links(*[8] * 10), "placement": {"roots": "auto"}}, 1),
    "equal": ({"links": links(*[8] * 10)}, 1),
    "unequal": ({"links": links(4, 4, 40, 4, 4, 40, 4, 40, 4, 4)}, 2),
    "asymmetric": ({"links": links(*[(2, 20)] * 10)}, 4),
    "slow": ({"links": links(0.256, 40, 40, 40)}, 31.25),
    "sites": (sites(3, 6), 0.8),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fleets", nargs="*", default=list(FLEETS), help=", ".join(FLEETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()
    print("Each round's delay over the links' bound, and its number of aggregators")
    for name in arguments.fleets:
        fleet, bound = FLEETS[name]
        for seed in arguments.seeds:
            journal = Fleet(**fleet, seed=seed, rounds=arguments.rounds, ledger=MEGABYTE).run().journal
            rounds = (f"{one.delay / bound:.2f}/{len(set(one.parent.values()) - {None})}" for one in journal)
            print(f"{name}, seed {seed}:", *rounds, flush=True)


if __name__ == "__main__":
    main()
