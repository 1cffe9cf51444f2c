"""The child process that hosts local clients. It writes a line to its parent for each that ends."""

import logging
import os
import threading
from pathlib import Path
from typing import Any

import orjson

from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.runtime.task_client import serve
from sdflmq_pso.tasks import Seat, Shard
from sdflmq_pso.testbed.children import read_orders, wait_for_dismissal
from sdflmq_pso.testbed.crowding import make_room
from sdflmq_pso.transport.address import Address


def _host(broker: str, federation: str, client: dict[str, Any], reports: int) -> None:
    seat = Seat(
        client["name"], client["data"] and Path(client["data"]), client["shard"] and Shard(**client["shard"])
    )
    reason, bad_input = "", False
    try:
        serve(Address.parse(broker), federation, seat, slowdown=client["slowdown"])
    except Error as error:
        reason, bad_input = str(error)[:1000], isinstance(error, InputError)
    os.write(reports, orjson.dumps([seat.name, reason, bad_input]) + b"\n")


if __name__ == "__main__":
    # The coordinator already tells what happens to each client, and a task's own prints are no report.
    logging.getLogger("sdflmq_pso").setLevel(logging.ERROR)
    reports = os.dup(1)
    os.dup2(2, 1)
    orders = read_orders()
    make_room(len(orders["clients"]), *orders["place"])
    for client in orders["clients"]:
        arguments = (orders["broker"], orders["federation"], client, reports)
        threading.Thread(target=_host, args=arguments, daemon=True).start()
    wait_for_dismissal()
    os._exit(0)  # A thread may be inside torch, where the interpreter's own exit would abort.
