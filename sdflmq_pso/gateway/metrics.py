"""What a gateway shows at `--http`."""

from collections.abc import Iterator
from functools import partial

from prometheus_client import Metric

from sdflmq_pso.gateway.answers import ERROR_WINDOW
from sdflmq_pso.gateway.rejects import Flaw, Reject
from sdflmq_pso.gateway.sensors import Sensors
from sdflmq_pso.monitoring import Status, counter, gauge


def status(sensors: Sensors) -> Status:
    return Status(partial(_metrics, sensors), partial(_problems, sensors))


def _metrics(sensors: Sensors) -> Iterator[Metric]:
    counts, responder, store = sensors.tally.counts, sensors.responder, sensors.store
    live = responder.answerer
    yield gauge("gateway_connected", "1 while the sensors' broker is connected.", sensors.connected)
    yield counter("gateway_readings", "Readings stored since the start.", sensors.writer.count)
    yield counter("gateway_rejects", "Messages not stored.", {why: counts[why] for why in Reject}, "reason")
    yield counter(
        "gateway_flaws", "Oddities of stored readings.", {why: counts[why] for why in Flaw}, "reason"
    )
    yield counter("gateway_dropped", "Old readings deleted because the disk was full.", store.dropped)
    yield gauge("gateway_kept_readings", "Readings in the store.", store.count)
    yield gauge("gateway_topics", "Topics with readings.", sensors.intake.topics)
    yield counter("gateway_answers", "Answers published.", responder.answers)
    yield counter(
        "gateway_unanswered", "Readings that a live version could not answer.", responder.unanswered
    )
    yield counter("gateway_alarms", "Answers with an alarm.", responder.alarms)
    yield gauge("gateway_live_version", "The version that answers.", live.version if live else None)
    yield gauge(
        "gateway_live_error",
        f"The RMSE of the last {ERROR_WINDOW} answers whose truth is known, or the share of wrong classes.",
        live.error.value if live else None,
    )
    yield gauge(
        "gateway_baseline_error",
        "The RMSE of forecasting no change, on the same readings.",
        live.baseline.value if live else None,
    )


def _problems(sensors: Sensors) -> Iterator[str]:
    if not sensors.connected:
        yield f"the sensors' broker at {sensors.address} is not connected"
    if failure := sensors.writer.failure:
        yield failure
