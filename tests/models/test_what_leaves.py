"""What a member hands to its state machine, whichever commands that gives and however the loop ends."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import numpy as np
import pytest
import torch

import sdflmq_pso as fl
from sdflmq_pso.aggregation.masking import accounting
from sdflmq_pso.client.commands import Load, Prepare, Prepared, Work, Worked
from sdflmq_pso.protocol.events import End
from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.runtime import client_driver, task_client
from sdflmq_pso.runtime.privacy_budget import PrivacyBudget
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.tasks import ClientData, get_task
from sdflmq_pso.tensors.weights import Weights

TRAIN, SEED, TEST, FINISHED = Work("train", 1), Work("seed", 0), Work("test", 1), End("finished", None)
BROKER = "mqtt://127.0.0.1:1"


class Scripted:
    """A driver that gives its commands one by one, and keeps the answers."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(client_driver, "site_of", lambda address: None)
        monkeypatch.setattr(client_driver, "Driver", self._connect)

    def _connect(self, machine, address, perform, *_, **__):
        self._perform, self.events, self.told = perform, [], None
        return self

    def start(self):
        self._waiting = iter(self.commands)
        self._perform(next(self._waiting))

    def dispatch(self, event):
        self.events.append(event)
        self._perform(next(self._waiting, FINISHED))

    def close(self, error):
        self.told = self.told or error

    def join(self, *commands, model=None, **options):
        self.commands = commands
        return fl.join(BROKER, name="a", model=model or {"w": np.zeros(1)}, **options)

    def run(self, *commands, **options):
        with self.join(*commands, FINISHED, **options) as member:
            for step in member.rounds():
                with step:
                    train(step)
        return member

    @property
    def updates(self):
        return [event.update for event in self.events if isinstance(event, Worked)]

    @property
    def prepared(self):
        return [event for event in self.events if isinstance(event, Prepared)]


@pytest.fixture
def driver(monkeypatch):
    return Scripted(monkeypatch)


def job(**fields):
    usual = {
        "run": "r",
        "epoch": 0,
        "session": "c",
        "number": 1,
        "task": None,
        "params": {},
        "seed": 0,
        "agreed": {},
    }
    return Prepare(Job(**usual | fields))


def load(value):
    return Load(Weights.of({"w": np.full(1, float(value))}))


def train(step):
    for array in step.model.values():
        array += 1
    step.submit(3)


def w(update):
    return update.weights.arrays()["w"][0]


@pytest.mark.parametrize("start", [[], [load(5)]], ids=["first weights", "global weights"])
@pytest.mark.parametrize("then", [[], [job(epoch=1)], [job(run="new")], [job(agreed=None), job()]])
@pytest.mark.parametrize("factory", [False, True])
def test_first_weights_hold_no_training(driver, start, then, factory):
    model = {"w": np.full(1, 5.0)}
    driver.run(job(), *start, TRAIN, *then, SEED, model=(lambda config: model) if factory else model)
    assert [w(update) for update in driver.updates] == [6, 5]
    assert len({answer.first_weights for answer in driver.prepared if answer.schema}) == 1


def mlp(**fields):
    task = get_task("mlp")
    params = task.params({"neurons": 4, "steps": 2})
    agreed = task.agree({"a": task.survey(ClientData("a"), params)}, params)
    return job(task="mlp", params=params, agreed=agreed, **fields)


def serve(driver, *commands):
    driver.commands = commands
    task_client.serve(ClientSettings(broker=BROKER, name="a"), ClientData("a"))


def test_a_built_in_task_gives_no_training_away_either(driver):
    firsts = []
    for commands in ([SEED], [TRAIN, TEST, SEED]):
        serve(driver, mlp(), *commands)
        firsts.append(driver.updates[-1].weights.pools["float32"].tolist())
    assert firsts[0] == firsts[1]
    assert not driver.updates[1].metrics


@pytest.mark.parametrize("closed", [True, False], ids=["with", "without with"])
@pytest.mark.parametrize("end", ["failure", "exception", "interrupt", "break", "no submit"])
def test_joining_again_sends_no_training_however_the_loop_ended(driver, end, closed):
    model = {"w": np.zeros(1)}
    member = driver.join(job(), load(5), TRAIN, model=model)
    with suppress(fl.Error, KeyError, KeyboardInterrupt), member if closed else nullcontext():
        for step in member.rounds():
            model["w"] += 1
            if end == "failure":
                member._take(End("failed", fl.RunError("the run failed")))
            if error := {"exception": KeyError, "interrupt": KeyboardInterrupt}.get(end):
                raise error
            if end != "no submit":
                step.submit(1)
                break
    assert model["w"] == 5 or not closed
    driver.run(job(run="new"), SEED, model=model)
    assert w(driver.updates[0]) == 5
    member.abandon()


