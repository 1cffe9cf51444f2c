"""One run of one system on a fleet's links."""

import itertools
import json
import os
import sys
import tempfile
import threading
from collections import Counter
from contextlib import closing

from benchmarks.rounds.client import check_mean
from benchmarks.rounds.processes import PIPE, Processes
from sdflmq_pso import load_run
from sdflmq_pso.brokers.local import free_port
from tests.faults.link import Link


def measure(system, python, fleet, rounds, limit, **settings):
    """What each round from the second on has cost, from commit to commit. The model is checked."""
    with tempfile.TemporaryDirectory() as out, Processes() as processes:
        ours = system == "ours"
        address = processes.broker() if ours else f"127.0.0.1:{free_port()}"
        links, groups = _wire(processes, fleet, address, ours)
        # One round more than is timed, since a run's last one ends differently.
        given = {"address": address, "clients": fleet.clients, "rounds": rounds + 1}
        given |= {"out": out, "codec": "binary", **settings} if ours else {"parameters": fleet.parameters}
        server = processes.server(system, python, given)
        timer = threading.Timer(limit, server.kill)
        timer.start()
        processes.callback(timer.cancel)
        words = "-m", "benchmarks.networks.clients", json.dumps([system, fleet.parameters, groups])
        processes.start("clients", python, *words, quiet=not ours)
        readings = [
            processes.reading() | {"links": [dict(link.bytes) for link in links]}
            for _ in itertools.islice(server.stdout, rounds)
        ]
        assert len(readings) == rounds, f"it ended after {len(readings)} rounds"
        memory = processes.peak("coordinator")
        last_lines = server.stdout.read()
        assert server.wait() == 0, "it ended in its last round"
        records = load_run(out).rounds if ours else []
    taking_part = [[int(name[1:]) for name in record.contributors] for record in records]
    check_mean(float(last_lines), fleet.parameters, taking_part or [range(fleet.clients)] * (rounds + 1))
    costs = [_cost(*pair) for pair in itertools.pairwise(readings)]
    for cost, record in zip(costs, records[1:], strict=False):
        cost["children"] = _children(record.parent)
    return {
        "rounds": costs,
        "complete": all(len(names) == fleet.clients for names in taking_part),
        "coordinator_mb": memory,
        "load": round(os.getloadavg()[0], 1),
    }


def _wire(processes, fleet, address, ours):
    """The links, and for each group its clients' address and indices."""
    links, groups, indices = [], [], itertools.count()
    for number, group in enumerate(fleet.groups):
        near = address
        if group.mbit or group.rtt:
            link = Link(int(address.rpartition(":")[2]), group.mbit, group.rtt)
            links.append(processes.enter_context(closing(link)))
            near = link.url if ours else f"127.0.0.1:{link.port}"
        if group.site and ours:
            near = _site(processes, f"s{number}", near)
        groups.append((near, list(itertools.islice(indices, group.clients))))
    return links, groups


def _site(processes, name, hub):
    words = "broker", "--port", (port := free_port()), "--site", name, "--hub", hub
    processes.wait_for(port, processes.start(name, sys.executable, "-m", "sdflmq_pso", *words, **PIPE))
    return f"mqtt://127.0.0.1:{port}"


def _cost(before, after):
    """`up` and `down` have the bytes on each link."""
    links = list(zip(before["links"], after["links"], strict=True))
    return {
        "seconds": round(after["wall"] - before["wall"], 3),
        "cpu": round(after["coordinator"] - before["coordinator"], 3),
        **{way: [now[way] - then[way] for then, now in links] for way in ("up", "down")},
    }


def _children(parent):
    """How many send to each aggregator, and to the coordinator."""
    return dict(Counter(above or "coordinator" for above in parent.values()))
