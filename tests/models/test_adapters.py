"""The contract of the model adapter, which every kind of model and every subset of it passes."""

from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.models import InPlace, adapt, load_into
from sdflmq_pso.tensors.sharing import Sharing
from sdflmq_pso.tensors.weights import Weights, numpy_dtype


class Versioned(nn.Linear):
    """Like MNASNet, it loads only with its `_metadata`. It also has extra state that is no tensor."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        assert metadata["version"] == 2
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def get_extra_state(self):
        return {"note": getattr(self, "note", None)}

    def set_extra_state(self, state):
        self.note = state["note"]


def network(classes=3):
    model = nn.ModuleDict({"base": Versioned(4, 4), "norm": nn.BatchNorm1d(4), "head": nn.Linear(4, classes)})
    model.base.requires_grad_(False)
    model.wave = nn.Parameter(torch.zeros(2, 3, dtype=torch.complex64))
    model.half_ = nn.Parameter(torch.zeros(5, dtype=torch.bfloat16))
    return model


def tied():
    model = nn.ModuleDict({"embed": nn.Embedding(6, 4), "head": nn.Linear(4, 6, bias=False)})
    model.head.weight = model.embed.weight
    return model


def arrays():
    shapes = {"base.w": ((3, 2), "f4"), "head.w": ((2,), "f2"), "wave": ((2,), "c16"), "steps": ((), "i8")}
    return {name: np.zeros(*form) for name, form in shapes.items()}


def tensors():
    return {name: torch.from_numpy(a).requires_grad_(name == "head.w") for name, a in arrays().items()}


@dataclass
class Case:
    make: object
    # The names that stay behind.
    kept: set = field(default_factory=set)
    sharing: Sharing = Sharing()  # noqa: RUF009


STATISTICS = {"norm.running_mean", "norm.running_var", "norm.num_batches_tracked"}
CASES = {
    "module": Case(network),
    "tied module": Case(tied),
    "wrapped module": Case(lambda: nn.DataParallel(network())),
    "NumPy dict": Case(arrays),
    "dict in place": Case(lambda: InPlace({"b": (3,), "a": (2, 2)})),
    "torch dict": Case(tensors),
    "trainable": Case(network, {"base.weight", "base.bias"}, Sharing.of("trainable")),
    "trainable of a dict": Case(tensors, {"base.w", "wave", "steps"}, Sharing.of("trainable")),
    "shared arrays": Case(arrays, {"base.w", "steps"}, Sharing.of(["head.*", "wave"])),
    "local head": Case(network, {"head.weight", "head.bias"}, Sharing.of(local="head.*")),
    "local layer": Case(network, {"head.weight", "head.bias"}, Sharing.of(local="head")),
    "local in a wrapper": Case(
        lambda: nn.DataParallel(network()),
        {"module.head.weight", "module.head.bias"},
        Sharing.of(local=["head.*"]),
    ),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def state(model):
    """Every tensor as a torch view of its memory."""
    entries = model.state_dict() if isinstance(model, nn.Module) else model
    return {n: torch.as_tensor(v).detach() for n, v in entries.items() if not n.endswith("_extra_state")}


def filled(model, seed):
    random = torch.Generator().manual_seed(seed)
    for tensor in state(model).values():
        tensor.copy_(1000 * seed + 900 * torch.rand(tensor.shape, generator=random))
        if tensor.is_complex():
            tensor.imag.copy_(torch.rand(tensor.shape, generator=random))
    return model


def copied(model):
    return {name: tensor.clone() for name, tensor in state(model).items()}


@each_case
def test_what_is_shared_arrives_in_place_and_the_rest_stays(case):
    sender, receiver = filled(case.make(), 1), filled(case.make(), 2)
    views, before = state(receiver), copied(receiver)
    sent = adapt(sender, case.sharing).read()
    assert sent.schema.spans.keys() == before.keys() - case.kept
    adapt(receiver, case.sharing).write(sent)
    for name, view in views.items():
        assert torch.equal(view, (before if name in case.kept else state(sender))[name]), name


@each_case
def test_a_stored_model_goes_back_in(case):
    sender, receiver = filled(case.make(), 1), filled(case.make(), 2)
    load_into(receiver, adapt(sender, case.sharing).read().arrays())
    same = {name for name, tensor in state(receiver).items() if torch.equal(tensor, state(sender)[name])}
    assert same == state(sender).keys() - case.kept


@each_case
def test_the_hash_follows_the_shared_tensors_alone(case):
    adapter = adapt(filled(case.make(), 1), case.sharing)
    assert adapter.weights_hash() == adapt(filled(case.make(), 1), case.sharing).weights_hash()
    for name, tensor in state(adapter.model).items():
        before = adapter.weights_hash()
        tensor.mul_(2)
        assert (adapter.weights_hash() == before) == (name in case.kept), name


@each_case
def test_restoring_copies_undoes_training(case):
    adapter = adapt(filled(case.make(), 1), case.sharing)
    before, copies = copied(adapter.model), adapter.copy([*adapter.schema.spans, *adapter.personal])
    for name, tensor in state(adapter.model).items():
        if name not in adapter._base:
            tensor.zero_()
    adapter.restore(copies)
    torch.testing.assert_close(state(adapter.model), before, rtol=0, atol=0)


def test_a_frozen_layers_statistics_are_shared_as_trainable():
    model = network()
    model.norm.requires_grad_(False)
    assert adapt(model, Sharing.of("trainable")).schema.spans.keys() >= STATISTICS
    assert not adapt(model, Sharing.of("trainable", "norm.*")).schema.spans.keys() & STATISTICS


@pytest.mark.parametrize("name", ["base.weight", "average"])
def test_whatever_moves_outside_the_trainable_tensors_is_refused_by_name(name):
    model = network()
    model.register_buffer("average", torch.zeros(2))
    adapters = [adapt(model, Sharing.of(share)) for share in ("trainable", ["trainable", name])]
    assert all(adapter.frozen_base and adapter.read() for adapter in adapters)
    state(model)[name].add_(1e-3)
    with pytest.raises(InputError, match=f"'{name}' has changed"):
        adapters[0].read()
    assert (adapters[1].read().arrays()[name] == state(model)[name].numpy()).all()


def test_the_unused_copy_of_a_peft_head_is_no_part_of_the_base():
    def classifier():
        head = {"original_module": nn.Linear(2, 2).requires_grad_(False), "modules_to_save": nn.Linear(2, 2)}
        return adapt(nn.ModuleDict({"score": nn.ModuleDict(head)}), Sharing.of("trainable"))

    assert classifier().frozen_base == classifier().frozen_base


def test_a_read_only_array_is_replaced():
    model = {"w": np.frombuffer(bytes(8), np.float32)}
    assert load_into(MappingProxyType(model), {"w": np.full(2, 2, np.float32)})["w"].tolist() == [2, 2]
    adapt(model).write(Weights.of({"w": np.ones(2, np.float32)}))
    assert model["w"].tolist() == [1, 1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", ["numpy", "dict", "module"])
def test_half_floats_are_rounded_to_nearest(kind, dtype):
    tensor = torch.zeros(2, dtype=getattr(torch, dtype))
    models = {"numpy": {"w": np.zeros(2, numpy_dtype(dtype))}, "dict": {"w": tensor}}
    adapter, digit = adapt(models.get(kind) or nn.ParameterDict({"w": tensor})), torch.finfo(tensor.dtype).eps
    adapter.write(Weights(adapter.schema, {"float32": np.float32([1 + 0.4 * digit, 1 + 0.6 * digit])}))
    assert adapter.read().pools["float32"].tolist() == [1, 1 + digit]


def test_extra_state_stays_with_its_client():
    model = network()
    model.base.note = "mine"
    adapt(model).write(adapt(network()).read())
    assert model.base.note == "mine"


def test_local_tensors_may_differ_in_shape():
    personal = Sharing.of(local=["head.*"])
    assert adapt(network(3), personal).schema == adapt(network(7), personal).schema


@pytest.mark.parametrize(
    ("name", "is_base"),
    [("base.weight", True), ("base.bias", False), ("norm.running_mean", False), ("head.weight", False)],
)
def test_the_frozen_base_is_what_nobody_trains_or_keeps_for_themselves(name, is_base):
    sharing = Sharing.of(share=["wave"], local=["base.bias"])
    other = filled(network(), 1)
    state(other)[name].add_(1)
    hashes = {adapt(model, sharing).frozen_base for model in (filled(network(), 1), nn.DataParallel(other))}
    assert len(hashes) == 1 + is_base
    assert adapt(other).frozen_base is None


def test_frozen_parameters_and_statistics_are_marked_as_buffers():
    def buffers(model):
        return {spec.name for spec in adapt(model).schema.specs if spec.buffer}

    assert buffers(network()) == {"base.weight", "base.bias", *STATISTICS}
    assert buffers(state(network())) == STATISTICS
    assert buffers(tensors() | {"bn.running_var": torch.ones(2)}) == {"bn.running_var"}
    assert buffers({"bn/gamma": np.ones(2), "bn/moving_variance": np.ones(2)}) == {"bn/moving_variance"}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (network, {"share": ["head.*", "*.lora_*"]}, r"share pattern '\*.lora_\*' matches no tensor"),
        (network, {"local": "hea"}, "local pattern 'hea' matches no tensor; there are head.weight"),
        (network, {"share": "head.*", "local": "*"}, "no tensor to send"),
        (network, {"share": []}, "no tensor to send"),
        (network, {"share": True}, "share must be patterns"),
        (arrays, {"share": "trainable"}, "no tensor that requires a gradient"),
        (lambda: nn.LazyLinear(3), {}, "is lazy"),
        (lambda: {"a": torch.eye(2).to_sparse()}, {}, "not a dense tensor"),
        (lambda: {"a": [1.0]}, {}, "must be a NumPy array"),
        (lambda: {0.5: np.zeros(1)}, {}, "keys must be names"),
        (lambda: np.zeros(1), {}, "got ndarray"),
    ],
)
def test_what_cannot_travel_is_refused_by_name(model, options, message):
    with pytest.raises(InputError, match=message):
        adapt(model(), Sharing.of(**options))


def test_a_model_that_changes_after_joining_is_refused():
    adapter = adapt(tied())
    once = settled(adapter, adapter).schema
    adapter.model.head.weight = nn.Parameter(torch.zeros(6, 4))
    with pytest.raises(InputError, match=r"changed since it joined.*'head.weight'"):
        adapter.read(once)


def settled(*adapters):
    agreed, count = layout.commonest({str(i): a.schema for i, a in enumerate(adapters)})
    assert count == len(adapters)
    return layout.settle(adapters[0].read(), agreed, [adapter.schema for adapter in adapters])


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=1, max_size=4))
def test_any_mix_of_wrapped_and_tied_models_settles_on_a_layout_that_all_can_use(forms):
    adapters = []
    for seed, (is_tied, wrappers) in enumerate(forms):
        model = filled(tied(), seed)
        if not is_tied:
            model.head.weight = nn.Parameter(model.head.weight.detach() + 1)
        for wrapper in ("module", "_orig_mod")[:wrappers]:
            model = nn.ModuleDict({wrapper: model})
        adapters.append(adapt(model))
    first = settled(*adapters)
    assert first.schema.size == (24 if all(is_tied for is_tied, _ in forms) else 48)
    assert first.arrays().keys() == adapters[np.argmin([count for _, count in forms])].schema.spans.keys()
    same = Weights(first.schema, {"float32": np.tile(np.arange(24, dtype="f4"), first.schema.size // 24)})
    for adapter in adapters:
        assert layout.mismatch(adapter.schema, first.schema) is None
        adapter.write(same)
        assert (adapter.read(first.schema).pools["float32"] == same.pools["float32"]).all()


def test_a_submodule_that_is_really_named_module_is_no_wrapper():
    model = {"module.w": np.ones(1), "w": np.full(1, 2.0)}
    other = {name: np.zeros(1) for name in model}
    adapt(other).write(settled(adapt(model), adapt(other)))
    assert other == model
