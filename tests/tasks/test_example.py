import io
import json

import pandas as pd
import pytest

from tests.needs import ROOT
from tests.runs.commands import in_process


@pytest.mark.usefixtures("clients_on_threads")
def test_the_shops_example_trains_over_a_broker_and_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    table, out = "examples/own_csv.csv", tmp_path / "shops"
    in_process("run", "--config", "examples/own_csv.toml", "--data", table, "--out", out)
    scores = json.loads((out / "summary.json").read_text())["metrics"]
    assert scores["rmse"] < scores["rmse_last"] / 2
    rows = pd.read_csv(io.StringIO(in_process("predict", out, table)))
    errors = rows.groupby("shop").next_loaves.shift() - rows.loaves
    assert errors.count() == 3 * (120 - 7)
    assert errors.abs().mean() < 10
