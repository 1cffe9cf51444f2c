"""What a run says, and how a command takes signals and lost readers."""

import logging
import os
import signal
import subprocess
import sys

import pytest

import sdflmq_pso as fl
from sdflmq_pso.api.progress import Lines
from sdflmq_pso.api.protections import readers
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.report import write_comparison, write_report
from tests.report.folders import record, write_run
from tests.runs.commands import COMMAND

TINY = ["run", "--clients", "2", "--neurons", "2", "--param", "steps=1"]
# Hides the extras, as in the light install. The processes also start in a fraction of the time.
LIGHT = """
from importlib.machinery import PathFinder
find, hidden = PathFinder.find_spec, {"torch", "pandas", "docker", "onnx", "mlflow", "openpyxl", "pooch"}
PathFinder.find_spec = lambda name, *rest, **more: None if name in hidden else find(name, *rest, **more)
"""


@pytest.fixture
def light(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LIGHT)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    return {"env": os.environ | {"PYTHONPATH": path}, "cwd": tmp_path, "text": True}


def test_python_callers_get_the_lines_without_logging_and_can_silence_them(light):
    code = (
        "import sys, sdflmq_pso as fl\n"
        "for quiet in (False, True):\n"
        "    fl.run(clients=2, rounds=1, neurons=2, params={'lr': 1e-9}, quiet=quiet)\n"
        "    print('END', file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, **light)
    loud, quiet, _ = done.stderr.split("END\n")
    for text in ("who can read a client's update: the broker", "round 1/1  delay", "loses to its baseline"):
        assert (loud.count(text), quiet.count(text)) == (1, 0)
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("logger", "level", "printed", "logged"),
    [(None, logging.WARNING, 1, 0), (None, logging.INFO, 0, 1), ("sdflmq_pso", logging.WARNING, 0, 0)],
)
def test_a_line_shows_once_unless_the_program_has_chosen_otherwise(
    caplog, capsys, logger, level, printed, logged
):
    with caplog.at_level(level, logger):
        Lines(Settings()).round(record(1, {"a": None}))
    assert (capsys.readouterr().err.count("round 1/10"), len(caplog.messages)) == (printed, logged)


def test_who_can_read_updates():
    assert readers(Settings()).startswith("the broker, the aggregators (any client may be one) and the coord")
    assert "(hub-*) and the coordinator, but not the broker" in readers(
        Settings(seal=True, aggregators="hub-*")
    )
    assert readers(Settings(epsilon=1, delta=1e-5, clip=1)).startswith("nobody")


def test_a_run_without_figures_is_told_and_drawn(tmp_path, caplog):
    pair = {"a": None, "b": "a"}
    hidden = {"metrics": {}, "examples": 0, "clients": {"a": {}, "b": {}}}
    records = [record(n, pair, epsilon=float(n), **hidden) for n in (1, 2)]
    folders = [write_run(tmp_path / name, records, epsilon=2, delta=1e-5, clip=1) for name in "xy"]
    with caplog.at_level(logging.INFO):
        (lines := Lines(Settings(rounds=2))).round(records[0])
        lines.end(fl.load_run(folders[0]))
    assert caplog.messages[:-1] == [
        "round 1/2  delay 1.00 s  epsilon 1  2 clients  aggregators a",
        "finished after 2 rounds, with 2.0 s of delay",
        "privacy: epsilon 2 of 2, at delta 1e-05",
    ]
    page = write_report(folders[0]).read_text()
    assert ("epsilon spent" in page, "Scores by client" in page, "counted in no round" in page) == (
        True,
        False,
        False,
    )
    assert "Final metrics" not in write_comparison(folders, tmp_path / "both.html").read_text()


@pytest.mark.parametrize("ignored", [False, True], ids=["terminal", "nohup"])
def test_a_hangup_stops_a_run_in_order_unless_it_is_ignored(light, tmp_path, ignored):
    words = [
        *(["nohup"] if ignored else []),
        *COMMAND,
        *TINY,
        "--out",
        "run",
        "--rounds",
        "20" if ignored else "9999",
    ]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **light) as process:
        next(line for line in process.stderr if "round 1/" in line)
        process.stderr.close()
        process.send_signal(signal.SIGHUP)
    outcome = process.returncode, fl.load_run(tmp_path / "run").status
    assert outcome == ((0, "finished") if ignored else (130, "stopped"))


@pytest.mark.parametrize("module", ["typer", "pydantic", "numpy"])
def test_ctrl_c_while_a_library_loads_prints_no_traceback(light, tmp_path, module):
    (tmp_path / f"{module}.py").write_text(
        "import signal\ntry: signal.raise_signal(signal.SIGINT)\n"
        "except KeyboardInterrupt: raise ImportError('as an extension module does')"
    )
    done = subprocess.run([*COMMAND, *TINY], capture_output=True, **light)
    assert (done.returncode, done.stderr) == (130, "")


@pytest.mark.parametrize("closing", ["| true", ">&- 2>&-"])
def test_a_finished_run_exits_with_0_though_nobody_reads_it(light, tmp_path, closing):
    words = [
        "bash",
        "-o",
        "pipefail",
        "-c",
        f'"$@" {closing}',
        "-",
        *COMMAND,
        *TINY,
        "--rounds",
        "1",
        "--out",
        "run",
    ]
    assert subprocess.run(words, **light).returncode == 0
    assert fl.load_run(tmp_path / "run").status == "finished"
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        ("fleet check", "docker"),
        ("data", "data"),
        *((f"run --task {task}", "torch,tables") for task in ("traffic", "csv")),
        ("predict run new.csv", "tables"),
        ("run --track mlflow", "mlflow"),
    ],
)
def test_a_missing_extra_is_named(light, words, extra):
    done = subprocess.run([*COMMAND, *words.split()], capture_output=True, **light)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line.partition(": pip ")[2]) == (2, f"install 'sdflmq-pso[{extra}]'")
