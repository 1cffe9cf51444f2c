"""The report as a browser shows it."""

import pytest

from sdflmq_pso.report import write_comparison, write_report
from sdflmq_pso.store.reading import read_rounds
from sdflmq_pso.store.trials import Trial
from tests.report.folders import record, simulated_run, sited_run, write_run, write_search

STAR, CHAIN = {"a": None, "b": "a", "c": "a"}, {"b": None, "c": "b", "a": "c"}
MARKUP = ["<img src=x onerror=alert(1)>", "<!--<script>", "{{ 7*7 }} &amp; \"'", "__proto__", "工場 🏭"]

READ_STRIPS = """() => {
  const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const read = (paint) => (pen.clearRect(0, 0, 1, 1), paint(), String(pen.getImageData(0, 0, 1, 1).data));
  const roles = {};
  for (const key of document.querySelectorAll(".legend .key")) {
    pen.fillStyle = getComputedStyle(key, "::before").backgroundColor;
    roles[read(() => pen.fillRect(0, 0, 1, 1))] = key.textContent;
  }
  return Object.fromEntries([...document.querySelectorAll("#roles canvas")].map((strip) => [
    strip.previousSibling.textContent,
    Array.from({length: strip.width}, (_, x) => roles[read(() => pen.drawImage(strip, -x, 0))]),
  ]));
}"""


def cells(page, table):
    return page.locator(f"{table} tbody tr:visible").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture
def small(tmp_path):
    records = [
        record(1, STAR, 4.0, notices={"b": 1.0, "c": 3.0, "a": 3.5}),
        record(2, CHAIN, 3.0, notices={"a": 0.5, "c": 2.5, "b": 2.75}),
        record(3, {"a": None, "b": "a"}, 2.0, attempts=2, failed={"c": "it died"}),
        record(4, {"a": None, "b": "a"}, 1.0),
    ]
    return write_run(tmp_path / "small", records, {"a": {"train": 0.25}, "b": {"train": 2.0}})


def test_delays_are_drawn_to_the_scale_of_their_axis(visit, small):
    page = visit(write_report(small))
    ticks = page.locator("#delay text[x='-8']").all()
    heights = {float(tick.text_content()): float(tick.get_attribute("y")[:-1]) for tick in ticks}
    drawn = [float(dot.get_attribute("cy")[:-1]) for dot in page.locator("#delay .line circle").all()]
    assert drawn == [heights[delay] for delay in (4, 3, 2, 1)]
    assert page.locator("#delay g.alarms title").all_text_contents() == ["round 3: 2 attempts; c: it died"]
    assert page.locator("#learning figcaption").all_inner_texts() == ["loss"]


def test_every_role_has_the_colour_of_its_key(visit, small):
    page = visit(write_report(small))
    assert page.evaluate(READ_STRIPS) == {
        "a": ["root", "trainer", "root", "root"],
        "b": ["trainer", "root", "trainer", "trainer"],
        "c": ["trainer", "aggregator", "failed", "took no part"],
    }


def test_any_round_shows_its_tree_and_whom_it_waited_for(visit, small):
    page = visit(write_report(small))
    assert page.inner_text("#verdict") == "Delay 1 s."
    page.fill("#number", "2")
    assert "waited for c, which took 2 s after its latest child" in page.inner_text("#verdict")
    assert page.locator("#outline bdi").all_inner_texts() == ["b", "c", "a"]
    page.locator("#roles canvas").first.click(position={"x": 5, "y": 5})
    assert "waited for c, which took 3 s to train" in page.inner_text("#verdict")
    assert page.locator("#drawing text.late").all_text_contents() == ["c"]
    page.fill("#slider", "3")
    assert "It took 2 attempts; c: it died" in page.inner_text("#verdict")


def test_beliefs_are_marked_as_estimates_and_sort(visit, small):
    page = visit(write_report(small), width=380)
    page.get_by_role("button", name="train estimate").click()
    assert cells(page, "#clients") == [
        ["b", "4", "1", "0", "0", "≈ 2"],
        ["a", "4", "3", "0", "0", "≈ 0.25"],
        ["c", "2", "1", "3", "1", ""],
    ]
    assert fits(page)


