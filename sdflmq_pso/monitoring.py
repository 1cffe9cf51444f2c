"""The HTTP server behind `--http`. It only reads: `/metrics` for Prometheus, `/healthz`, and one page."""

import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from sdflmq_pso.errors import InputError
from sdflmq_pso.settings.monitoring import host_and_port

log = logging.getLogger(__name__)

MAX_VISITORS = 32
_SILENT_SECONDS = 10
_TEXT, _HTML = "text/plain; charset=utf-8", "text/html; charset=utf-8"

# One number, or one for each value of the labels. None is left out, so that unknown never reads as zero.
Values = float | Mapping[Any, float | None] | None


def gauge(name: str, help: str, values: Values, *labels: str) -> Metric:
    """`sdflmq_NAME`. With one label the keys of `values` are its values, and with several they are tuples."""
    return _filled(GaugeMetricFamily(f"sdflmq_{name}", help, labels=labels), values)


def counter(name: str, help: str, values: Values, *labels: str) -> Metric:
    """`sdflmq_NAME_total`, for a count that only grows. Its arguments are those of `gauge`."""
    return _filled(CounterMetricFamily(f"sdflmq_{name}", help, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Values) -> Metric:
    for key, value in (dict(values) if isinstance(values, Mapping) else {(): values}).items():
        if value is not None:
            labels = key if isinstance(key, tuple) else (key,)
            family.add_metric([_utf8(str(label)).decode() for label in labels], value)
    return family


def _utf8(text: str) -> bytes:
    """A file name that is not UTF-8 holds lone surrogates."""
    return text.encode(errors="backslashreplace")


@dataclass(frozen=True)
class Status(Collector):
    """What a process shows. Each function is called on a visitor's thread, and must not wait for any work.

    `problems` gives a sentence for each reason why the process cannot do its job now. `page` gives HTML.
    """

    metrics: Callable[[], Iterable[Metric]]
    problems: Callable[[], Iterable[str]]
    page: Callable[[], str] | None = None

    def collect(self) -> Iterable[Metric]:
        return self.metrics()


@contextmanager
def serve_http(address: str | None, status: Status) -> Iterator[str | None]:
    """Answer visitors while the block runs, and give the URL. Without an address no port is opened."""
    if address is None:
        yield None
        return
    host, port = host_and_port(address)
    try:
        server = _Server(host, port, status)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen at {address}: {getattr(error, 'strerror', error)}") from error
    url = f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
    with server:
        threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
        try:
            log.info("the status is at %s", url)
            yield url
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    """Each visitor has a thread, so a slow one holds up nobody. When all are taken, the oldest makes room."""

    daemon_threads = True
    # On Windows this would let a second process take a port that is in use.
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = 128

    def __init__(self, host: str, port: int, status: Status) -> None:
        self.status, self.registry = status, CollectorRegistry()
        self.registry.register(status)
        ProcessCollector(registry=self.registry)
        self._visitors: list[socket.socket] = []
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # For a name such as localhost, which has both kinds of address, most tools try IPv4.
        self.address_family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        super().__init__(address, _Visit)  # type: ignore[arg-type]

    def process_request(self, request: Any, client_address: Any) -> None:
        self._visitors = [visitor for visitor in self._visitors if visitor.fileno() >= 0] + [request]
        if len(self._visitors) > MAX_VISITORS:
            with suppress(OSError):
                self._visitors.pop(0).shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a visit from %s broke off", client_address[0], exc_info=True)


class _Visit(BaseHTTPRequestHandler):
    server: _Server
    timeout = _SILENT_SECONDS
    server_version, sys_version = "sdflmq-pso", ""

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        try:
            code, kind, body = self._answer(path)
        except Exception as error:
            log.warning("cannot show %s: %r", path, error)
            code, kind, body = HTTPStatus.INTERNAL_SERVER_ERROR, _TEXT, b"failed: the log has the cause\n"
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        status = self.server.status
        if path == "/metrics":
            encode, kind = choose_encoder(self.headers.get("Accept", ""))
            return HTTPStatus.OK, kind, encode(self.server.registry)
        if path == "/healthz":
            if problems := "".join(f"{problem}\n" for problem in status.problems()):
                return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, _utf8(problems)
            return HTTPStatus.OK, _TEXT, b"ok\n"
        if path == "/" and status.page:
            return HTTPStatus.OK, _HTML, _utf8(status.page())
        return HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND, _TEXT, b"see /metrics and /healthz\n"

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would bury the log."""
