"""`python -m sdflmq_pso.edge`: the client command for a device that has only the `edge` libraries."""

import argparse
import os
from pathlib import Path

from sdflmq_pso.client.machine import DEFAULT_PATIENCE
from sdflmq_pso.console import command
from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION
from sdflmq_pso.runtime.task_client import serve
from sdflmq_pso.tasks import Seat, Shard
from sdflmq_pso.transport.address import Address


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sdflmq_pso.edge", description="As `sdflmq-pso client`.")
    for flag, kind, default in (
        ("broker", str, ...),
        ("name", str, ...),
        ("data", Path, None),
        ("shard", str, None),
        ("federation", str, DEFAULT_FEDERATION),
        ("credentials", Path, None),
        ("patience", float, DEFAULT_PATIENCE),
        ("site", str, None),
        ("client-id", str, None),
        ("publish-rate", float, None),
    ):
        value = os.environ.get(f"SDFLMQ_{flag.upper().replace('-', '_')}") or default
        parser.add_argument(f"--{flag}", type=kind, default=value, required=value is ...)
    parser.add_argument("--never-aggregate", action="store_true")
    parser.add_argument("--require", action="append")
    given = parser.parse_args()
    with command():
        seat = Seat(given.name, given.data, Shard.parse(given.shard) if given.shard else None)
        serve(
            Address.parse(
                given.broker,
                given.credentials,
                site=given.site,
                client_id=given.client_id,
                publish_rate=given.publish_rate,
            ),
            given.federation,
            seat,
            aggregates=not given.never_aggregate,
            patience=given.patience,
            require=given.require,
        )


if __name__ == "__main__":
    main()
