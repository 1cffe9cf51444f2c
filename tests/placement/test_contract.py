"""What every strategy must do, a user's own included."""

import json
import math
import zlib
from random import Random

import orjson
import pytest

from examples.own_strategy import QuickTrainers
from sdflmq_pso.errors import InputError
from sdflmq_pso.placement import Shape, Strategy, Tree, create_strategy, strategy_names
from sdflmq_pso.placement.simulator import WORLDS
from sdflmq_pso.placement.simulator.worlds import Device

each_strategy = pytest.mark.parametrize("kind", [*strategy_names(), QuickTrainers])


def make(kind, shape=None, seed=0, roots=1):
    options = (
        {"tree": {"c1": "c0", "c2": "c0", "c3": "c1", "c4": "c2", "absent": "c2"}} if kind == "fixed" else {}
    )
    return create_strategy(kind, shape, rounds=20, seed=seed, roots=roots, **options)


def clients(count, first=0):
    return [f"c{i}" for i in range(first, first + count)]


def play(strategy, names, world="stream", sites=None, trainers_only=(), **more):
    speeds = {name: 1 + zlib.crc32(name.encode()) % 9 for name in names}
    fleet = {name: Device(speed, up=speed, down=2 * speed) for name, speed in speeds.items()}
    downloads = WORLDS[world].downloads(fleet)
    tree = strategy.ask(names, trainers_only, sites=sites, downloads=downloads)
    seen = WORLDS[world].play(tree, fleet, [1.0] * len(names))
    strategy.tell(tree, seen.delay, seen.notices, arrivals=seen.arrivals, downloads=downloads, **more)
    return tree


@each_strategy
@pytest.mark.parametrize("shape", [None, Shape(3, 4)])
def test_trees_hold_every_client_of_a_changing_fleet(kind, shape):
    strategy = make(kind, shape)
    for count in (1, 1, 2, 3, 4, 7, 1000, 1000, 36, 37, 2, 1):
        tree = play(strategy, clients(count))
        assert sorted(tree.order) == sorted(clients(count))
        if shape and kind != "fixed" and count > 1:
            assert len(tree.aggregators) == sum(shape.levels(count))


@pytest.mark.parametrize("kind", [name for name in strategy_names() if name != "fixed"])
def test_a_given_shape_is_kept_exactly(kind):
    strategy = make(kind, Shape(3, 3))
    for _ in range(6):
        tree = play(strategy, clients(40), "edge")
        level = [tree.root]
        for _ in range(2):
            assert {len(tree.children[name]) for name in level} == {3}
            level = [kid for name in level for kid in tree.children[name]]
        assert tree.aggregators[-9:] == tuple(level)


