from typing import Annotated

from typer import Option

from sdflmq_pso.errors import InputError


def simulate(
    placement: Annotated[
        list[str] | None,
        Option(help="A strategy to compare. May be repeated. [default: pso, flag-swap and random]"),
    ] = None,
    world: Annotated[str, Option(help="How a round takes time: levels, path, edge or stream.")] = "path",
    clients: Annotated[int, Option(help="The paper's fleets have 10, 81, 406 and 853.")] = 10,
    rounds: int = 50,
    depth: Annotated[int | None, Option(help="Levels of aggregators. [default: the paper's]")] = None,
    width: Annotated[int | None, Option(help="Child aggregators of each. [default: the paper's]")] = None,
    free_shape: Annotated[bool, Option("--free-shape", help="Let the strategy choose the shape.")] = False,
    speeds: Annotated[
        str | None, Option(help="uniform, lognormal or tiers. [default: tiers for 10 clients, else uniform]")
    ] = None,
    noise: Annotated[float, Option(help="The deviation of a time's logarithm.")] = 0.075,
    outliers: Annotated[float, Option(help="The share of rounds that take three times as long.")] = 0.02,
    slowdown: Annotated[
        bool, Option("--slowdown", help="The fastest client becomes the slowest half-way.")
    ] = False,
    churn: Annotated[float, Option(help="The chance, each round, of a leave and of a join.")] = 0.0,
    memory: Annotated[bool, Option("--memory", help="An aggregator past its memory is slower.")] = False,
    seed: Annotated[int, Option(help="The first seed.")] = 0,
    seeds: Annotated[int, Option(help="How many fleets to average over.")] = 1,
    as_json: Annotated[bool, Option("--json", help="Print a JSON line for each round, not a table.")] = False,
) -> None:
    """Compare placement strategies on a simulated fleet, without a broker or a model.

    Regret is a run's total delay over that of giving the slots to the fastest clients, with full knowledge.
    """
    import json

    import numpy as np

    from sdflmq_pso.placement import Shape, create_strategy, simulator
    from sdflmq_pso.placement.worlds import WORLDS

    if world.lower() not in WORLDS:
        raise InputError(f"unknown world {world!r}; choose from {', '.join(WORLDS)}")
    if not 1 <= seeds <= 1000:
        raise InputError(f"--seeds must be from 1 to 1000, got {seeds}")
    shape = None
    if depth is not None or width is not None:
        shape = Shape(2 if depth is None else depth, 2 if width is None else width)
    scenario = simulator.Scenario(
        WORLDS[world.lower()],
        clients,
        rounds,
        shape,
        speeds and speeds.lower(),
        noise,
        outliers,
        slowdown,
        churn,
        memory,
    )
    shape = None if free_shape else scenario.yardstick_shape
    names = placement or ["pso", "flag-swap", "random"]
    for name in names:
        create_strategy(name, shape, rounds, seed)  # A bad name must not wait for the others' runs.

    if not as_json:
        print(f"{'placement':<14}{'total delay':>12}{'regret':>9}{'last tenth':>12}{'work a round':>15}")
    for name in names:
        runs = []
        for each in range(seed, seed + seeds):
            played = []
            for number, one in enumerate(
                simulator.simulate(create_strategy(name, shape, rounds, each), scenario, each), 1
            ):
                played.append((one.delay, one.yardstick, one.work))
                if as_json:
                    row = {"placement": name, "seed": each, "round": number, "delay": one.delay}
                    print(json.dumps(row | {"yardstick": one.yardstick, "parent": one.tree.parent}))
            runs.append(played)
        delay, yardstick, work = np.array(runs).T
        regret, late = (
            (delay[first:].sum(axis=0) / yardstick[first:].sum(axis=0)).mean()
            for first in (0, rounds * 9 // 10)
        )
        if not as_json:
            total = delay.sum() / seeds
            print(
                f"{name:<14}{total:>12.1f}{regret:>9.2f}{late:>12.2f}{1000 * work.mean():>12.1f} ms",
                flush=True,
            )
