"""Several runs on one page."""

import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.report import write_comparison
from sdflmq_pso.report.groups import Compared, group_runs
from tests.report.folders import record, write_run
from tests.report.test_page import MARKUP, cells, fits

PAIR = {"a": None, "b": "a"}


def grouped(runs):
    compared = [Compared(name, Path(name), {"settings": settings}, []) for name, settings in runs.items()]
    return {group.label: [run.name for run in group.runs] for group in group_runs(compared)}


def learning(path, losses, **settings):
    records = [record(n, PAIR, metrics={"loss": loss}) for n, loss in enumerate(losses, 1)]
    return write_run(path, records, **settings)


def test_the_legend_names_what_differs_and_not_where_a_run_took_place():
    runs = {
        f"{lr}-{seed}": {"seed": seed, "params": {"lr": lr}, "federation": f"{lr}{seed}", "mask": lr == 2}
        for seed in (0, 1)
        for lr in (1, 2)
    }
    assert grouped(runs) == {
        "params.lr=1, no mask (2 seeds)": ["1-0", "1-1"],
        "params.lr=2, mask (2 seeds)": ["2-0", "2-1"],
    }


@pytest.mark.parametrize(
    ("runs", "labels"),
    [
        ({"a": {"seed": 0}, "b": {"seed": 1}}, ["all runs (2 seeds)"]),
        ({"a": {"seed": 0}, "b": {"seed": 0}}, ["a", "b"]),
        (
            {f"mu{mu}/{s}": {"seed": s} for mu in (0, 1) for s in (0, 1)},
            ["mu0/* (2 seeds)", "mu1/* (2 seeds)"],
        ),
        ({name: {"seed": 0, "engine": name} for name in ("x", "y")}, ["engine=x", "engine=y"]),
    ],
)
def test_runs_with_the_same_settings_and_seed_are_never_averaged(runs, labels):
    assert list(grouped(runs)) == labels


@given(
    st.lists(st.dictionaries(st.sampled_from([*"abcdef", "seed", "broker"]), st.integers(0, 2)), min_size=1)
)
def test_each_run_is_in_one_group_of_its_own_setting_and_no_two_labels_are_alike(settings):
    runs = {f"run-{i}": own for i, own in enumerate(settings)}
    groups = grouped(runs).values()
    assert sorted(name for names in groups for name in names) == sorted(runs)
    for names in groups:
        assert len({tuple(map(runs[name].get, "abcdef")) for name in names}) == 1
        assert len({runs[name].get("seed") for name in names}) == len(names)


def test_seeds_are_their_mean_with_a_band_and_come_first(visit, tmp_path):
    folders = [
        learning(tmp_path / "a", [4, 2], seed=0, optimiser=MARKUP[0]),
        learning(tmp_path / "b", [3, 3], seed=0, optimiser="fedavg"),
        learning(tmp_path / "c", [2, 0], seed=1, optimiser=MARKUP[0]),
    ]
    page = visit(write_comparison(folders, tmp_path / "all.html"), width=400)
    assert page.locator("section").first.get_attribute("id") == "learning"
    labels = [f"optimiser={MARKUP[0]} (2 seeds)", "optimiser=fedavg"]
    assert page.locator("#learning .key").all_text_contents() == labels
    # The axis runs from 0 at the bottom to 4 at the top.
    points = page.locator("#learning polygon, #learning polyline").evaluate_all(
        "shapes => shapes.map(shape => [...shape.points].map(point => 4 - point.y / 25))"
    )
    assert points == [[2, 0, 2, 4], [3, 1], [3, 3]]
    assert cells(page, "#means") == [[labels[0], "1 ± 1.4"], [labels[1], "3"]]
    assert fits(page)


def test_a_mean_that_lacks_a_diverged_seed_is_dashed(visit, tmp_path):
    losses = [[4, 3, 2], [2, 9, math.nan]]
    folders = [learning(tmp_path / str(seed), own, seed=seed) for seed, own in enumerate(losses)]
    page = visit(write_comparison(folders, tmp_path / "all.html"))
    assert page.locator("#learning .dashes circle").text_content().endswith("round 3: 2, in 1 of 2 seeds")
    assert page.locator("#learning g.line circle").count() == 2
    assert cells(page, "#means")[0][1] == "2, in 1 of 2 seeds"
