"""A whole gateway: its sensors' side, and the client that trains on the readings and gets each version."""

import logging
import threading
from contextlib import ExitStack
from importlib.util import find_spec

from sdflmq_pso.errors import Error, require_extras
from sdflmq_pso.gateway.sensors import Sensors
from sdflmq_pso.runtime.member import Member
from sdflmq_pso.runtime.task_client import serve
from sdflmq_pso.settings.gateway import GatewaySettings
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tasks import ClientData, TaskModel

log = logging.getLogger(__name__)


def run_gateway(settings: GatewaySettings, stop: threading.Event | None = None) -> None:
    """Return once `stop` is set. Training is on the calling thread."""
    require_extras("a gateway", "tables")
    if not find_spec("torch"):
        log.warning("%s runs without torch, so it can learn kind=anomaly and no other kind", settings.name)
    ended, failures = threading.Event(), list[Error]()

    def fail(error: Error) -> None:
        failures.append(error)
        ended.set()

    def on_join(member: Member) -> None:
        def watch() -> None:
            # The caller's event may be shared by several gateways, so this one never sets it.
            while not (ended.wait(0.2 if stop else None) or (stop and stop.is_set())):
                pass
            member.abandon()

        # The member has handed over the stored version by now, so the broker's backlog gets answers too.
        sensors.connect()
        threading.Thread(target=watch, name="sdflmq-gateway", daemon=True).start()

    def on_live(version: LiveVersion) -> None:
        sensors.use(
            version.number, TaskModel(version.task or "", version.params, version.agreed, version.weights)
        )

    with ExitStack() as held:
        sensors = held.enter_context(Sensors(settings, fail))
        held.callback(ended.set)
        if settings.http:
            from sdflmq_pso.gateway.metrics import status
            from sdflmq_pso.monitoring import serve_http

            held.enter_context(serve_http(settings.http, status(sensors)))
        serve(
            settings, ClientData(settings.name, source=sensors.history), on_join, on_live=on_live, stays=True
        )
    if failures:
        raise failures[0]
