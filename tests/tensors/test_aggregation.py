"""Any tree, weights and order of arrival give flat FedAvg."""

from collections import deque

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.aggregation.mean import RunningMean
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.error_feedback import ErrorFeedback
from sdflmq_pso.client.tree_node import TreeNode
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import Role, UpdateReady
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer.collector import Collector, Expected
from sdflmq_pso.protocol.transfer.window import Window
from sdflmq_pso.protocol.transfer_messages import Credit, contributors_hash
from sdflmq_pso.tensors.weights import FiniteCheck, Weights

ID = MessageId(session="c", job=1, round=1, attempt=1, sequence=1)
TOPICS = Topics("f")


def tree_sum(root, children, updates, codec, random):
    """All nodes run at once, and any message may overtake any other."""

    def below(name):
        return [name, *(client for child in children[name] for client in below(child))]

    model = next(update.weights for update in updates.values() if update.weights)
    expected = Expected(model.schema, codec, 1000, FiniteCheck(model))
    parents = {child: name for name in children for child in children[name]}
    nodes = {}
    for name in children:
        role = Role(
            to="i",
            id=ID,
            phase="train",
            model=0,
            slot=0,
            codec=codec,
            chunk_bytes=1000,
            parent=parents.get(name),
            children={child: contributors_hash(below(child)) for child in children[name]},
        )
        tools = RunningMean(model.schema), ErrorFeedback(), Window()
        nodes[name] = TreeNode(name, TOPICS, role, expected, *tools)
    top = Collector(
        {root: contributors_hash(below(root))},
        expected,
        RunningMean(model.schema),
        session="i",
        reply_to=lambda name: TOPICS.inbox(name, COORDINATOR),
    )
    travelling = deque(updates)
    while travelling:
        travelling.rotate(random.randrange(len(travelling)))
        if isinstance(sent := travelling.pop(), str):
            travelling += nodes[sent].contribute(updates[sent], 0)
            continue
        message, (*_, recipient, sender) = wire.parse(wire.dump(sent.message)), sent.topic.split("/")
        if isinstance(message, Credit):
            travelling += nodes[recipient].credit(sender, message, 0)
        elif recipient == COORDINATOR:
            travelling += top.receive(sender, message)
        elif not isinstance(message, UpdateReady):
            travelling += nodes[recipient].receive(sender, message, 0)
    assert not top.waiting
    return top.total()


@given(
    examples=st.lists(st.integers(0, 10) | st.integers(0, 10**9), min_size=1, max_size=25).filter(any),
    codec=st.sampled_from(["json", "binary"]),
    random=st.randoms(use_true_random=True),
)
def test_any_tree_weights_and_order_give_flat_fedavg(examples, codec, random):
    numbers = np.random.default_rng(random.getrandbits(32))
    names = [f"c{index}" for index in range(len(examples))]
    children = {name: [] for name in names}
    bushy = random.random() < 0.3
    for index, name in enumerate(names[1:], 1):
        children[names[0 if bushy else random.randrange(index)]].append(name)
    models = [
        {
            "w": numbers.uniform(-1, 1, (20, 50)).astype(np.float32),
            "mask": np.array([0.1, -np.inf], np.float32),
            "count": numbers.integers(2**60, size=()),
            "flag": numbers.random(5) < 0.1,
        }
        for _ in names
    ]
    updates = {
        name: Update(Weights.of(model) if count else None, count, contributors=(name,))
        for name, model, count in zip(names, models, examples, strict=True)
    }

    total = tree_sum(names[0], children, updates, codec, random)

    assert (total.examples, total.contributors) == (sum(examples), tuple(sorted(names)))
    got = total.weights.arrays()
    flat = np.average([model["w"].astype(float) for model in models], axis=0, weights=examples)
    np.testing.assert_allclose(got["w"], flat, rtol=0, atol=4 * np.finfo(np.float32).eps)
    np.testing.assert_array_equal(got["mask"], models[0]["mask"])
    for key in ("count", "flag"):
        largest = np.max([model[key] for model, count in zip(models, examples, strict=True) if count], axis=0)
        np.testing.assert_array_equal(got[key], largest, strict=True)
