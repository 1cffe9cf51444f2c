import json
from base64 import b64decode

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.error_feedback import ErrorFeedback
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import Role
from sdflmq_pso.protocol.transfer.chunks import chunk_spans
from sdflmq_pso.protocol.transfer_messages import Chunk, ChunkHeader
from sdflmq_pso.tensors import codecs, lossy
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Weights

CHUNK_BYTES = 1000
DTYPES = ["float16", "float32", "float64", "bool", "int8", "int32", "int64", "uint8", "uint64"]
models = st.dictionaries(
    st.text(min_size=1, max_size=5),
    arrays(st.sampled_from(DTYPES), array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=20)),
    min_size=1,
    max_size=4,
)


def id(round=1, sequence=1):
    return MessageId(session="c", job=1, round=round, attempt=1, sequence=sequence)


def refuse(word):
    raise AssertionError(f"{word} is not JSON")


@pytest.fixture(scope="module", params=["simdjson", "orjson"])
def parser(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "orjson":
            patch.setattr(wire, "simdjson", None)
        yield


@pytest.mark.usefixtures("parser")
@pytest.mark.parametrize("codec", ["json", "base64", "binary"])
@given(model=models)
@example(model={"w": np.array([7.038531e-26, -0.0, np.inf, -np.inf, 1e-45, -3.4028235e38], np.float32)})
@example(model={"n": np.array([2**63 - 1, -(2**63)]), "u": np.array([2**64 - 1], np.uint64)})
def test_an_exact_codec_returns_what_it_was_given(codec, model):
    sent = Weights.of(model)
    got = Weights.zeros(sent.schema)
    for index, span in enumerate(chunk_spans(sent.schema, codec, CHUNK_BYTES)):
        body = codecs.encode(sent[span], codec)
        payload = wire.dump(Chunk(ChunkHeader(id=id(), index=index), codec, body, len(body)))
        assert len(payload) <= CHUNK_BYTES
        if codec == "json":
            assert len(json.loads(payload, parse_constant=refuse)["values"]) == span.stop - span.start
        if codec == "base64":
            assert b64decode(json.loads(payload)["values"], validate=True) == sent[span].tobytes()
        got[span][:] = codecs.decode(wire.parse(payload).body, span)
    for name, values in got.arrays().items():
        np.testing.assert_array_equal(values, model[name], strict=True)
        if values.dtype.kind == "f":
            known = ~np.isnan(values)
            assert (np.signbit(values) == np.signbit(model[name]))[known].all()


@pytest.mark.parametrize(("codec", "share", "precision"), [("int8", 0.26, 1 / 254), ("fp16", 0.51, 2**-11)])
@given(seed=st.integers(0, 999), scale=st.sampled_from([1e-20, 1e-3, 1, 1e6, 1e30]))
def test_a_lossy_codec_is_small_and_close_at_any_scale(codec, share, precision, seed, scale):
    random = np.random.default_rng(seed)
    base, change = (scale * random.standard_normal((2, 50, 200))).astype(np.float32)
    base[0, 0] = -np.inf
    exact = {"bias": change[1], "count": np.array(seed)}
    old, new = Weights.of({"w": base} | exact), Weights.of({"w": base + change} | exact)
    packed = lossy.pack(new, old, chunk_spans(new.schema, codec, 20_000), codec)
    got = packed.weights.arrays()
    assert sum(map(len, packed.bodies.values())) <= share * base.nbytes
    np.testing.assert_allclose(got["w"], base + change, rtol=1e-6, atol=1.01 * precision * abs(change).max())
    for name, values in exact.items():
        np.testing.assert_array_equal(got[name], values)


@pytest.mark.parametrize("codec", ["int8", "fp16"])
def test_rounding_never_makes_a_variance_negative(codec):
    random = np.random.default_rng(0)
    old, new = random.lognormal(-4, 4, (2, 20_000)).astype(np.float32)
    new[::2] = 0
    base = Weights.of({"running_var": old})
    owed = random.normal(0, 1e-3, len(old)).astype(np.float32)
    (span,) = chunk_spans(base.schema, codec, 100_000)
    body, got = lossy.Packer(base, codec).pack(span, new, owed)
    assert got.min() >= 0
    np.testing.assert_array_equal(lossy.decode(body, span, old, codec), got)
    np.testing.assert_allclose(got, new, atol=abs(new - old).max() / 126)


@pytest.mark.parametrize("retried", [False, True])
def test_feedback_delivers_what_rounding_hides_under_changing_roles(retried):
    """Beside one large difference, int8 rounds the small ones to nothing in any single round."""
    change = np.full((2, 128), 1e-3, np.float32)
    change[0, 0] = 1
    base, feedback = Weights.of({"w": np.zeros_like(change)}), ErrorFeedback()
    fixed = {"to": "i", "phase": "train", "model": 0, "parent": None, "slot": None, "children": {}}
    delivered = owed = 0
    for round in range(1, 201):
        examples = 1 + round % 3
        for sequence in [3 * round - 1, 3 * round][not retried :]:
            role = Role(
                id=id(round, sequence),
                codec="int8",
                chunk_bytes=CHUNK_BYTES,
                committed=3 * round - 3,
                **fixed,
            )
            feedback.settle(role)
            chunks = feedback.chunks(Update(Weights.of({"w": change}), examples), base, role, None)
            (span,) = chunk_spans(base.schema, "int8", CHUNK_BYTES)
            sent = lossy.decode(chunks.chunk(0).body, span, base[span], "int8")
        delivered += examples * sent.reshape(change.shape)
        owed += examples * change
    np.testing.assert_allclose(delivered, owed, atol=3 / 254 + 1e-3)


@pytest.mark.usefixtures("parser")
def test_base64_is_read_however_its_json_is_laid_out_and_refused_if_damaged():
    def read(text):
        header = json.dumps({"index": 0, "id": id().model_dump(), "kind": "chunk"}, indent=1)
        return codecs.decode(
            wire.parse(f'{{"values": "{text}",{header[1:]}'.encode()).body, Span("int32", 0, 1)
        )

    assert read("\\/\\/\\/\\/\\/w==").tolist() == [-1]
    for text in ("/////w", "/// //w==", "/////é==", "////", ""):
        with pytest.raises(InputError):
            read(text)
