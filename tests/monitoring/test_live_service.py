"""A real service, watched by a real Prometheus."""

import json
import shutil
import subprocess
from contextlib import ExitStack, closing, suppress

import pytest

from sdflmq_pso.brokers.local import free_port, local_broker
from tests.faults.processes import until
from tests.monitoring.visitor import get, promtool, samples
from tests.needs import ROOT, need
from tests.service.plant import Plant

ODD = '<b>"kiln" \\ {{7*7}} 工場'


@pytest.fixture
def prometheus(tmp_path):
    """The shipped configuration, on other ports and at a quicker pace. Gives its URL and its target."""
    need(shutil.which("prometheus"), "Prometheus is not installed")
    own, target = (f"127.0.0.1:{free_port()}" for _ in range(2))
    config = shutil.copytree(ROOT / "monitoring", tmp_path / "monitoring") / "prometheus.yml"
    pace = "global: {scrape_interval: 250ms, evaluation_interval: 250ms}\n"
    config.write_text(pace + config.read_text().replace("127.0.0.1:9464", target))
    flags = f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={own}"
    with subprocess.Popen(["prometheus", *flags], stderr=subprocess.DEVNULL) as process:
        yield own, target
        process.kill()


def alerts(url):
    """Those whose condition holds, also if they have yet to fire."""
    with suppress(OSError, ValueError):
        found = json.loads(get(url, "/api/v1/alerts")[1])["data"]["alerts"]
        return {(alert["labels"]["alertname"], alert["labels"].get("client")) for alert in found}


def test_a_missing_client_and_a_lost_broker_show(prometheus, federation, tmp_path):
    watcher, address = prometheus
    with ExitStack() as running, closing(Plant(None, federation, tmp_path)) as plant:
        plant.broker = running.enter_context(local_broker()).url
        plant.serve("--min-clients", 2, "--http", address)
        _, kiln = plant.client("lathe"), plant.client(ODD)
        plant.version(1)
        until(lambda: samples(address).get(("sdflmq_client_live_version", ODD)) == 1, "the client holds it")
        assert (samples(address)["sdflmq_live_version"], get(address, "/healthz")[0]) == (1, 200)
        promtool("check", "metrics", text=get(address, "/metrics")[1])

        kiln.kill()
        missing = {("SdflmqClientMissing", ODD), ("SdflmqTooFewClients", None)}
        until(lambda: alerts(watcher) == missing, "Prometheus misses the client")
        page = get(address, "/")[1]
        assert ("&lt;b&gt;&#34;kiln" in page, '<b>"' in page, "missing" in page) == (True, False, True)

        running.close()
        until(lambda: alerts(watcher) == {("SdflmqServiceDown", None)}, "Prometheus sees the broker go")
        assert get(address, "/healthz")[0] == 503
