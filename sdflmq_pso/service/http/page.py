"""A service's one page, in the report's charts and styles."""

from collections import Counter
from collections.abc import Sequence

from sdflmq_pso.report.charts import GREY, Chart, Series
from sdflmq_pso.report.pages import figure, moment, natural, numbers, render
from sdflmq_pso.report.shares import epsilon
from sdflmq_pso.service.http.metrics import latest_live_score
from sdflmq_pso.service.snapshot import Snapshot
from sdflmq_pso.store.catalog import Version

_THEN_LIVE, _WENT_LIVE = 0, 2
_FAILURES = 10


def problems(now: Snapshot) -> list[str]:
    return (
        [] if now.healthy else ["the service is not connected to its broker, or does not hold its federation"]
    )


def page(now: Snapshot) -> str:
    newest = now.versions[-1].run if now.versions else 0
    held = Counter(client.live for client in now.clients)
    return render(
        "service.html",
        title=now.federation,
        now=now,
        problems=problems(now),
        tiles=_tiles(now),
        last_failure=now.failures[-1] if now.failures and now.failures[-1].run > newest else None,
        failures=now.failures[::-1][:_FAILURES],
        figures=numbers(now.run.metrics) if now.run else {},
        charts=_charts(now.versions, now.live),
        held=sorted(held.items(), key=lambda pair: (pair[0] != now.live, -(pair[0] or 0))),
        clients=sorted(now.clients, key=lambda c: (c.present, c.live == now.live, natural(c.name))),
    )


def _tiles(now: Snapshot) -> list[tuple[str, str]]:
    tiles = [("live version", str(now.live or "none"))]
    if now.live_since:
        tiles.append(("live since", moment(now.live_since)))
    tiles += [(f"its latest {name}", figure(score)) for name, score in latest_live_score(now).items()]
    tiles.append(("clients present", f"{sum(own.present for own in now.clients):,} of {len(now.clients):,}"))
    due = moment(now.next_run) if now.next_run else "by its schedule" if now.interval else "when asked"
    tiles.append(("next run", "none" if now.budget_spent else due))
    if now.epsilon_budget:
        tiles.append(("epsilon spent", f"{epsilon(now.epsilon or 0)} of {now.epsilon_budget:g}"))
    return tiles


def _charts(versions: Sequence[Version], live: int | None) -> list[Chart]:
    """One for each figure that versions were compared by, the latest first."""
    by_goal: dict[str, list[Version]] = {}
    for version in versions:
        if numbers({"score": version.score}):
            better = "higher" if version.direction == "max" else "lower"
            by_goal.setdefault(f"{version.metric}, {better} is better", []).append(version)
    return [_chart(goal, own, live) for goal, own in reversed(by_goal.items())]


def _chart(goal: str, versions: Sequence[Version], live: int | None) -> Chart:
    compared = [own for own in versions if numbers({"score": own.live_score})]
    series = [
        Series(
            "the version that was live, on the same data",
            [(own.version, own.live_score or 0.0) for own in compared],
            _THEN_LIVE,
            notes=[f"version {own.compared_with}: {figure(own.live_score)}" for own in compared],
        )
    ]
    for label, colour, promoted in (("went live", _WENT_LIVE, True), ("did not", GREY, False)):
        chosen = [own for own in versions if own.promoted == promoted]
        notes = [f"version {own.version}, {moment(own.finished)}: {figure(own.score)}" for own in chosen]
        points = [(own.version, own.score or 0.0) for own in chosen]
        series.append(Series(f"a new version that {label}", points, colour, "dots", notes))
    times = dict.fromkeys(moment(own.finished) for own in (versions[0], versions[-1]))
    return Chart(goal, series, f"version ({' to '.join(times)})", mark=(live, "live") if live else None)
