import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd

from tests.needs import ROOT


def command(*arguments):
    program = Path(sys.executable).with_name("sdflmq-pso")
    done = subprocess.run([program, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_shops_example_trains_over_a_broker_and_predicts(tmp_path):
    table, out = "examples/own_csv.csv", tmp_path / "shops"
    command("run", "--config", "examples/own_csv.toml", "--data", table, "--out", out)
    scores = json.loads((out / "summary.json").read_text())["metrics"]
    assert scores["rmse"] < scores["rmse_last"] / 2
    rows = pd.read_csv(io.StringIO(command("predict", out, table)))
    errors = rows.groupby("shop").next_loaves.shift() - rows.loaves
    assert errors.count() == 3 * (120 - 7)
    assert errors.abs().mean() < 10