@each_strategy
@pytest.mark.parametrize(
    ("world", "count"), [("stream", 30), ("path", 12), ("links", 12), ("levels", 12), ("levels", 118)]
)
def test_a_seed_gives_the_same_trees_also_across_restores(kind, world, count):
    steady, restored = make(kind, seed=3), make(kind, seed=3)
    for number in range(10):
        saved = orjson.dumps(json.loads(json.dumps(restored.state(), allow_nan=False)))
        restored = make(kind, seed=99)
        restored.restore(orjson.loads(saved))
        names = clients(count + number // 3, first=number // 4)
        more = {"job": number // 8, "failed": names[:1] if number == 4 else ()}
        assert play(restored, names[::-1], world, **more) == play(steady, names, world, **more)
    assert restored.state() == steady.state()
    assert restored.beliefs() == steady.beliefs()


@each_strategy
@pytest.mark.parametrize("shape", [None, Shape(2, 2)])
def test_trainers_only_get_no_slot(kind, shape):
    strategy, names = make(kind, shape), clients(10)
    for _ in range(3):
        refusing = play(strategy, names).aggregators
        assert set(refusing).isdisjoint(strategy.ask(names, refusing).aggregators)
    assert strategy.ask(names, names[:-1]).aggregators == (names[-1],)
    assert len(strategy.ask(names, names).order) == 10


@each_strategy
def test_a_client_that_keeps_failing_in_a_slot_gets_no_more(kind):
    strategy, names, failures = make(kind, Shape(2, 2)), clients(6), 0
    for _ in range(3):
        broken = play(strategy, names).root
    for _ in range(20):
        tree = strategy.ask(names)
        if broken in tree.aggregators:
            failures += 1
            strategy.tell(tree.without([broken]), 60.0, {}, failed=[broken])
        else:
            play(strategy, names)
    assert failures <= 2


@each_strategy
@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.filterwarnings("error")
def test_odd_readings_leave_it_working(kind, pipelined):
    strategy, names = make(kind), clients(9)
    readings = [(math.inf, {})] * 6 + [
        (0.0, dict.fromkeys(names, 0.0)),
        (1.0, dict.fromkeys(names, 0.0)),
        (1.0, dict.fromkeys(names, 5.0)),
        (1.0, {"c1": math.nan, "c2": -1, "c3": 0.5, "stranger": 0.1}),
        (1e-6, dict.fromkeys(names, 1e-7)),
        (1e6, {name: 1e5 * i for i, name in enumerate(names)}),
        (1.0, {}),
    ]
    for delay, notices in readings:
        times = notices if pipelined else {}
        strategy.tell(strategy.ask(names, downloads=times), delay, notices, arrivals=times, downloads=times)
    strategy.tell(Tree.balanced(["x", "y", "c1"], 1), 3.0, {"x": 2.0, "y": 1.0})
    assert len(play(strategy, names).order) == 9
    json.dumps([strategy.state(), strategy.beliefs()], allow_nan=False)


@each_strategy
def test_a_state_that_does_not_fit_is_refused(kind):
    with pytest.raises(InputError, match="saved by Other"):
        make(kind).restore(make(kind).state() | {"strategy": "Other"})
    with pytest.raises(InputError, match="'strategy' is missing"):
        make(kind).restore({})


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("swarm", {}, "choose from pso, pso-total, flag-swap, random, round-robin, fixed"),
        ("flag-swap", {"particle": 3}, "its options are: particles, inertia"),
        ("flag-swap", {"particles": 0}, "particles must be"),
        ("fixed", {}, "'tree'"),
        ("fixed", {"tree": {"a": "b", "c": "d"}}, "exactly one root"),
        ("fixed", {"tree": {"a": ["b"]}}, "each child's name"),
        ("pso", {"seed": -1}, "seed must be"),
        ("pso", {"roots": 0}, "roots must be"),
        ("pso", {"roots": "many"}, "roots must be"),
        ("random", {"particles": 3}, "its options are: none"),
        ("fixed", {"tree": {"a": "b", "c": "d", "e": "f"}, "roots": 2}, "at most 2 roots"),
        ("no_such_module:Lost", {}, "no_such_module"),
        ("json:loads", {}, "not a subclass of Strategy"),
    ],
)
def test_bad_names_and_options_are_explained(name, options, cause):
    with pytest.raises(InputError, match=cause):
        create_strategy(name, **options)


def test_a_class_can_be_named_by_its_module():
    assert isinstance(create_strategy("examples.own_strategy:QuickTrainers"), QuickTrainers)


@each_strategy
@pytest.mark.parametrize(
    ("world", "shape"), [("links", None), ("links", Shape(2, 2)), ("stream", None), ("levels", None)]
)
@pytest.mark.parametrize("roots", [3, "auto"])
def test_no_more_roots_than_allowed(kind, world, shape, roots):
    strategy = make(kind, shape, roots=roots)
    for count in (12, 12, 1, 2, 3, 4, 5, 7, 40):
        tree = play(strategy, clients(count), world)
        assert sorted(tree.order) == sorted(clients(count))
        assert len(tree.roots) <= (count if roots == "auto" else roots)


