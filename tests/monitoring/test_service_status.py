"""What a service shows, as Prometheus and a browser see it."""

import re

import pytest

from sdflmq_pso.service.http import serving
from tests.monitoring.snapshots import BUSY, MARKUP, NEW
from tests.monitoring.visitor import get, promtool, samples
from tests.needs import ROOT
from tests.report.test_page import cells, fits

RULES = ROOT / "monitoring"


@pytest.fixture(scope="module")
def busy():
    with serving("127.0.0.1:0", lambda: BUSY) as url:
        yield url


def test_the_metrics_are_those_of_the_snapshot(busy):
    promtool("check", "metrics", text=get(busy, "/metrics")[1])
    expected = {
        "sdflmq_live_version": 2,
        ("sdflmq_live_score", "rmse"): 5.25,
        ("sdflmq_newest_version_score", "rmse"): 5.5,
        "sdflmq_failed_runs_total": 1,
        ("sdflmq_run_stage", "training"): 1,
        ("sdflmq_run_stage", "idle"): 0,
        "sdflmq_clients_missing": 1,
        ("sdflmq_client_present", "kiln"): 0,
        ("sdflmq_client_live_version", MARKUP): 1,
    }
    assert samples(busy).items() >= expected.items()


def test_a_new_service_without_its_broker_says_so():
    with serving("127.0.0.1:0", lambda: NEW) as url:
        found = samples(url)
        assert (found["sdflmq_live_version"], found["sdflmq_healthy"]) == (0, 0)
        assert not [name for name in found if "timestamp" in str(name)]
        assert get(url, "/healthz")[0] == 503
        assert "No run has made a version yet" in get(url, "/")[1]


def test_the_alerts_fire_when_they_should():
    promtool("check", "config", RULES / "prometheus.yml")
    promtool("test", "rules", RULES / "alerts_test.yml")


def test_the_alerts_and_the_manual_name_the_metrics_that_there_are(busy):
    served = {name if isinstance(name, str) else name[0] for name in samples(busy)}
    served = {name for name in served if name.startswith("sdflmq_")}
    rules, manual = (
        set(re.findall(r"sdflmq_(?!gateway)\w+", path.read_text()))
        for path in (RULES / "alerts.yml", ROOT / "docs/reference/metrics.md")
    )
    assert rules < served == manual


def test_the_page_shows_versions_clients_and_the_run_with_names_as_text(busy, browser):
    page, trouble = browser.new_page(viewport={"width": 400, "height": 800}), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.goto(busy)
    assert [(row[0], *row[4:]) for row in cells(page, "#versions")] == [
        ("3", "5.5", "5.25 version 2", "it is no better"),
        ("2 (live)", "4.5", "5 version 1", "it is better"),
        ("1", "6", "", "it is better"),
    ]
    assert cells(page, "#clients") == [
        ["kiln", "", "missing", ""],
        [MARKUP, MARKUP, "present, new", "1"],
        ["lathe", "mill", "present", "2"],
    ]
    assert page.locator("#history g.dots circle").count() == 3
    assert "4 of 10 rounds done" in page.inner_text("#run")
    assert page.inner_text("#reason") == f"The last run failed: {MARKUP} has no rows"
    assert fits(page)
    assert (page.locator("img, form, button, script").count(), trouble) == (0, [])
