"""What `join` promises about a user's model, through a real broker."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import sdflmq_pso as fl
from tests.api.clients import joined


@pytest.fixture
def federate(broker, federation, tmp_path):
    """`options` has the arguments of `join` for each client, by name."""

    def federate(options, train, **settings):
        settings = {"min_clients": len(options), "rounds": 2, "out": tmp_path / "run"} | settings
        with joined(broker, federation, options, train, options.get) as clients:
            run = fl.coordinate(broker, federation=federation, start_timeout=60, **settings)
        return run, clients

    return federate


def add_one(name, step):
    with torch.no_grad():
        for parameter in step.model.parameters():
            parameter += parameter.requires_grad
    step.submit(1)


def language_model(width=4):
    model = nn.ModuleDict({"embed": nn.Embedding(6, width), "head": nn.Linear(width, 6, bias=False)})
    model.head.weight = model.embed.weight
    nn.init.zeros_(model.embed.weight)
    return model


def on_a_base(base, classes=2):
    model = nn.ModuleDict({"base": nn.Linear(3, 3), "lora": nn.Linear(3, 1), "head": nn.Linear(1, classes)})
    for name, parameter in model.named_parameters():
        nn.init.constant_(parameter, base if name.startswith("base") else 0)
    model.base.requires_grad_(False)
    return model


def test_wrapped_and_plain_models_train_together_and_a_tied_tensor_travels_once(federate, tmp_path):
    wrappers = {
        "a": nn.DataParallel,
        "b": lambda model: nn.ModuleDict({"_orig_mod": model}),
        "c": lambda m: m,
    }
    options = {name: {"model": wrap(language_model(5000))} for name, wrap in wrappers.items()}
    run, clients = federate(options, add_one, codec="binary")
    for client in clients.values():
        assert all((parameter == 2).all() for parameter in client.result().model.parameters())
    assert min(counts["up"] for counts in run.rounds[1].bytes.values()) == 6 * 5000 * 4
    stored = safetensors.torch.load_file(tmp_path / "run" / "model.safetensors")
    language_model(5000).load_state_dict(stored)


def test_a_run_keeps_the_names_that_all_its_clients_have_and_resumes_under_others(federate):
    run, _ = federate({name: {"model": nn.DataParallel(language_model())} for name in "ab"}, add_one)
    assert run.weights().keys() == {"module.embed.weight", "module.head.weight"}
    run, _ = federate({name: {"model": language_model()} for name in "ab"}, add_one, resume=True, rounds=3)
    assert [(array == 3).all() for array in run.weights().values()] == [True, True]


def test_only_the_shared_travels_and_another_base_is_refused(federate):
    models = {"a": on_a_base(1, classes=2), "b": on_a_base(1, classes=5), "x": on_a_base(9)}
    options = {
        name: {"model": model, "share": "trainable", "local": "head.*"} for name, model in models.items()
    }
    run, clients = federate(options, add_one, min_clients=2, rounds=30)
    assert {name: array.mean() for name, array in run.weights().items()} == {
        "lora.weight": 30,
        "lora.bias": 30,
    }
    assert (models["b"].head.bias == 30).all()
    assert isinstance(clients["x"].exception(), fl.InputError)
    assert "base" in str(clients["x"].exception())


def test_a_server_optimiser_leaves_frozen_parameters_at_their_mean(federate):
    def shrink(name, step):
        step.model.base.bias.data.fill_(0.01)
        add_one(name, step)

    run, _ = federate({"a": {"model": on_a_base(100)}}, shrink, optimiser="fedavgm")
    assert run.weights()["base.bias"] == pytest.approx(0.01)
    assert run.weights()["lora.bias"] == pytest.approx(2.9)


def test_an_optimiser_gets_a_dicts_tensor_that_needs_no_gradient(federate):
    class Doubling(fl.Optimiser):
        def step(self, weights, mean):
            return {"control": 2 * mean["control"]}

    def train(name, step):
        step.model["control"] += 1
        step.submit(1)

    model = {"w": torch.zeros(1, requires_grad=True), "control": torch.zeros(1)}
    run, _ = federate({"a": {"model": model}}, train, optimiser=Doubling())
    assert run.weights()["control"] == 6


@pytest.mark.parametrize("factory", [False, True])
def test_a_race_ends_with_its_winners_local_tensors(broker, federation, tmp_path, factory):
    def make(config=None):
        return {"w": np.zeros(1), "head": np.zeros(1)}

    def train(name, step):
        assert step.model["head"] == pytest.approx(step.model["w"])
        for array in step.model.values():
            array += step.config["lr"]
        step.submit(1)

    def options(name):
        validate = lambda model: {"loss": abs(model["head"][0] - 3)}  # noqa: E731
        return {"model": make if factory else make(), "local": "head", "validate": validate}

    settings = {"space": {"lr": "0.1:1"}, "rounds": 6, "trials": 5, "search": "pso-race", "min_clients": 1}
    with joined(broker, federation, "a", train, options) as clients:
        run = fl.tune(broker=broker, federation=federation, out=tmp_path, **settings)
    assert any(len(trial.stints) > 1 for trial in run.trials)
    assert not [trial.reason for trial in run.trials if trial.status == "failed"]
    assert clients["a"].result().model["head"] == pytest.approx(run.weights()["w"])


def test_plain_numbers_are_weighted_by_examples(federate):
    examples = {"a": 1, "b": 3}

    def options(name):
        return {"model": {"w": np.zeros(1)}, "evaluate": lambda _: {"own": torch.tensor(examples[name])}}

    run, _ = federate(
        {name: options(name) for name in examples}, lambda name, step: step.submit(examples[name])
    )
    assert run.metrics["own"] == 2.5


def test_evaluate_may_say_how_many_examples_it_scored(federate):
    scores = {"a": (4, {"loss": 1}), "b": (1, {"loss": 6}), "c": (0, {"loss": np.nan})}
    options = {n: {"model": {"w": np.zeros(1)}, "evaluate": lambda _, n=n: scores[n]} for n in scores}
    run, _ = federate(options, lambda name, step: step.submit(7))
    assert run.metrics["loss"] == 2


def test_a_step_has_its_own_seed_and_its_rounds_config(federate, tmp_path):
    def steps(seed, out):
        seen = {}

        def note(name, step):
            seen[name, step.round] = step.seed
            assert step.config == {"epochs": 2, "lr": 1 / step.round}
            step.submit(1)

        settings = {"params": {"epochs": 2, "lr": 9}, "configure": lambda number: {"lr": 1 / number}}
        options = {name: {"model": {"w": torch.zeros(1)}} for name in "ab"}
        federate(options, note, seed=seed, out=tmp_path / out, **settings)
        return seen

    first = steps(0, "first")
    assert first == steps(0, "again")
    assert len({*first.values(), *steps(1, "other").values()}) == 8


def test_after_a_stop_a_client_holds_the_last_global_weights(broker, federation, tmp_path):
    model = {"w": np.zeros(2)}
    settings = {"federation": federation, "min_clients": 1, "out": tmp_path}
    with (
        fl.start_coordinator(broker, **settings) as coordinator,
        fl.join(broker, federation=federation, name="a", model=model) as member,
    ):
        for step in member.rounds():
            model["w"] += 1
            if step.round == 3:
                coordinator.stop()
            step.submit(1)
    assert model["w"].tolist() == coordinator.result().weights()["w"].tolist() == [2, 2]


@pytest.mark.parametrize("tree", [{"b": "a"}, {"a": "b"}], ids=["a trainer", "an aggregator"])
def test_an_update_that_is_followed_by_break_arrives(broker, federation, tmp_path, tree):
    def stay(name, step):
        step.submit(1)

    def options(name):
        return {"model": {"w": np.zeros(300_000, np.float32)}}

    settings = {"min_clients": 2, "quorum": 1, "rounds": 1, "placement": "fixed", "tree": tree}
    with (
        fl.start_coordinator(broker, federation=federation, out=tmp_path, **settings) as coordinator,
        joined(broker, federation, "a", stay, options),
        fl.join(broker, federation=federation, name="b", **options("b")) as member,
    ):
        for step in member.rounds():
            step.model["w"] += 2
            step.submit(1)
            break
    assert (coordinator.result().weights()["w"] == 1).all()


@pytest.mark.parametrize(
    "wrong",
    [
        {"patience": "soon"},
        {"patience": None},
        {"patience": float("nan")},
        {"aggregates": "never"},
        {"evaluate": {"loss": 1}},
        {"validate": "test"},
        {"credentials": 7},
        {"name": 7},
        {"federation": None},
        {"site": "a/b"},
        {"client_id": 7},
        {"publish_rate": "fast"},
        {"slowdown": 0},
        {"require": ["mask", 3]},
        {"max_epsilon": 0},
        {"max_delta": 1},
        {"config": "missing.toml"},
        {"colour": "red"},
        {"share": 1},
        {"local": ["nothing.*"]},
        {"model": None},
    ],
    ids=str,
)
def test_a_bad_argument_of_join_is_named(broker, wrong):
    with pytest.raises(fl.InputError, match=next(iter(wrong))):
        fl.join(broker, **{"name": "a", "model": {"w": np.zeros(1)}} | wrong)