def test_853_clients_stay_readable(visit, tmp_path):
    folder = simulated_run(tmp_path / "big", 853, 4)
    page = visit(write_report(folder))
    assert page.locator("#drawing circle").count() == 853
    assert page.locator("#drawing text").count() <= 2
    assert 3 < page.locator("#outline .row:visible").count() < 60
    assert page.locator("#outline bdi").count() == len(read_rounds(folder)[-1].parent)
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    assert fits(page)
    page.fill("#delay input", "T-0852")
    assert page.locator("#roles > div:visible").all_inner_texts() == ["client-0852"]
    page.wait_for_selector("#roles > div:visible canvas")
    assert len(strips := page.evaluate(READ_STRIPS)) < 100
    assert "took no part" not in strips["client-0852"]
    page.fill("#clients input", "0007")
    assert [row[0] for row in cells(page, "#clients")] == ["client-0007"]


def test_several_roots_hang_from_the_coordinator(visit, tmp_path):
    forest = {"a": None, "b": "a", "c": None}
    times = {"notices": {"a": 2.0, "b": 1.0, "c": 0.5}, "arrivals": {"a": 2.5, "b": 1.5, "c": 9.0}}
    page = visit(write_report(write_run(tmp_path, [record(1, STAR), record(2, forest, 9.0, **times)])))
    assert page.evaluate(READ_STRIPS) == {"a": ["root"] * 2, "b": ["trainer"] * 2, "c": ["trainer", "root"]}
    assert page.locator("#outline bdi").all_inner_texts() == ["coordinator", "c", "a", "b"]
    assert page.locator("#drawing circle.root").count() == 2
    assert "waited for c, which took 9 s to train and send" in page.inner_text("#verdict")


def test_clients_are_grouped_by_site_with_the_bytes_on_its_link(visit, tmp_path):
    page = visit(write_report(sited_run(tmp_path, {"mill": 1, "farm": 2})), width=380)
    assert page.locator("#roles > *").all_inner_texts() == [
        *("site farm", "farm-0", "farm-1", "site mill", "mill-0", "no site", "loner-0")
    ]
    assert page.locator("#outline bdi").all_inner_texts() == [
        *("coordinator", "loner-0", "site farm", "farm-0", "farm-1", "site mill", "mill-0")
    ]
    assert cells(page, "#sites") == [
        ["farm", "2", "1.0 MB", "2.0 MB", "3.0 MB", "6.0 MB"],
        ["mill", "1", "1.0 MB", "1.0 MB", "3.0 MB", "3.0 MB"],
    ]
    assert cells(page, "#clients")[0] == ["farm-0", "farm", "3", "3", "0", "0", "1.0 MB", "2.0 MB"]
    assert "down, round 3: 5.0 MB" in page.locator("#traffic title").all_text_contents()
    assert fits(page)


def test_the_spread_the_baseline_and_the_best_round_are_drawn(visit, tmp_path):
    def scored(number):
        clients = {f"c{i}": {"rmse": float(i * number), "rmse_last": 9.0} for i in range(1, 6)}
        return record(number, STAR, metrics={"rmse": 3.0 * number, "rmse_last": 9.0}, clients=clients)

    page = visit(write_report(write_run(tmp_path, [scored(1), scored(2)], summary={"best_round": 1})))
    chart = page.locator("#learning figure")
    ticks = chart.locator("text[x='-8']").all()
    top = max(float(tick.text_content()) for tick in ticks)

    def edges(kind):
        points = chart.locator(f"g.{kind} polygon").get_attribute("points").split()
        return [round(top * (1 - float(point.split(",")[1]) / 100), 3) for point in points]

    assert (edges("band"), edges("core")) == ([1, 2, 10, 5], [2, 4, 8, 4])
    notes = chart.locator("circle").all_text_contents()
    assert notes[1:] == ["round 2: 6; from 2 at c1 to 10 at c5", "round 2: 9"]
    assert chart.locator(".mark line").get_attribute("x1") == chart.locator("circle").first.get_attribute(
        "cx"
    )
    assert "The model loses to its baseline at 1 of 5 clients" in page.inner_text(".baseline summary")
    assert cells(page, "#scores")[:2] == [["c5", "10", "9", "loses"], ["c1", "2", "9", ""]]


