"""Hundreds of real clients with a small model, through Mosquitto: `python -m benchmarks.rounds.scale`."""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.rounds.processes import Processes
from sdflmq_pso import load_run
from tests.runs.commands import listening

HERE = Path(__file__).parent
PARAMETERS, WARM, ROUNDS, A_PROCESS = 1000, 2, 8, 220


def measure(clients):
    with tempfile.TemporaryDirectory() as out, Processes() as processes:
        url = processes.broker()
        _, heard = processes.enter_context(listening(url, "default", "member/+", "inbox/coordinator/+"))
        total = WARM + ROUNDS + 2
        given = {"address": url, "clients": clients, "rounds": total, "out": out}
        server = processes.server("ours", sys.executable, given)
        began, hosts = time.monotonic(), max(2, -(-clients // A_PROCESS))
        for host in range(hosts):
            indices = range(host, clients, hosts)
            processes.start(
                f"host{host}", sys.executable, HERE / "client.py", "ours", url, PARAMETERS, *indices
            )
        server.stdout.readline()
        first, joining = time.monotonic() - began, sum("/member/" in topic for topic, _ in heard)
        cost = processes.follow(server, WARM - 1, ROUNDS)
        beats = sum("/member/" in topic for topic, _ in heard) - joining
        seconds = time.monotonic() - began - first
        assert server.wait() == 0
        rounds = load_run(out).rounds
    assert [(len(record.contributors), record.attempts) for record in rounds] == [(clients, 1)] * total
    chunks = [
        message for _, payload in heard if payload and (message := json.loads(payload))["kind"] == "chunk"
    ]
    models = max(Counter(chunk["id"]["round"] for chunk in chunks if chunk["index"] == 0).values())
    figures = (
        f"{first:.1f} | {cost['wall']:.2f} | {cost['each']['coordinator']:.3f} | {cost['each']['broker']:.3f}"
    )
    memory = f"{cost['peak']['coordinator']:.0f} | {cost['peak']['broker']:.0f}"
    print(
        f"| {clients} | {figures} | {memory} | {joining / clients:.1f} | {beats / seconds:.0f} | {models} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", type=int, nargs="*", default=[81, 406, 853])
    counts = parser.parse_args().clients
    print(
        "| clients | to the first commit, s | a round, s | coordinator's CPU, s | broker's CPU, s "
        "| coordinator, MB | broker, MB | messages to join, each | heartbeats a second | models received |"
    )
    print("|---" * 10 + "|")
    for count in counts:
        measure(count)
