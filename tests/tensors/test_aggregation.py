"""Any tree, weights and order of arrival give flat FedAvg."""

from collections import deque

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.collector import Collector
from sdflmq_pso.protocol.messages import MessageId, Offer, contributors_hash
from sdflmq_pso.protocol.transfer import Sender
from sdflmq_pso.tensors.weights import FiniteCheck, Weights

STAMP = MessageId(run="r", epoch=1, job=1, round=1, attempt=1, sequence=1)


def subtree_sum(name, children, parts, codec, random):
    below = {child: subtree_sum(child, children, parts, codec, random) for child in children[name]}
    own, cut = parts[name], {"codec": codec, "chunk_bytes": 1000, "incarnation": "i"}
    model = next(part.weights for part in parts.values() if part.weights)
    rolls = {sender: contributors_hash(part.contributors) for sender, part in (below | {name: own}).items()}
    gather = Collector(
        rolls, schema=model.schema, finite_check=FiniteCheck(model), base=None, reply_to=str, **cut
    )
    flows = {
        child: Sender(part, id=STAMP, topic=child, topic_of=lambda _, child=child: child, **cut)
        for child, part in below.items()
    }
    travelling = deque([None, *(sent for flow in flows.values() for sent in flow.start([name], 0))])
    while travelling:
        travelling.rotate(random.randrange(len(travelling)))
        if not (sent := travelling.pop()):
            gather.add_own(name, own)
            continue
        message = wire.parse(wire.dump(sent.message))
        for credit in (gather.offer if isinstance(message, Offer) else gather.chunk)(sent.topic, message):
            travelling += flows[credit.topic].credit(name, credit.message, 0)
    return gather.result()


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
    parts = {
        name: Update(Weights.of(model) if count else None, count, contributors=(name,))
        for name, model, count in zip(names, models, examples, strict=True)
    }

    total = subtree_sum(names[0], children, parts, codec, random)

    assert (total.examples, total.contributors) == (sum(examples), tuple(sorted(names)))
    got = total.weights.arrays()
    flat = np.average([model["w"].astype(float) for model in models], axis=0, weights=examples)
    np.testing.assert_allclose(got["w"], flat, rtol=0, atol=4 * np.finfo(np.float32).eps)
    np.testing.assert_array_equal(got["mask"], models[0]["mask"])
    for key in ("count", "flag"):
        largest = np.max([model[key] for model, count in zip(models, examples, strict=True) if count], axis=0)
        np.testing.assert_array_equal(got[key], largest, strict=True)
