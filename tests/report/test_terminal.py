"""A run's log lines and last lines."""

import logging
import re

from sdflmq_pso import load_run
from sdflmq_pso.api.progress import Lines, describe
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.report import write_report
from tests.report.folders import record, write_run

PAIR = {"a": None, "b": "a"}
WINS, LOSES = {"rmse": 1.0, "rmse_last": 2.0}, {"rmse": 3.0, "rmse_last": 2.0}


def warned(folder):
    """The lines between the outcome and the run folder, with only the place of each loss."""
    return [re.sub(r"^(  .*?): .*", r"\1", line) for line in describe(load_run(folder)).splitlines()[1:-1]]


def test_a_round_counts_those_who_were_not_drawn_its_roots_and_its_bytes(caplog):
    counts = {name: {"up": 500_000 * (name in "abc"), "down": 500_000} for name in "abcdef"}
    with caplog.at_level(logging.INFO):
        on_round = Lines(Settings(rounds=2)).round
        on_round(record(1, PAIR | {"c": None}, bytes=counts))
        on_round(record(2, {"a": None, "b": None}, site_bytes={"mill": {"up": 2000, "down": 3000}}))
    assert [message.split("  ")[3:] for message in caplog.messages] == [
        ["3 of 6 clients", "1.5 MB up, 3.0 MB down", "2 roots", "aggregators a"],
        ["2 clients", "sites' links 2.0 kB up, 3.0 kB down", "2 roots"],
    ]


def test_a_trial_that_paused_counts_its_own_rounds_also_after_a_resume(caplog, tmp_path):
    records = [record(number, PAIR, trial=trial) for number, trial in enumerate([1, 2, 1, 2, 2], 1)]
    write_run(tmp_path, records)
    settings = Settings(rounds=9, resume=True, out=tmp_path)
    with caplog.at_level(logging.INFO):
        on_round = Lines(settings).round
        for one in records[2:]:
            on_round(one)
    assert [message[:18] for message in caplog.messages] == [
        *("trial 1  round 2/9", "trial 2  round 2/9", "trial 2  round 3/9")
    ]


def test_a_model_that_wins_everywhere_gets_no_warning_and_the_report_comes_last(tmp_path):
    write_run(tmp_path, [record(1, PAIR, metrics=WINS, clients={"a": WINS, "b": {"rmse": None}})])
    page = write_report(tmp_path)
    assert describe(load_run(tmp_path)).splitlines()[1:] == [f"run folder: {tmp_path}", f"report: {page}"]
    assert "loses to" not in page.read_text()


def test_a_loss_at_one_client_is_named_although_the_model_wins_overall(tmp_path):
    write_run(tmp_path, [record(1, PAIR, metrics=WINS, clients={"factory": WINS, "home": LOSES})])
    assert warned(tmp_path) == ["warning: the model loses to its baseline at 1 of 2 clients", "  at home"]


def test_many_losses_take_few_lines_and_the_report_has_them_all(tmp_path):
    write_run(tmp_path, [record(1, PAIR, metrics=LOSES, clients={f"c{i}": LOSES for i in range(1, 31)})])
    assert warned(tmp_path) == [
        "warning: the model loses to its baseline overall and at 30 of 30 clients",
        "  overall",
        *(f"  at c{i}" for i in range(1, 6)),
        "  and 25 more, in the report",
    ]
    assert write_report(tmp_path).read_text().count("<li><bdi>at c") == 30


def test_a_run_that_was_stopped_between_evaluations_is_judged_by_the_last(tmp_path):
    records = [record(1, PAIR), record(2, PAIR, metrics=LOSES), record(3, PAIR)]
    write_run(tmp_path, records, status="stopped", evaluate_every=2)
    assert warned(tmp_path) == ["warning: the model of round 2 loses to its baseline overall", "  overall"]


def test_the_best_round_is_named_and_judged_too(tmp_path):
    records = [record(1, PAIR, metrics=WINS, clients={"a": LOSES})]
    records.append(record(2, PAIR, metrics=WINS, clients={"a": WINS}))
    write_run(tmp_path, records, summary={"best_round": 1})
    assert warned(tmp_path) == [
        "best: round 1, rmse 1, next-equals-last rmse 2",
        "warning: the best model, of round 1, loses to its baseline at 1 of 1 clients",
        "  at a",
    ]


def test_a_class_without_test_rows_is_named(tmp_path):
    metrics = {"confusion": [[3, 0, 0], [0, 2, 0], [0, 0, 0]]}
    write_run(
        tmp_path, [record(1, PAIR, metrics=metrics)], summary={"agreed": {"classes": ["a", "b", "<i>"]}}
    )
    (line,) = warned(tmp_path)
    assert line.startswith("warning: the test rows hold no example of 1 of the 3 classes (<i>)")
    assert "classes (&lt;i&gt;)" in write_report(tmp_path).read_text()
