"""The bytes that a gateway moves in a month, if a service trains `traffic` for ten rounds each night.

Each gateway has its own relay in front of Mosquitto's TLS port. Every night's version is put live, so each is
also sent. Idle time is sampled on a clock that is moved ahead, and scaled up to the month.
"""

import argparse
import logging
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import sdflmq_pso as fl
from sdflmq_pso.api.models import ask, listing
from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.runtime import watch
from sdflmq_pso.runtime.task_client import serve
from sdflmq_pso.security.provision import provision
from sdflmq_pso.security.roles import OPERATOR
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.store.requests import Request
from sdflmq_pso.tasks import ClientData
from sdflmq_pso.transport.address import Address
from tests.brokers.idle import HOURS_IN_A_MONTH, Clock, Meter, on_the_wire
from tests.brokers.servers import background, mosquitto, running, until

NIGHTS_IN_A_MONTH = HOURS_IN_A_MONTH // 24
# A longer skip would look to the coordinator as if it had been frozen.
SKIP_SECONDS = 6


def measure(folder, arguments):
    names, out, clock = (
        [f"gateway-{n}" for n in range(1, arguments.gateways + 1)],
        folder / "plant",
        Clock(pytest.MonkeyPatch()),
    )
    done = provision(folder / "keys", names, port=free_port())
    settings = {
        "task": "traffic",
        "rounds": 10,
        "min_clients": len(names),
        "seal": arguments.seal,
        "quiet": True,
    }
    settings |= {
        "codec": arguments.codec,
        "roots": arguments.roots,
        "credentials": done.credentials(COORDINATOR),
    }
    used, meters = {}, {}

    def idle(seconds):
        for _ in range(seconds // SKIP_SECONDS):
            clock.skip(SKIP_SECONDS)

    def end_night(version):
        until(lambda: (out / "service.json").exists() and len(listing(out)["versions"]) == version, 600)
        if listing(out)["live"] != version:
            ask(out, Request("promote", version))
        until(lambda: used == dict.fromkeys(names, version))
        time.sleep(0.5)
        idle(180)  # The service calls for absent clients once more after a run.

    def take():
        counts = {name: on_the_wire(meter.segments, "IPv4") for name, meter in meters.items()}
        for meter in meters.values():
            meter.segments.clear()
        return counts

    with ExitStack() as stack:
        stack.enter_context(running(mosquitto(done.configuration, done.register.port)))
        service = background(fl.serve, done.url, out=out, **settings)
        for name in names:
            meters[name] = stack.enter_context(Meter(done.register.port))
            login = {
                "broker": meters[name].url,
                "credentials": done.credentials(name),
                "seal": arguments.seal,
            }
            background(
                serve,
                ClientSettings(name=name, **login),
                ClientData(name),
                lambda member: stack.callback(member.abandon),
                on_live=lambda version, name=name: used.update({name: version.number}),
            )
        end_night(1)
        first, nights = take(), []
        for version in range(2, arguments.nights + 2):
            ask(out, Request("train"))
            end_night(version)
            nights.append(take())
        idle(arguments.idle_hours * 3600)
        sample = take()
        background(idle, 60)
        watch.stop(Address.parse(done.url, done.credentials(OPERATOR)), "default")
        service.result(60)

    print("gateway     first night kB   a night kB (range)   idle hour kB   month MB")
    for name in names:
        own, hour = [night[name] for night in nights], sample[name] / arguments.idle_hours
        month = NIGHTS_IN_A_MONTH * statistics.mean(own) + HOURS_IN_A_MONTH * hour
        spread = f"{statistics.mean(own) / 1e3:.0f} ({min(own) / 1e3:.0f} to {max(own) / 1e3:.0f})"
        print(f"{name:11} {first[name] / 1e3:14.0f}   {spread:>18}   {hour / 1e3:12.1f}   {month / 1e6:8.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateways", type=int, default=4)
    parser.add_argument("--nights", type=int, default=2, help="after the first, which has no comparison")
    parser.add_argument("--idle-hours", type=int, default=6, help="a client checks in every six")
    parser.add_argument("--codec", default="auto")
    parser.add_argument("--roots", default="1")
    parser.add_argument("--seal", action=argparse.BooleanOptionalAction, default=True)
    logging.basicConfig(level=logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), parser.parse_args())
