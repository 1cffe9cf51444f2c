"""Every file in examples/, and all that docs/tutorials/own-model.md and docs/guides/simulate.md show."""

import difflib
import re
import runpy

import pytest

import sdflmq_pso as fl
from sdflmq_pso.brokers.local import free_port, local_broker
from tests.needs import ROOT

EXAMPLES = ROOT / "examples"


def blocks(language, page="tutorials/own-model.md"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.M)


def finish(process):
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    return output


def federate(start, example, **settings):
    """The examples join the default federation, so each gets a broker of its own."""
    with local_broker() as broker:
        sites = [start(f"python examples/{example} --site {site} --broker {broker.url}") for site in (1, 2)]
        run = fl.coordinate(broker.url, min_clients=2, rounds=5, start_timeout=100, **settings)
        return run, [finish(site) for site in sites]


def test_the_twins_differ_by_what_the_manual_shows():
    twins = [(EXAMPLES / f"torch_{kind}.py").read_text().splitlines() for kind in ("plain", "federated")]
    changes = [line for line in difflib.unified_diff(*twins, n=0) if re.match(r"[-+][^-+]", line)]
    assert changes == blocks("diff")[0].splitlines()


def test_the_manual_from_top_to_bottom(start, monkeypatch):
    port = str(free_port())
    broker, federation = (block.replace("1883", port) for block in blocks("sh"))
    load, *rest = (block.replace("1883", port) for block in blocks("python"))
    assert port in start(broker).stdout.readline()
    processes = [start(line.removesuffix(" &")) for line in federation.splitlines()]
    for output in [finish(process) for process in processes][:2]:
        assert float(output.split()[-1]) > 0.9

    monkeypatch.setattr("sys.argv", ["torch_plain.py"])
    script = runpy.run_path("examples/torch_plain.py") | {"fl": fl}
    assert script["accuracy"] > 0.9
    exec(load, script)
    stored = fl.load_run("runs/first").weights()
    assert all(
        (tensor.numpy() == stored[name]).all() for name, tensor in script["model"].state_dict().items()
    )

    other = start(federation.splitlines()[1].removesuffix(" &"))
    exec("".join(rest), script)
    finish(other)
    assert script["run"].metrics["accuracy"] > 0.9


def test_numpy_client(start):
    run, outputs = federate(start, "numpy_client.py")
    assert run.weights()["weight"] == pytest.approx([2, -1, 0.5], abs=0.03)
    assert run.metrics["rmse"] == pytest.approx(0.1, abs=0.02)
    assert outputs[0] == outputs[1]


def test_flower_ported(start):
    run, _ = federate(start, "flower_ported.py", params={"epochs": 20})
    assert run.metrics["accuracy"] > 0.95
    assert run.rounds[-1].examples == 800
    assert run.metrics["train_error"] < run.rounds[0].metrics["train_error"]


@pytest.mark.usefixtures("clients_on_threads")
def test_sklearn_digits(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "sklearn_digits.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.85


@pytest.mark.soak
def test_the_simulation_in_the_manual_on_dask(start, tmp_path):
    function, *_, on_dask = blocks("python", "guides/simulate.md")
    script = function[: function.index("run = fl.run(")] + on_dask
    (tmp_path / "script.py").write_text(script)
    finish(start("python script.py"))
    run = fl.load_run(*(tmp_path / "runs").iterdir())
    assert (run.status, [len(record.contributors) for record in run.rounds]) == ("finished", [50] * 5)


def test_own_strategy(start):
    own, random = map(int, re.findall(r": (\d+) s", finish(start("python examples/own_strategy.py"))))
    assert own < random


def test_demo(start):
    finish(start("sdflmq-pso run --config examples/demo.toml --rounds 2 --out demo"))
    run = fl.load_run("demo")
    assert (run.status, len(run.rounds)) == ("finished", 2)
    assert "Delay and roles by round" in (run.folder / "report.html").read_text()


def test_no_example_goes_untested():
    """Some examples run with the tests of their own topics."""
    tests = "".join(path.read_text() for path in (ROOT / "tests").glob("*/test_*.py")) + blocks("sh")[1]
    assert [path.name for path in EXAMPLES.glob("[!._]*.*") if path.stem not in tests] == []