def test_users_text_stays_text(visit, tmp_path):
    end = "</script></title><script>alert(1)</script>"
    parent = dict.fromkeys(MARKUP, MARKUP[0]) | {MARKUP[0]: None}
    fields = {
        "clients": {name: {end: 1.0, "rmse": 2.0, "rmse_last": 1.0} for name in MARKUP},
        "sites": dict.fromkeys(MARKUP, end),
        "site_bytes": {end: {"up": 1, "down": 0}},
    }
    records = [record(1, parent, attempts=2, failed={MARKUP[1]: end}, metrics={end: 1.0}, **fields)]
    beliefs = {name: {end: 1.0} for name in MARKUP}
    folder = write_run(tmp_path / MARKUP[0], records, beliefs, "failed", end, federation=end)
    page = visit(write_report(folder))
    for place in ("#roles", "#outline .row:not(.place)", "#clients", "#scores"):
        assert sorted(page.locator(f"{place} bdi").all_text_contents()) == sorted(MARKUP)
    assert (
        page.inner_text("#reason")
        == page.inner_text("#learning figcaption b")
        == page.inner_text("#sites bdi")
        == end
    )
    assert end in page.inner_text("#verdict")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)
    page = visit(write_comparison([folder, write_run(tmp_path / "other", [])], tmp_path / "both.html"))
    assert page.locator("#runs thead th").all_text_contents() == ["", MARKUP[0], "other"]
    assert page.locator("img, script").count() == 0


def test_a_run_that_failed_before_its_first_round_says_why(visit, tmp_path):
    page = visit(write_report(write_run(tmp_path, [], status="failed", reason="nobody came")))
    assert (page.inner_text("#status"), page.inner_text("#reason")) == ("failed", "nobody came")
    assert "No round was committed" in page.inner_text("main")


def trial(number, score, status="finished", **fields):
    swarm = {"particle": (number - 1) % 2 + 1, "iteration": (number + 1) // 2}
    place = {"config": {"neurons": 10 * number}, "position": {"neurons": 10.0 * number}}
    return Trial(
        trial=number,
        score=score,
        curve=[score],
        rounds=1,
        status=status,
        first_round=number,
        **swarm | place | fields,
    )


def test_a_search_shows_its_progress_paths_and_trials(visit, tmp_path):
    trials = [trial(1, None, "failed", reason="<b>"), trial(2, 0.5), trial(3, 0.25), trial(4, 0.75, "pruned")]
    folder = write_search(tmp_path / "search", trials, best=3)
    page = visit(write_report(folder))
    assert (
        page.inner_text("#best")
        == "The best is trial 3, which scored 0.25 on validation data with neurons 30."
    )
    assert page.locator("#search g.steps circle").all_text_contents() == ["trial 2: 0.5", "trial 3: 0.25"]
    assert [path.locator("circle").all_text_contents() for path in page.locator("#particles g").all()] == [
        ["iteration 1: 10", "iteration 2: 30"],
        ["iteration 1: 20", "iteration 2: 40"],
    ]
    assert cells(page, "#trials")[0] == ["1", "10", "", "1", "failed: <b>", "1"]
    assert page.locator("#trials .best td").first.inner_text() == "3"
    page = visit(write_comparison([folder, write_search(tmp_path / "empty", [])], tmp_path / "both.html"))
    assert ["best config", "neurons 30", ""] in cells(page, "#runs")
    assert page.locator("#search polyline").count() == 1


def test_a_comparison_names_what_differs(visit, small, tmp_path):
    other = write_run(tmp_path / "elsewhere" / "small", [record(1, STAR, 7.0)], placement="random")
    page = visit(write_comparison([small, other], tmp_path / "both.html"))
    assert page.locator("#runs thead th").all_text_contents() == ["", "small", "elsewhere/small"]
    rows = cells(page, "#runs")
    assert ["total delay", "10 s", "7 s"] in rows
    assert rows[-2:] == [["Settings that differ"], ["placement", "pso", "random"]]
    assert page.locator("#delay polyline").count() == 4
