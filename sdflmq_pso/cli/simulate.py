from typing import Annotated, Any

from typer import Option

from sdflmq_pso.errors import InputError


def simulate(
    placement: Annotated[
        list[str] | None,
        Option(help="A strategy to compare. May be repeated. [default: pso, flag-swap and random]"),
    ] = None,
    world: Annotated[
        str, Option(help="How a round takes time: levels, path, edge, stream or links.")
    ] = "path",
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
    roots: Annotated[
        str, Option(help="How many clients may send straight to the coordinator, or auto.")
    ] = "1",
    links: Annotated[
        str | None, Option(help="The clients' Mbit/s: 8, or 7x4,3x40, or 2/20 for up and down.")
    ] = None,
    sites: Annotated[int | None, Option(help="Deal the clients out to so many sites.")] = None,
    site_link: Annotated[float | None, Option(help="Each site's Mbit/s. [default: 10]")] = None,
    coordinator_link: Annotated[float | None, Option(help="Its Mbit/s. [default: no limit]")] = None,
    model_mb: Annotated[float | None, Option(help="The model's size on links. [default: 1]")] = None,
    training: Annotated[float | None, Option(help="A usual client's seconds, on links. [default: 0]")] = None,
    round_trip: Annotated[float | None, Option(help="A link's, in seconds. [default: 0.03]")] = None,
    seed: Annotated[int, Option(help="The first seed.")] = 0,
    seeds: Annotated[int, Option(help="How many fleets to average over.")] = 1,
    as_json: Annotated[bool, Option("--json", help="Print a JSON line for each round, not a table.")] = False,
) -> None:
    """Compare placement strategies on a simulated fleet, without a broker or a model.

    Regret is a run's total delay over that of giving the slots to the fastest clients, with full knowledge.
    With links or sites it is over the links' bound.
    """
    import json

    import numpy as np

    from sdflmq_pso.placement import create_strategy, simulator

    if not 1 <= seeds <= 1000:
        raise InputError(f"--seeds must be from 1 to 1000, got {seeds}")
    scenario = simulator.create_scenario(
        world.lower(),
        depth,
        width,
        clients=clients,
        rounds=rounds,
        speeds=speeds and speeds.lower(),
        noise=noise,
        outliers=outliers,
        slowdown=slowdown,
        churn=churn,
        memory=memory,
        links=links,
        sites=sites,
        site_link=site_link,
        coordinator_link=coordinator_link,
        model_mb=model_mb,
        training=training,
        round_trip=round_trip,
    )
    most: Any = int(roots) if roots.strip().isdecimal() else roots.strip().lower()
    shape = scenario.shape_for(free_shape, most)
    names = placement or ["pso", "flag-swap", "random"]
    for name in names:
        create_strategy(name, shape, rounds, seed, roots=most)  # A bad name must not wait for others' runs.

    column = max(13, *map(len, names)) + 1
    if not as_json:
        print(
            f"{'placement':<{column}}{'total delay':>12}{'regret':>9}{'last tenth':>12}{'work a round':>15}"
        )
    for name in names:
        runs = []
        for each in range(seed, seed + seeds):
            played = []
            for number, one in enumerate(
                simulator.simulate(create_strategy(name, shape, rounds, each, roots=most), scenario, each), 1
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
                f"{name:<{column}}{total:>12.1f}{regret:>9.2f}{late:>12.2f}{1000 * work.mean():>12.1f} ms",
                flush=True,
            )
