import gzip
import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import ClientData, Shard
from sdflmq_pso.tasks.learners.examples import batches, generator
from sdflmq_pso.tasks.learners.torch_learner import adam
from sdflmq_pso.tasks.mlp import images
from sdflmq_pso.tasks.mlp import task as mlp
from tests.needs import need
from tests.tasks.fedavg import Federation, arrays

FASHION = Path("/usr/share/datasets/fashion-mnist")


def write_idx(path, values):
    header = bytes([0, 0, 8, values.ndim]) + struct.pack(f">{values.ndim}I", *values.shape)
    content = header + values.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


@pytest.fixture
def folder(tmp_path):
    for part, count in (("train", 900), ("t10k", 90)):
        labels = np.sort(np.arange(count) % 3)
        write_idx(
            tmp_path / f"{part}-images-idx3-ubyte.gz",
            images.generate(labels, generator(part)).reshape(-1, 28, 28),
        )
        write_idx(tmp_path / f"{part}-labels.idx1-ubyte", labels)
    return tmp_path


@pytest.fixture
def build(monkeypatch):
    def build(library, *args, **given):
        with monkeypatch.context() as patch:
            if library == "numpy":
                patch.setattr(mlp, "find_spec", lambda name: None)
            learner = Federation("mlp", *args, **given).learners[-1]
        assert isinstance(learner.model, dict) == (library == "numpy")
        return learner

    return build


def copied(learner):
    return {key: tensor.copy() for key, tensor in arrays(learner).items()}


def test_the_default_model_is_the_papers_size(build):
    assert sum(tensor.size for tensor in build("numpy", None, 1).model.values()) == 1_796_010


@pytest.mark.parametrize("layers", [1, 3])
def test_numpy_gradients_are_torchs(build, layers):
    # At a rate of 1, one step of plain SGD moves each weight by its gradient.
    settings = {"layers": layers, "neurons": 150, "lr": 1, "steps": 1}
    twin, reference = build("numpy", None, 1, **settings), build("torch", None, 1, **settings)
    start = copied(twin)
    np.testing.assert_equal(start, arrays(reference))
    inputs, labels = next(batches(reference.data.train, reference.params, generator("client-1", 0, 1)))
    loss = torch.nn.functional.cross_entropy(
        reference.model(torch.tensor(inputs)), torch.tensor(labels).long()
    )
    loss.backward()
    assert twin.train(1) == (640, {"loss": pytest.approx(loss.item(), rel=1e-5)})
    for key, weight in reference.model.named_parameters():
        assert weight.grad.abs().max() > 1e-3
        np.testing.assert_allclose(start[key] - twin.model[key], weight.grad, atol=1e-6)


def test_a_streamed_numpy_client_trains_like_a_torch_one(build, folder):
    twin, reference = (build(library, folder, 3, neurons=70, lr_decay=1) for library in ("numpy", "torch"))
    assert twin.train(2)[0] == reference.train(2)[0] == 300
    for key, tensor in arrays(reference).items():
        np.testing.assert_allclose(twin.model[key], tensor, atol=1e-5)
    assert twin.evaluate() == reference.evaluate()
    assert np.sum(twin.evaluate("validation")["confusion"].matrix, axis=1).all()


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_fedprox_follows_its_published_objective(build, library):
    """Li et al. 2020, eq. 2: minimise F(w) + mu/2 * |w - w_global|^2."""
    settings = {"neurons": 70, "steps": 4, "mu": 2.0}
    learner, reference = build(library, None, 1, **settings), build("torch", None, 1, **settings)
    weights = list(reference.model.parameters())
    start, optimiser = [weight.detach().clone() for weight in weights], torch.optim.SGD(weights, lr=0.1)
    for inputs, labels in batches(reference.data.train, reference.params, generator("client-1", 0, 1)):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            reference.model(torch.tensor(inputs)), torch.tensor(labels).long()
        )
        (
            loss
            + 2.0 / 2 * sum((now - then).square().sum() for now, then in zip(weights, start, strict=True))
        ).backward()
        optimiser.step()
    learner.train(1)
    for key, tensor in arrays(reference).items():
        np.testing.assert_allclose(arrays(learner)[key], tensor, atol=1e-5)