@each_strategy
@pytest.mark.parametrize("world", ["links", "stream", "levels"])
@pytest.mark.parametrize("roots", [2, 3, "auto"])
def test_several_roots_go_with_any_number_of_willing_clients(kind, world, roots):
    strategy, random = make(kind, roots=roots), Random(0)
    for count in [1, *(random.randint(1, 8) for _ in range(25))]:
        refusing = random.sample(clients(count), random.randint(0, count))
        tree = play(strategy, clients(count), world, trainers_only=refusing)
        assert sorted(tree.order) == clients(count)
        assert set(refusing).isdisjoint(tree.aggregators)


@each_strategy
def test_each_site_has_one_subtree_also_across_restores_and_absences(kind):
    sites = {name: "abc"[i % 3] for i, name in enumerate(clients(13))}
    steady, restored = make(kind, seed=3, roots=2), make(kind, seed=3, roots=2)
    for number in range(6):
        saved = json.dumps(restored.state(), allow_nan=False, sort_keys=True)
        restored = make(kind, seed=99, roots=2)
        restored.restore(json.loads(saved))
        names = [name for name in clients(18) if sites.get(name) != "b" or number not in (2, 3)]
        tree = play(steady, names, "links", sites)
        assert play(restored, names, "links", sites) == tree
        assert all(sites.get(name) == sites.get(above) for name, above in tree.parent.items() if above)
        tops = [sites.get(root) for root in tree.roots]
        assert sorted(filter(None, tops)) == sorted({sites[name] for name in names if name in sites})
        assert tops.count(None) in (1, 2)
    assert restored.all_beliefs() == steady.all_beliefs()


@each_strategy
def test_a_site_with_nobody_willing_sends_directly(kind):
    tree = make(kind).ask(
        clients(6), clients(3), sites={name: "ab"[i // 3] for i, name in enumerate(clients(6))}
    )
    assert len(tree.roots) == 4
    assert set(clients(3)) < set(tree.roots)
    assert set(clients(3)).isdisjoint(tree.aggregators)


def test_each_site_learns_from_its_own_clients_and_its_own_delay():
    told = []

    class Listener(QuickTrainers):
        def __init__(self, mark):
            super().__init__()
            self.mark = mark

        def learn(self, outcome):
            told.append((self.mark, sorted(outcome.tree.order), outcome.delay, set(outcome.late)))

    strategy, sites = create_strategy(Listener, mark=7), {"a": "x", "b": "x", "c": "y", "d": "y"}
    arrivals = {"a": 1.0, "b": 1.0, "c": 3.0, "d": 3.0}
    strategy.tell(strategy.ask("abcd", sites=sites, downloads={}), 3.0, arrivals=arrivals, late=())
    strategy.tell(strategy.ask("abcd", sites=sites).without("d"), 3.0, arrivals=arrivals, late=["d"])
    assert told == [
        (7, ["a", "b"], 1.0, set()),
        (7, ["c", "d"], 3.0, set()),
        (7, ["a", "b"], math.inf, set()),
        (7, ["c"], 3.0, {"d"}),
    ]


def test_a_strategy_that_drops_a_client_is_named():
    class Forgetful(Strategy):
        def propose(self, context):
            return Tree.balanced(context.names[1:], 2)

    with pytest.raises(InputError, match=r"Forgetful\.propose"):
        create_strategy(Forgetful).ask(clients(3))


def test_an_entry_point_adds_a_strategy(tmp_path, monkeypatch):
    package = tmp_path / "mine-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[sdflmq_pso.placement]\nquick = examples.own_strategy:QuickTrainers\nlost = no_such_module:Lost\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "quick" in strategy_names()
    assert isinstance(create_strategy("quick"), QuickTrainers)
    with pytest.raises(InputError, match="no_such_module"):
        create_strategy("lost")
