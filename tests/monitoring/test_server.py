"""The server behind `--http`."""

import socket
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.errors import InputError
from sdflmq_pso.monitoring import MAX_VISITORS, Status, counter, gauge, serve_http
from sdflmq_pso.settings.monitoring import MonitoringSettings, host_and_port
from tests.monitoring.visitor import get, samples

ANY_PORT = "127.0.0.1:0"
QUIET = Status(list, list)


def test_without_an_address_nothing_listens(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    with serve_http(MonitoringSettings().http, QUIET) as url:
        assert url is None


@pytest.mark.parametrize(
    "address", ["", "9464", ":9464", "here", "here:http", "here:65536", "::1:80", "a b:1"]
)
def test_a_bad_address_is_refused_with_an_example(address):
    with pytest.raises(InputError, match=r"http must be HOST:PORT, such as 127\.0\.0\.1:9464"):
        MonitoringSettings.checked({"http": address})


def test_an_address_may_be_pasted_from_a_browser():
    assert host_and_port(" http://localhost:9464/") == ("localhost", 9464)
    assert host_and_port("[::1]:80") == ("::1", 80)


def test_a_busy_port_is_named_and_is_free_again_afterwards():
    with serve_http(ANY_PORT, QUIET) as url:
        assert get(url, "/healthz") == (200, "ok\n")
        with pytest.raises(InputError, match=f"cannot listen at {url}: .*in use"), serve_http(url, QUIET):
            pass
    with serve_http(url, QUIET) as again:
        assert again == url


def test_health_follows_the_problems_and_a_failing_function_is_no_success():
    problems = []
    with serve_http(ANY_PORT, Status(list, lambda: problems, lambda: 1 / 0)) as url:
        assert get(url, "/healthz?verbose") == (200, "ok\n")
        problems.append("the broker is away")
        assert get(url, "/healthz") == (503, "the broker is away\n")
        assert get(url, "/healthz", "HEAD") == (503, "")
        assert [get(url, path)[0] for path in ("/", "/runs/1/summary.json")] == [500, 404]
        assert get(url, "/", "POST")[0] == 501


def test_slow_visitors_hold_up_neither_others_nor_the_end():
    release = threading.Event()
    status = Status(list, list, lambda: str(release.wait()))
    with ExitStack() as stack:
        stack.callback(release.set)
        with serve_http(ANY_PORT, status) as url:
            slow = []
            for request in [b"GET /met"] * (2 * MAX_VISITORS) + [b"GET / HTTP/1.0\r\n\r\n"]:
                slow.append(stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port))))
                slow[-1].sendall(request)
            assert get(url, "/healthz") == (200, "ok\n")
            # Far sooner than it would have timed out.
            slow[0].settimeout(5)
            assert slow[0].recv(1) == b""


def test_any_label_comes_back_as_it_was_and_an_unknown_value_is_left_out():
    counts = {}

    def metrics():
        return [counter("readings", "Readings.", counts, "topic"), gauge("error", "The error.", None)]

    with serve_http(ANY_PORT, Status(metrics, list)) as url:

        @given(st.text(st.sampled_from('a"\\\n{}=,# 工'), min_size=1))
        def check(topic):
            counts.clear()
            counts.update({topic: 3, "silent": None})
            own = {key: value for key, value in samples(url).items() if "sdflmq" in str(key)}
            assert own == {("sdflmq_readings_total", topic): 3}

        check()
