"""A service after some nights."""

from sdflmq_pso.service.snapshot import ClientView, RunView, Snapshot
from sdflmq_pso.store.catalog import Failure, Version

DAY = 86_400
MARKUP = '<img src=x onerror=alert(1)> {{ 7*7 }} "\\ 工場'


def version(number, score, against=None, live_score=None, promoted=True):
    times = {"started": number * DAY, "finished": number * DAY + 60}
    scores = {"score": score, "compared_with": against, "live_score": live_score}
    outcome = {"promoted": promoted, "reason": "it is better" if promoted else "it is no better"}
    about = {"rounds": 10, "clients": 3, "metric": "rmse", "direction": "min"}
    return Version(version=number, run=number, **times, **scores, **outcome, **about)


BUSY = Snapshot(
    now=5 * DAY,
    federation="plant",
    task="csv",
    healthy=True,
    min_clients=2,
    live=2,
    live_since=2 * DAY + 60,
    versions=(version(1, 6.0), version(2, 4.5, 1, 5.0), version(3, 5.5, 2, 5.25, promoted=False)),
    failures=(Failure(run=4, started=4 * DAY, finished=4 * DAY + 60, reason=f"{MARKUP} has no rows"),),
    versions_total=3,
    failures_total=1,
    clients=(
        ClientView("lathe", True, True, "mill", 2),
        ClientView(MARKUP, True, False, MARKUP, 1),
        ClientView("kiln", False, True),
    ),
    run=RunView(5, 5 * DAY - 30, "training", 4, 10, {"rmse": 5.125}),
    next_run=6 * DAY,
    interval=DAY,
    epsilon=2.5,
    epsilon_budget=8,
)
NEW = Snapshot(now=0, federation="plant", task=None, healthy=False, min_clients=2)
