"""The examples that fine-tune a pretrained model, which they download from Hugging Face."""

import re
from importlib.util import find_spec

import pytest
from safetensors.numpy import load_file

import sdflmq_pso as fl
from tests.needs import need


def finish(start, line):
    need(find_spec("peft") and find_spec("sklearn"), "the group `examples` is not installed")
    output = (process := start(line)).communicate(timeout=280)[0]
    assert process.returncode == 0, output
    return output


@pytest.mark.soak
def test_lora_lowers_the_loss_on_under_a_megabyte_an_update(start):
    output = finish(start, "python examples/lora_gpt2.py --rounds 2 --steps 2 --out run")
    run = fl.load_run("run")
    assert run.rounds[1].metrics["loss"] < run.rounds[0].metrics["loss"]
    assert 500_000 < max(counts["up"] for counts in run.rounds[1].bytes.values()) < 1_000_000
    assert all(".lora_" in name for name in run.weights())
    assert "A class definition" in output


@pytest.mark.soak
def test_resnet_keeps_batchnorm_and_heads_personal(start):
    output = finish(start, "python examples/resnet_personal.py --rounds 2 --out out")
    run = fl.load_run("out/run")
    assert {array.ndim for array in run.weights().values()} == {4}
    assert [load_file(f"out/client-{site}.safetensors")["fc.bias"].shape for site in (1, 2)] == [(4,), (7,)]
    restored = float(re.findall(r"again: accuracy (\S+)", output)[0])
    assert restored == round(run.summary["clients"]["client-2"]["accuracy"], 3) > 0.5
