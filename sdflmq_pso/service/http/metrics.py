"""A service's metrics for Prometheus. monitoring/alerts.yml goes by these names."""

from collections.abc import Iterator

from prometheus_client import Metric

from sdflmq_pso.monitoring import counter, gauge
from sdflmq_pso.service.snapshot import Snapshot

_STAGES = ("idle", "waiting", "training", "comparing")


def metrics(now: Snapshot) -> Iterator[Metric]:
    about = {(now.federation, now.task or ""): 1}
    yield gauge("service_info", "The federation and its built-in task.", about, "federation", "task")
    yield gauge("healthy", "1 while /healthz says ok.", now.healthy)
    yield from _versions(now)
    yield from _runs(now)
    yield from _clients(now)
    yield gauge("epsilon_spent", "The privacy budget spent in the service's life.", now.epsilon)
    yield gauge("epsilon_budget", "The privacy budget for the service's life.", now.epsilon_budget)
    spent = now.budget_spent if now.epsilon_budget else None
    yield gauge("budget_spent", "1 once the privacy budget allows no further run.", spent)


def latest_live_score(now: Snapshot) -> dict[str, float]:
    """By metric, the live version's score in the latest comparison that it was in, if there was one."""
    for version in reversed(now.versions) if now.live else ():
        score = {version.version: version.score, version.compared_with: version.live_score}.get(now.live)
        if version.metric and score is not None:
            return {version.metric: score}
    return {}


def _versions(now: Snapshot) -> Iterator[Metric]:
    newest = now.versions[-1] if now.versions else None
    yield gauge("live_version", "The number of the live version, or 0 if there is none.", now.live or 0)
    yield gauge("live_since_timestamp_seconds", "When the live version went live.", now.live_since)
    yield gauge("live_score", "The live version's latest score.", latest_live_score(now), "metric")
    score = {newest.metric: newest.score} if newest and newest.metric else {}
    yield gauge("newest_version_score", "The score of the newest version, live or not.", score, "metric")
    finished = newest.finished if newest else None
    yield gauge("newest_version_timestamp_seconds", "When a run last made a version.", finished)
    yield counter("versions", "Versions made, live or not.", now.versions_total)


def _runs(now: Snapshot) -> Iterator[Metric]:
    run = now.run
    yield counter("failed_runs", "Runs that made no version.", now.failures_total)
    stages = {stage: stage == (run.stage if run else "idle") for stage in _STAGES}
    yield gauge("run_stage", "1 for what the service is doing now.", stages, "stage")
    yield gauge("run_round", "The rounds that the current run has committed.", run.round if run else None)
    yield gauge("run_rounds", "The rounds that the current run is to have.", run.rounds if run else None)
    yield gauge("run_start_timestamp_seconds", "When the current run began.", run.started if run else None)
    yield gauge("next_run_timestamp_seconds", "When the next run is due.", now.next_run)
    yield gauge("schedule_interval_seconds", "The longest time between two scheduled runs.", now.interval)


def _clients(now: Snapshot) -> Iterator[Metric]:
    clients = now.clients
    yield gauge("clients_present", "Clients that are connected.", sum(own.present for own in clients))
    yield gauge("clients_missing", "Usual clients that are away.", sum(not own.present for own in clients))
    yield gauge("clients_needed", "Clients that a run needs.", now.min_clients)
    # A client's site may be known only while it is there, so a label for it would split the series.
    present = {own.name: own.present for own in clients}
    yield gauge("client_present", "1 if the client is connected, and 0 if it is missing.", present, "client")
    held = {own.name: own.live for own in clients}
    yield gauge("client_live_version", "The version that the client has said it holds.", held, "client")
