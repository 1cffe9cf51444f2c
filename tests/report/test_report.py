import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from sdflmq_pso import InputError
from sdflmq_pso.cli import app
from sdflmq_pso.report import write_report
from sdflmq_pso.report.charts import Chart, Series
from sdflmq_pso.report.roles import slowest_path
from tests.needs import ROOT
from tests.report.folders import record, write_run

PAIR = {"a": None, "b": "a"}


def report(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False).stdout.strip()


@pytest.fixture
def folder(tmp_path):
    return write_run(tmp_path / "run", [record(1, PAIR), record(2, PAIR)], {"a": {"train": 1.0}})


@given(
    st.lists(st.floats(-1e299, 1e299), min_size=1, max_size=20), st.booleans(), st.sampled_from([None, True])
)
def test_any_values_fit_their_chart(values, from_zero, log):
    chart = Chart("", [Series("", list(enumerate(values, 1)))], from_zero=from_zero, log=log)
    assert all(0 < x < 100 and 0 <= y <= 100 for x, y, _ in chart.dots(chart.series[0]))
    assert 2 <= len({label for _, label in chart.y.ticks}) == len(chart.y.ticks) <= 8


@pytest.mark.parametrize(("at", "sign"), [(1, -1), (7_777, 1), (19_998, -1)])
def test_a_long_line_is_thinned_but_keeps_any_spike(at, sign):
    series = Series("", [(x, 5 + (sign * 3 if x == at else x % 2)) for x in range(20_000)])
    assert {0, at, 19_999} <= set(series.drawn)
    assert len(series.drawn) <= 2002


def test_one_timeout_does_not_flatten_the_other_rounds():
    assert Chart("seconds", [Series("", [(1, 0.2), (2, 600.0), (3, 0.1)])]).title == "seconds (log scale)"


def test_the_slowest_path_adds_up_to_the_delay_although_a_notice_was_lost():
    parent = {"root": None, "left": "root", "right": "root", "x": "left", "y": "right"}
    path = slowest_path(record(1, parent, 10.0, notices={"x": 1, "left": 2, "y": 7, "root": 9}))
    assert path == {"root": 3, "right": 0, "y": 7}


@given(st.data(), st.integers(1, 12))
def test_the_slowest_path_of_any_forest_ends_at_its_latest_root(data, count):
    names = [str(i) for i in range(count)]
    parent = {name: data.draw(st.sampled_from([None, *names[:i]])) for i, name in enumerate(names)}
    arrivals = dict.fromkeys(names, 0)
    for name in reversed(names):
        below = [arrivals[child] for child in names if parent[child] == name]
        arrivals[name] = max(below, default=0) + data.draw(st.integers(1, 9))
    delay = max(arrivals.values())
    path = slowest_path(record(1, parent, delay, arrivals=arrivals))
    assert (sum(path.values()), arrivals[next(iter(path))]) == (delay, delay)
    assert [parent[name] for name in path] == [None, *path][:-1]


def test_the_page_grows_linearly_under_churn(tmp_path):
    def grown(rounds):
        trees = [{f"c{n}-{i}": f"c{n}-0" if i else None for i in range(10)} for n in range(rounds)]
        records = [
            record(n, tree, notices=dict.fromkeys(tree, 0.5), clients={name: {"loss": 1.0} for name in tree})
            for n, tree in enumerate(trees, 1)
        ]
        return write_report(write_run(tmp_path / str(rounds), records)).stat().st_size

    small, middle, large = map(grown, (70, 140, 210))
    assert large - middle < 1.05 * (middle - small)


@pytest.mark.parametrize(
    ("fields", "settings"),
    [({"clients": {name: {} for name in "abcdef"}}, {}), ({}, {"clients": 6}), ({}, {"min_clients": 6})],
)
def test_clients_that_were_never_drawn_to_train_are_counted(tmp_path, fields, settings):
    page = write_report(write_run(tmp_path, [record(1, PAIR, **fields)], **settings)).read_text()
    assert "<dt>clients</dt><dd>6</dd>" in page
    assert "<dt>in a usual round</dt><dd>2</dd>" in page


@pytest.mark.parametrize("name", ["run", "search"])
def test_a_folder_of_the_release_is_drawn_and_shows_that_its_model_loses(tmp_path, name):
    page = write_report(ROOT / "tests/release/stored/1f472e6" / name, tmp_path / "report.html").read_text()
    assert "The model loses to its baseline overall." in page


def test_what_a_resume_changed_is_listed(tmp_path):
    changes = [{"after_round": 1, "setting": "params.lr", "from": 0.1, "to": 0.01}]
    page = write_report(write_run(tmp_path, [record(1, PAIR)], summary={"changes": changes})).read_text()
    assert "After round 1, params.lr changed from 0.1 to 0.01." in page


def test_metrics_that_are_not_numbers_are_left_out(tmp_path):
    metrics = {"loss": math.nan, "huge": math.inf, "confusion": [[0, 0], [1, 2]], "accuracy": 0.5}
    page = write_report(write_run(tmp_path, [record(1, {"a": None}, metrics=metrics)])).read_text()
    assert ("accuracy by round" in page, "loss" in page, "huge" in page) == (True, False, False)


def test_a_run_that_was_cut_off_in_mid_write_is_drawn(folder):
    with (folder / "rounds.jsonl").open("a") as journal:
        journal.write('{"round": 3, "del')
    (folder / "checkpoint-2.safetensors").write_bytes(b"torn")
    page = write_report(folder).read_text()
    assert "<dt>rounds</dt><dd>2</dd>" in page
    assert f"The strategy left no estimates: {folder}/checkpoint-2.safetensors is damaged" in page


def test_the_command_draws_one_run_or_compares_several(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert report(folder) == str(folder / "report.html")
    assert report(folder, write_run(tmp_path / "other", [])) == "comparison.html"
    assert "2 runs compared" in (tmp_path / "comparison.html").read_text()
    assert report(folder, "--out", "mine.html") == "mine.html"
    assert (tmp_path / "mine.html").read_text() == (folder / "report.html").read_text()


def test_bad_input_is_named_and_loses_nothing(folder, tmp_path):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match="is not a run folder"):
        report(folder, tmp_path)
    with pytest.raises(InputError, match=r"must name an \.html file"):
        report(folder, "--out", folder / "summary.json")
    with pytest.raises(InputError, match="No such file"):
        report(folder, "--out", folder / "missing" / "report.html")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