def test_evaluations_and_steps_start_from_the_global_weights(driver):
    def careless(model):
        model["w"] += 100
        return {"seen": model["w"][0] - 100}

    member = driver.run(job(), load(5), TRAIN, TEST, TRAIN, TEST, evaluate=careless)
    assert [w(update) for update in driver.updates[::2]] == [6, 6]
    assert [update.metrics for update in driver.updates[1::2]] == [{"seen": fl.Mean(15, 3)}] * 2
    assert member.model["w"] == 5


def personal(size):
    return {"w": np.zeros(1), "head": np.zeros(size)}


@pytest.mark.parametrize("factory", [False, True])
def test_local_tensors_last_a_resume(driver, factory):
    model = (lambda config: personal(1)) if factory else personal(1)
    commands = [job(), load(0), TRAIN, TRAIN, job(epoch=1), load(0), TRAIN]
    assert driver.run(*commands, model=model, local="head").model["head"] == 3


@pytest.mark.parametrize("size", [1, 700_000], ids=["in memory", "on disk"])
@pytest.mark.parametrize("factory", [False, True])
def test_each_trial_has_its_own_local_tensors_whenever_it_is_taken_up(driver, factory, size):
    trials = np.random.default_rng(size).integers(1, 6, 20).tolist()
    commands = [command for trial in trials for command in (job(trial=trial), load(0), TRAIN)]
    model = (lambda config: personal(size)) if factory else personal(size)
    with driver.join(*commands, job(trial=trials[0]), FINISHED, model=model, local="head") as member:
        for at, step in enumerate(member.rounds()):
            assert (step.model["head"] == trials[:at].count(trials[at])).all()
            train(step)
    assert (member.model["head"] == trials.count(trials[0])).all()


def test_a_factory_starts_afresh_in_a_new_run_and_where_a_shape_has_changed(driver):
    for later in (job(run="new"), job(epoch=1, params={"size": 2})):
        model = driver.run(
            job(), TRAIN, later, model=lambda c: personal(c.get("size", 1)), local="head"
        ).model
        assert not model["head"].any()


def test_a_client_that_has_not_trained_weighs_as_much_as_the_usual_one(driver):
    test = Work("test", 1, mean_examples=2000)
    driver.run(job(), load(0), test, TRAIN, load(1), test, evaluate=lambda model: {"loss": 1})
    assert [update.metrics["loss"].count for update in driver.updates[::2]] == [2000, 3]


def on_test(model):
    return {"test": 1}


def on_validation(model):
    return {"validation": 1}


@pytest.mark.parametrize(
    ("scorers", "trial", "splits"),
    [
        ({}, 0, ()),
        ({"evaluate": on_test}, 0, ("validation", "test")),
        ({"evaluate": on_test}, 1, ("validation",)),
        ({"evaluate": on_test, "validate": on_test}, 1, ("validation",)),
        ({"validate": on_validation}, 1, ("validation",)),
        ({"evaluate": on_test, "validate": on_validation}, 1, ("validation", "test")),
    ],
)
def test_data_that_chooses_a_winner_never_tests_it(driver, scorers, trial, splits):
    driver.run(job(trial=trial), load(0), TEST, **scorers)
    assert driver.prepared[0].evaluates == splits
    assert list(driver.updates[0].metrics) == ["test"] * ("test" in splits)


def raising(error):
    raise error


@pytest.mark.parametrize("trial", [0, 1])
@pytest.mark.parametrize(
    "fault",
    [
        lambda step: float("Ada"),
        lambda step: raising(fl.InputError("Ada")),
        lambda step: step.submit("Ada"),
        lambda step: step.submit(1, ["Ada"]),
        lambda step: step.submit(1, {"loss": "Ada"}),
        lambda step: step.submit(1, steps="Ada"),
        lambda step: fl.partition("Ada", 2),
        lambda step: fl.load_run("Ada"),
    ],
)
def test_no_value_is_told_in_an_error(driver, fault, trial):
    with suppress(ValueError), driver.join(job(trial=trial), load(0), TRAIN, FINISHED) as member:
        for step in member.rounds():
            with step:
                fault(step)
    told = driver.updates[0].failure if trial else driver.told
    assert told
    assert "Ada" not in str(told)