def test_adam_is_torchs_own():
    ours, theirs = torch.ones(5), torch.ones(5, requires_grad=True)
    step, optimiser = adam([ours], 0.1), torch.optim.Adam([theirs], lr=0.1)
    for gradient in torch.arange(15.0).reshape(3, 5).sin():
        theirs.grad = gradient.clone()
        optimiser.step()
        step([gradient])
    torch.testing.assert_close(ours, theirs.detach())


@given(st.lists(st.integers(0, 4), min_size=1), st.integers(1, 12), st.none() | st.floats(0.01, 100))
def test_shards_are_disjoint_and_complete(labels, count, alpha):
    shards = [images.shard_rows(np.array(labels), Shard(index, count), alpha) for index in range(count)]
    assert sorted(np.concatenate(shards)) == list(range(len(labels)))


@pytest.mark.parametrize(("alpha", "low", "high"), [(None, 0.099, 0.101), (0.1, 0.45, 1)])
def test_a_small_alpha_skews_the_classes(alpha, low, high):
    labels = np.arange(10_000) % 10
    shards = [labels[images.shard_rows(labels, Shard(index, 10), alpha)] for index in range(10)]
    assert low < np.mean([np.bincount(own).max() / len(own) for own in shards]) < high


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_an_empty_shard_adds_nothing(library, folder, monkeypatch):
    monkeypatch.setattr(mlp, "find_spec", lambda name: None if library == "numpy" else name)
    learner = mlp.TASK.learner(
        ClientData("a", folder, Shard(950, 1000)), {"neurons": 4}, 0, {"pixels": 784, "classes": 3}
    )
    assert (learner.train(1), learner.evaluate()) == ((0, {}), {})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "has no train-images-idx3-ubyte"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "cannot read"),
        (lambda path: path.write_bytes(gzip.compress(b"label,pixel1")), "not an MNIST-format file"),
        (lambda path: path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())[:-9])), "cut short"),
        (lambda path: write_idx(path, np.zeros((5, 28, 28))), "900 labels for 5 images"),
        (lambda path: write_idx(path, np.zeros((900, 8, 8))), "differ in size"),
    ],
)
def test_a_damaged_file_is_named(folder, damage, cause):
    damage(folder / "train-images-idx3-ubyte.gz")
    with pytest.raises(InputError, match=cause):
        Federation("mlp", folder, 1, neurons=4)


def test_a_late_client_with_other_images_is_refused(folder):
    with pytest.raises(InputError, match=r"late has .*3 classes of 784 pixels"):
        mlp.TASK.learner(ClientData("late", folder), {}, 0, {"pixels": 64, "classes": 3})


EDGE = """
import json, pathlib, sys, tracemalloc
sys.modules["torch"] = None
import numpy.random
from sdflmq_pso.tasks import ClientData, Shard, get_task
task, client = get_task("mlp"), ClientData("edge", pathlib.Path(sys.argv[1]), Shard(3, 10))
params = task.params({"steps": 30})
tracemalloc.start()
learner = task.learner(client, params, 0, task.agree({"edge": task.survey(client, params)}, params))
learner.train(1)
score = learner.evaluate()["confusion"].figures("confusion")["accuracy"]
print(json.dumps([score, tracemalloc.get_traced_memory()[1], "pandas" in sys.modules]))
"""


def test_without_torch_a_client_holds_little_more_than_its_model_and_shard():
    need(FASHION.is_dir(), "the package dataset-fashion-mnist is not installed")
    run = subprocess.run([sys.executable, "-c", EDGE, FASHION], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    accuracy, peak, pandas = json.loads(run.stdout)
    model, shard = 4 * 1_796_010, 7_000 * 784
    assert accuracy > 0.6
    assert peak < model + shard + 3e6
    assert not pandas
