"""Reads a server on loopback as Prometheus would."""

import http.client
import shutil
import subprocess
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from tests.needs import need


def get(url, path, method="GET"):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def samples(url):
    """By a sample's name, followed by its labels' values if it has any."""
    families = text_string_to_metric_families(get(url, "/metrics")[1])
    return {
        (s.name, *s.labels.values()) if s.labels else s.name: s.value for f in families for s in f.samples
    }


def promtool(*arguments, text=""):
    need(shutil.which("promtool"), "promtool is not installed")
    done = subprocess.run(["promtool", *map(str, arguments)], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
