import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement import Shape, Tree


@st.composite
def trees(draw):
    size = draw(st.integers(2, 25))
    return Tree({str(i): str(draw(st.integers(0, i - 1))) if i else None for i in range(size)})


@pytest.mark.parametrize(
    ("parent", "cause"),
    [
        ({}, "exactly one root"),
        ({"a": None, "b": None}, "'a', 'b'"),
        ({"a": None, "b": "x"}, "'x', which is not in the tree"),
        ({"a": None, "b": "c", "c": "b"}, "cycle"),
    ],
)
def test_what_is_no_tree_is_refused(parent, cause):
    with pytest.raises(InputError, match=cause):
        Tree(parent)


def test_balanced_is_a_heap():
    tree = Tree.balanced("fedcba", 2)
    assert tree.parent == {"f": None, "e": "f", "d": "f", "c": "e", "b": "e", "a": "d"}
    assert (tree.root, tree.order, tree.aggregators) == ("f", tuple("fedcba"), tuple("fed"))


@pytest.mark.parametrize(
    ("shape", "clients", "levels"),
    [
        (Shape(2, 2), 10, (1, 2)),
        (Shape(2, 2), 5, (1, 2)),
        (Shape(2, 2), 4, (1,)),
        (Shape(3, 5), 81, (1, 5, 25)),
        (Shape(3, 5), 30, (1, 5, 12)),
        (Shape(5, 4), 853, (1, 4, 16, 64, 256)),
        (Shape(10**9, 1), 4, (1, 1, 1)),
    ],
)
def test_a_shape_shrinks_to_its_clients(shape, clients, levels):
    assert shape.levels(clients) == levels


@given(trees(), st.data())
def test_repair_moves_only_orphans_and_respects_refusals(tree, data):
    gone = data.draw(st.sets(st.sampled_from(tree.order), max_size=len(tree.order) - 1))
    refusing = data.draw(st.sets(st.sampled_from(tree.order)))
    repaired = tree.without(gone, refusing)
    assert repaired.parent.keys() == tree.parent.keys() - gone
    if repaired.parent.keys() - refusing:
        assert refusing.isdisjoint([repaired.root, *repaired.aggregators])
    for name, above in tree.parent.items():
        if above is not None and not {name, above} & (gone | refusing):
            assert repaired.parent[name] == above


def test_an_orphaned_slot_goes_to_a_willing_child():
    tree = Tree({"root": None, "mid": "root", "a": "mid", "b": "mid", "c": "mid"})
    assert tree.without(["mid"], ["a"]).parent == {"root": None, "b": "root", "a": "b", "c": "b"}
    assert tree.without(["mid"], "abc").children["root"] == ("a", "b", "c")
    with pytest.raises(InputError, match="no client"):
        tree.without(tree.order)


@given(st.lists(st.integers(-3, 20), min_size=1, max_size=20), st.data())
def test_repair_keeps_the_subtrees_of_a_forest_apart(draws, data):
    parent = {str(i + 2): None if draw < 0 else str(draw % (i + 2)) for i, draw in enumerate(draws)}
    forest = Tree.forest({"0": None, "1": None} | parent)
    home = {name: root for root in forest.roots for name in forest.under([root]).order}
    gone = data.draw(st.sets(st.sampled_from(forest.order), max_size=len(forest.order) - 1))
    refusing = data.draw(st.sets(st.sampled_from(forest.order)))
    repaired = forest.without(gone, refusing)
    assert repaired.parent.keys() == home.keys() - gone
    assert all(home[name] == home[above] for name, above in repaired.parent.items() if above)
    assert refusing.isdisjoint(repaired.aggregators)
    for root in {home[name] for name in repaired.parent.keys() - refusing}:
        assert [home[top] for top in repaired.roots].count(root) == 1
