"""Who counted, and the privacy spent: in the log, in the last lines and on the page."""

import logging

import pytest

from sdflmq_pso import load_run
from sdflmq_pso.api.progress import Lines, describe
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.report import write_comparison, write_report
from tests.report.folders import record, write_run
from tests.report.test_page import MARKUP, READ_STRIPS, cells, fits

FAST = {"press": None, "lathe": "press"}
ALL = FAST | {"kiln": "press"}


def with_a_slow_kiln():
    halves, thirds = dict.fromkeys(FAST, 1 / 2), dict.fromkeys(ALL, 1 / 3)
    first = record(1, FAST, missed=["kiln"], weights=halves, clipped=["lathe"])
    later = {"contributors": list(ALL), "weights": thirds, "clipped": ["lathe"]}
    return [first, *(record(n, FAST, late={"kiln": n - 1}, **later) for n in (2, 3, 4))]


def last_lines(folder):
    return describe(load_run(folder)).splitlines()[1:-1]


def test_a_rounds_line_names_the_exceptions_and_rounds_epsilon_up(caplog):
    with caplog.at_level(logging.INFO):
        on_round = Lines(Settings()).round
        for one in [*with_a_slow_kiln()[::2], record(5, FAST, capped=["press"], epsilon=1.2341)]:
            on_round(one)
    assert [message.split("  ")[3:-1] for message in caplog.messages] == [
        ["2 of 3 clients", "without kiln", "clipped lathe"],
        ["3 clients", "late kiln (2 behind)", "clipped lathe"],
        ["epsilon 1.235", "2 clients", "capped press"],
    ]


def test_the_last_lines_give_the_shares_only_under_an_option_that_shifts_them(tmp_path):
    assert last_lines(write_run(tmp_path / "plain", with_a_slow_kiln())) == []
    assert last_lines(write_run(tmp_path / "grace", with_a_slow_kiln(), grace=0.0)) == [
        "who counted:",
        "  client  rounds  weight  late  clipped",
        "  kiln    75%     25%     3     0",
        "  lathe   100%    37.5%   0     4",
        "  press   100%    37.5%   0     0",
    ]


def test_the_page_has_the_shares_and_marks_the_late_rounds(visit, tmp_path):
    page = visit(write_report(write_run(tmp_path, with_a_slow_kiln())), width=380)
    assert cells(page, "#shares")[:2] == [
        ["kiln", "75%", "25%", "3", "3", "0"],
        ["lathe", "100%", "37.5%", "0", "0", "4"],
    ]
    assert page.evaluate(READ_STRIPS)["kiln"] == ["too late to count", *["an earlier update was used"] * 3]
    assert fits(page)


@pytest.mark.parametrize(
    ("fields", "settings", "warned"),
    [
        ({"parent": FAST, "missed": ["kiln"]}, {"fraction": 0.9}, True),
        ({"parent": ALL, "weights": {"press": 0.5, "lathe": 0.5, "kiln": 0}}, {}, True),
        ({"parent": FAST, "bytes": {"kiln": {"down": 9}}}, {}, True),
        ({"parent": FAST, "bytes": {"kiln": {"down": 9}}}, {"fraction": 0.5}, False),
        ({"parent": ALL}, {}, False),
    ],
    ids=["too late", "no examples", "never free to be asked", "not drawn", "counted once"],
)
def test_a_client_that_never_counts_gets_a_warning(tmp_path, fields, settings, warned):
    write_run(tmp_path, [record(1, **fields), record(2, FAST, clients={"newcomer": {}})], **settings)
    warning = "kiln counted in no round, so the model has nothing of its data"
    assert last_lines(tmp_path) == [f"warning: {warning}"] * warned
    assert (warning in write_report(tmp_path).read_text()) == warned


def test_a_masked_run_shows_the_most_that_it_has_spent_and_no_weights(tmp_path):
    records = [record(1, ALL, epsilon=1.5), record(2, FAST, epsilon=2.25)]
    private = {"epsilon": 8.0, "delta": 1e-5, "clip": 1.0}
    folder = write_run(tmp_path / "a", records, summary={"epsilon": 2.75}, **private)
    assert last_lines(folder)[:4] == [
        *("privacy: epsilon 2.75 of 8, at delta 1e-05", "who counted:", "  client  rounds", "  kiln    50%")
    ]
    page = write_report(folder).read_text()
    assert "<dt>epsilon spent</dt><dd>2.75 of 8" in page
    assert "round 2: 2.25" in page
    assert "share of weight" not in page
    cut_off = write_run(tmp_path / "b", records, **private)
    assert "2.25 of 8" in write_comparison([folder, cut_off], tmp_path / "both.html").read_text()


@pytest.mark.parametrize("parent", [{}, ALL], ids=["no tree", "a tree"])
def test_a_round_without_a_sum_says_so_and_calls_nobody_late(visit, tmp_path, caplog, parent):
    shut = record(2, parent, contributors=[], missed=list(ALL), examples=0, epsilon=2.0)
    with caplog.at_level(logging.INFO):
        on_round = Lines(Settings()).round
        on_round(shut)
    assert "0 of 3 clients  no sum, so the model stays" in caplog.text
    assert "without" not in caplog.text
    page = visit(write_report(write_run(tmp_path, [record(1, ALL, epsilon=1.0), shut])))
    assert "the model stayed" in page.inner_text("#verdict")
    assert "too late to count" not in page.inner_text("#delay")


def test_many_clients_take_few_lines_and_their_names_stay_text(visit, tmp_path):
    names = [*MARKUP, "\x1b[2J", *(f"c{i}" for i in range(30))]
    star = dict.fromkeys(names, "c0") | {"c0": None}
    write_run(tmp_path, [record(1, star, contributors=names[6:], missed=names[:6])], grace=1.0)
    lines = last_lines(tmp_path)
    assert (len(lines), lines[-2]) == (14, "  and 26 more, in the report")
    assert "\x1b" not in "".join(lines)
    assert {row[0] for row in cells(visit(write_report(tmp_path)), "#shares")} == set(names)