def test_a_tasks_failure_is_quoted_only_at_its_client(driver, monkeypatch):
    monkeypatch.setattr(task_client, "get_task", lambda name: float("Ada"))
    with pytest.raises(fl.RunError, match="Ada"):
        serve(driver, job(task="mlp"))
    assert str(driver.told) == "it raised ValueError"


def test_our_own_errors_are_told_whole(driver):
    with pytest.raises(fl.InputError), driver.join(job(), TRAIN) as member:
        next(member.rounds()).submit(1, {"loss": [1, 2]})
    assert str(driver.told) == "metric 'loss' must be one number, got list"


def private(rounds=10, **fields):
    """A job in which that many rounds spend an ε of 4."""
    return job(noise=accounting.noise_for(4, rounds, 1e-5), clip=1, **fields)


def test_under_epsilon_a_layer_that_is_unfrozen_is_refused_by_name(driver):
    model = torch.nn.Linear(1, 1)
    model.bias.requires_grad_(False)
    with driver.join(private(), TRAIN, model=model) as member:
        step = next(member.rounds())
        model.requires_grad_(True)
        with pytest.raises(fl.InputError, match="'bias'"):
            step.submit(1)


@pytest.mark.parametrize("noise", [None, 1.0])
def test_under_epsilon_a_built_in_client_logs_its_own_score(driver, caplog, noise):
    serve(driver, mlp(), SEED)
    caplog.set_level("INFO", "sdflmq_pso")
    serve(driver, mlp(noise=noise, clip=1), Load(driver.updates[0].weights))
    assert ("accuracy" in caplog.text) == bool(noise)


def test_a_cap_holds_over_runs_with_different_noise_and_without_a_folder(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    driver.run(private(10), *[TRAIN] * 5, max_epsilon=4)
    with pytest.raises(fl.InputError, match="past max_epsilon 4"):
        driver.run(private(21, run="new"), *[TRAIN] * 21, max_epsilon=4)
    assert len(driver.updates) == 10
    assert stat.S_IMODE((tmp_path / "sdflmq-pso/privacy/ledger.json").stat().st_mode) == 0o600


def test_a_run_may_spend_the_whole_cap_and_none_without_noise_is_joined(driver, tmp_path):
    driver.run(private(), *[TRAIN] * 10, max_epsilon=4, state=tmp_path)
    assert len(driver.updates) == 10
    with pytest.raises(fl.InputError, match="without --epsilon"):
        driver.run(job(agreed=None), max_epsilon=100, state=tmp_path)
    assert not driver.events


@pytest.mark.parametrize(
    "content",
    ["", "{}", '{"format":1,"spent":{"a":', '{"format":1,"spent":{"a":-1}}', '{"format":2,"spent":{}}'],
)
def test_a_damaged_ledger_is_not_an_unspent_one(driver, tmp_path, content):
    (tmp_path / "privacy").mkdir()
    (ledger := tmp_path / "privacy/ledger.json").write_text(content)
    with pytest.raises(fl.InputError, match="damaged"):
        driver.run(private(), TRAIN, max_epsilon=4, state=tmp_path)
    assert (driver.updates, ledger.read_text()) == ([], content)


def test_an_update_that_cannot_be_counted_is_not_handed_in(driver, tmp_path):
    with driver.join(private(), TRAIN, max_epsilon=4, state=tmp_path) as member:
        step = next(member.rounds())
        (tmp_path / "privacy/ledger.json").mkdir()
        with pytest.raises(fl.InputError, match="cannot count"):
            step.submit(1)
    assert not driver.updates


def test_clients_that_share_a_ledger_spend_the_cap_once(tmp_path):
    settings, shared = ClientSettings(broker=BROKER, name="a", max_epsilon=4, state=tmp_path), private(10).job

    def spend(_):
        with suppress(fl.InputError):
            PrivacyBudget(settings).charge(shared, commit=True)
            return 1
        return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(spend, range(16))) == 10
    spent = json.loads((tmp_path / "privacy/ledger.json").read_text())["spent"]
    assert spent == {"a": pytest.approx(10 / shared.noise**2)}


def test_under_a_service_a_spent_budget_ends_the_training_and_not_the_client(driver, tmp_path):
    noisy = job(service=True, noise=5.0, clip=1.0)
    driver.run(noisy, load(1), TRAIN, load(2), TRAIN, job(idle=True), max_epsilon=1, state=tmp_path)
    trained, refused = driver.updates
    assert (w(trained), refused.weights) == (2, None)
    assert "past max_epsilon" in refused.failure
    assert driver.prepared[-1] == Prepared()
