"""What a service shows under `--http`. Each answer is made from one snapshot."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from sdflmq_pso.monitoring import Status, serve_http
from sdflmq_pso.service.http.metrics import metrics
from sdflmq_pso.service.http.page import page, problems
from sdflmq_pso.service.snapshot import Snapshot


def serving(address: str, snapshot: Callable[[], Snapshot]) -> AbstractContextManager[str | None]:
    status = Status(lambda: metrics(snapshot()), lambda: problems(snapshot()), lambda: page(snapshot()))
    return serve_http(address, status)
