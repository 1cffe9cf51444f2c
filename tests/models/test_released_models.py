"""Wrapped and tied models, where some parties run the released code."""

import os
import subprocess
import sys

import pytest

import sdflmq_pso as fl
from tests.api.clients import joined
from tests.models import released_client
from tests.release.released import installed


@pytest.fixture(scope="module")
def released():
    command, env = [sys.executable, "-P", released_client.__file__], os.environ | {"PYTHONPATH": installed()}
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process
        process.kill()


def test_a_mixed_fleet_trains_under_either_coordinator_on_one_folder(released, broker, federation, tmp_path):
    def new(model):
        return joined(
            broker,
            federation,
            ["new"],
            lambda _, step: released_client.train(step, 3),
            lambda _: {"model": model},
        )

    def stored():
        return {name: set(array.flat) for name, array in fl.load_run(tmp_path).weights().items()}

    print("coordinate", broker, federation, tmp_path, file=released.stdin, flush=True)
    with new(released_client.wrapped()):
        assert released.stdout.readline() == "done\n"
    assert stored() == {"module.embed.weight": {4}, "module.head.weight": {4}}

    print("join", broker, federation, file=released.stdin, flush=True)
    with new(plain := released_client.wrapped().module):
        fl.coordinate(broker, resume=True, out=tmp_path, rounds=3)
    assert released.stdout.readline() == "done\n"
    assert stored() == {"module.embed.weight": {6}, "module.head.weight": {6}}
    assert (plain.head.weight == 6).all()


def test_a_released_client_that_comes_late_to_a_run_with_ties_is_refused(
    released, broker, federation, tmp_path
):
    with (
        fl.start_coordinator(broker, federation=federation, min_clients=1, rounds=1, out=tmp_path),
        fl.join(broker, federation=federation, name="new", model=released_client.wrapped()) as member,
    ):
        for step in member.rounds():
            print("join", broker, federation, file=released.stdin, flush=True)
            refusal = released.stdout.readline()
            step.submit(1)
    assert "'released' was refused" in refusal
    assert "'module.head.weight' travels as 'module.embed.weight'" in refusal
