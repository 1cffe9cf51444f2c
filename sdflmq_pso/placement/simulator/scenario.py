"""A simulated fleet, and what befalls it."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement.simulator.pipelined import Links, Stream, parse_links
from sdflmq_pso.placement.simulator.worlds import Device, Fleet, Levels, Path, World
from sdflmq_pso.placement.strategy import Roots
from sdflmq_pso.placement.tree import Shape

WORLDS: dict[str, World] = {
    "levels": Levels(),
    "path": Path(),
    "edge": Path(training=30, transfer=1),
    "stream": Stream(),
    "links": Links(),
}
PAPER_SHAPES = {10: Shape(2, 2), 81: Shape(3, 5), 406: Shape(4, 5), 853: Shape(5, 4)}
SPEEDS = ("uniform", "lognormal", "tiers")
MAX_CLIENTS = 10_000


@dataclass(frozen=True)
class Scenario:
    """A fleet and what befalls it. The seed fixes both, whichever strategy is run."""

    world: World = WORLDS["path"]
    clients: int = 10
    rounds: int = 50
    shape: Shape | None = None
    """The yardstick's shape. By default the paper's for this many clients, or else one that suits them."""
    speeds: str | None = None
    """One of `SPEEDS`. By default the paper's: tiers for ten clients, and otherwise uniform."""
    noise: float = 0.075
    outliers: float = 0.02
    """The share of rounds that take three times as long."""
    slowdown: bool = False
    """Whether the fastest client becomes the slowest half-way."""
    churn: float = 0.0
    """The chance in each round that a client leaves, and the same that a new one joins."""
    memory: bool = False
    """Whether clients have the paper's memory capacities, 10 to 50."""
    links: str | None = None
    """The clients' Mbit/s: see `parse_links`. By default lognormal around 10, and 1,000 within a site."""
    sites: int = 0
    """How many sites the clients are dealt out to."""

    def __post_init__(self) -> None:
        limits = {
            "clients": (1, MAX_CLIENTS),
            "rounds": (1, 1_000_000),
            "noise": (0, 1),
            "outliers": (0, 1),
            "churn": (0, 1),
            "sites": (0, self.clients),
        }
        for label, (low, high) in limits.items():
            if not low <= getattr(self, label) <= high:
                raise InputError(f"{label} must be from {low} to {high}, got {getattr(self, label)!r}")
        if self.speeds not in (None, *SPEEDS):
            raise InputError(f"unknown speeds {self.speeds!r}; choose from {', '.join(SPEEDS)}")
        if (self.links is not None or self.sites) and not isinstance(self.world, Links):
            raise InputError("links and sites need the world 'links'")
        if self.links is not None:
            parse_links(self.links)

    @property
    def yardstick_shape(self) -> Shape:
        return self.shape or PAPER_SHAPES.get(self.clients) or Shape.suited_to(self.clients)

    def shape_for(self, free: bool, roots: Roots) -> Shape | None:
        """The shape that a strategy is held to. The paper's shapes have one root, and are not for links."""
        if free or (self.shape is None and (roots != 1 or isinstance(self.world, Links))):
            return None
        return self.yardstick_shape

    def fleet(self, seed: int) -> Fleet:
        """The clients at the start. Their names say nothing of their speeds."""
        rng = np.random.default_rng([seed, 1 << 32])
        places = rng.permutation(self.clients) / self.clients
        return {f"client-{i:04}": self.device(rng, place, i) for i, place in enumerate(places.tolist())}

    def device(self, rng: np.random.Generator, place: float, number: int = 0) -> Device:
        """A new client. `place` from 0 to 1 picks its tier and its link, and `number` its site."""
        speeds = {
            "uniform": rng.uniform(5, 15),
            "lognormal": rng.lognormal(math.log(10), 0.6),
            "tiers": 3.0 if place < 0.1 else 1.5 if place < 0.3 else 0.5,
        }
        speed = speeds[self.speeds or ("tiers" if self.clients == 10 else "uniform")]
        data, link, memory = rng.lognormal(0, 0.3), rng.lognormal(0, 0.5), rng.uniform(10, 50)
        device = Device(speed, data, link, memory if self.memory else math.inf)
        device.site = f"site-{number % self.sites + 1}" if self.sites else None
        device.up = device.down = 1000.0 if self.sites else 10 * link
        if self.links:
            groups = parse_links(self.links)
            shares = np.cumsum([count for count, _, _ in groups])
            _, device.up, device.down = groups[int(shares[:-1].searchsorted(place * shares[-1] + 1e-9))]
        return device


def create_scenario(world: str, depth: int | None, width: int | None, **settings: Any) -> Scenario:
    """A scenario from a user's settings. Any that is about links turns the default world into `links`."""
    of_links = {field.name for field in fields(Links)}
    known = of_links | {field.name for field in fields(Scenario)} - {"shape", "world"}
    if unknown := sorted(settings.keys() - known):
        raise InputError(f"{unknown[0]!r} is not a setting of the simulator")
    if world not in WORLDS:
        raise InputError(f"unknown world {world!r}; choose from {', '.join(WORLDS)}")
    chosen, given = WORLDS[world], {key: value for key, value in settings.items() if value is not None}
    if about_links := sorted(given.keys() & {*of_links, "links", "sites"}):
        if world not in ("path", "links"):
            raise InputError(f"{about_links[0]} needs the world 'links', not {world!r}")
        chosen = Links(**{key: given.pop(key) for key in of_links & given.keys()})
    shape = None
    if depth is not None or width is not None:
        shape = Shape(2 if depth is None else depth, 2 if width is None else width)
    return Scenario(chosen, shape=shape, **given)
