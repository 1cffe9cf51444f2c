"""Models that are lists or nested dicts, as the users of Flower and of JAX have them."""

import subprocess
import sys
from collections import namedtuple
from importlib.util import find_spec
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdflmq_pso as fl
from sdflmq_pso.tensors import nested
from sdflmq_pso.tensors.models import adapt
from sdflmq_pso.tensors.sharing import Sharing
from tests.api.clients import Plant
from tests.needs import ROOT, need

Layer = namedtuple("Layer", "kernel bias")

# Each form is a function of the value that fills it.
LEAVES = st.sampled_from(
    [lambda v: np.full(2, v), np.float32, lambda v: np.broadcast_to(v, (2, 1)), lambda v: None, lambda v: ()]
)
KINDS = [list, tuple, lambda own: Layer(*own), lambda own: dict(zip(("a", 7), own, strict=True))]
KINDS.append(lambda own: MappingProxyType(KINDS[3](own)))


def containers(children):
    return st.builds(
        lambda kind, a, b: lambda v: kind([a(v), b(v)]), st.sampled_from(KINDS), children, children
    )


def told(node):
    """The kinds of its containers, and its values."""
    if isinstance(node, nested.CONTAINERS):
        return type(node), [told(own) for own in (node.values() if hasattr(node, "values") else node)]
    return node if node is None else (node.tolist(), node.dtype)


@pytest.fixture
def plant(broker, federation, tmp_path):
    return Plant(broker, federation, tmp_path)


@given(containers(st.recursive(LEAVES, containers)).filter(lambda form: not nested.is_empty(form(0.0))))
def test_any_nesting_keeps_its_form_and_gets_the_values(form):
    assert told(fl.load_into(form(0.0), adapt(form(1.0)).read().arrays())) == told(form(1.0))
    adapter = adapt(form(0.0))
    adapter.take(adapt(form(2.0)))
    assert told(adapter.model) == told(form(2.0))


def test_tensors_are_named_by_their_paths_and_a_branch_can_stay_behind():
    model = {
        "params": [Layer(np.ones(1), np.ones(1)), ()],
        "batch_stats": {"norm": {"var": np.ones(1)}},
        "head": {"w": np.ones(1)},
        "labels": ["cat", "dog"],
    }
    specs = adapt(model, Sharing.of(local=["head", "labels"])).schema.specs
    assert {spec.name: spec.buffer for spec in specs} == {
        "batch_stats.norm.var": True,
        "params.0.bias": False,
        "params.0.kernel": False,
    }


def test_a_model_that_cannot_be_named_is_refused():
    looped = {"w": np.ones(1)}
    looped["self"] = looped
    with pytest.raises(fl.InputError, match="holds itself"):
        adapt(looped)
    with pytest.raises(fl.InputError, match=r"two of the model's tensors have the name 'a\.b'"):
        adapt({"a.b": np.ones(1), "a": {"b": np.ones(1)}})


@pytest.mark.parametrize(
    ("trained", "cause"),
    [
        ([np.ones(2)], "'1' is missing"),
        ([np.ones(3), np.ones(1, int)], "'0' has shape"),
        ([np.ones(2), np.ones(1)], "'1' has dtype"),
    ],
)
def test_a_trained_model_of_another_form_is_refused(trained, cause):
    with pytest.raises(fl.InputError, match=f"another form: tensor {cause}"):
        adapt([np.zeros(2), np.zeros(1, int)]).take(adapt(trained))


def test_models_that_share_what_is_written_to_are_found():
    inner, constant = {"w": np.float32(0)}, (np.float32(0),)
    assert adapt({"params": inner}).places() & adapt({"params": inner}).places()
    models = [{"params": constant}, {"params": constant}]
    assert not adapt(models[0]).places() & adapt(models[1]).places()


def test_a_list_is_trained_as_in_flower_and_comes_back_in_order(plant):
    def model():
        return [np.full(1, i, np.float32) for i in range(12)]

    def train(name, step):
        step.model = [array.astype(float) + {"a": 1, "b": 3}[name] for array in step.model]
        step.submit(1)

    def third(weights):
        return {"third": list(weights.values())[2][0]}

    run = plant.run(
        rounds=2, names="ab", model=model, train=train, evaluate=third, score=lambda m: {"own": m[2][0]}
    )
    assert (run.metrics["third"], run.metrics["own"]) == (6, 6)
    expected = told([array + 4 for array in model()])
    assert told(list(run.weights().values())) == told(run.load_into(model())) == expected


def test_jax(broker, federation, tmp_path):
    """In a process of its own, since JAX's threads do not go with the forks of other tests."""
    need(find_spec("jax"), "JAX is not installed")
    subprocess.run(
        [sys.executable, ROOT / "tests/models/with_jax.py", broker, federation, tmp_path], check=True
    )
