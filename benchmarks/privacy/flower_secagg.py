"""What Flower's SecAgg+ costs in CPU, with no transport: CLIENTS PARAMETERS ROUNDS. It needs flwr.

Its own workflow calls its own client mod in one process, with every client as every other's neighbour.
"""

import json
import sys
import time
from statistics import median
from types import SimpleNamespace

import numpy as np
from flwr.app import Context, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters, serde
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.supercore.task_identity import TaskIdentity

from benchmarks.rounds.client import first_model, step_size

# Flower's quantisation keeps its full precision only for a client of its `max_weight`.
EXAMPLES = 1000


class Client(NumPyClient):
    def __init__(self, index):
        self._index = index

    def fit(self, arrays, config):
        return [values + step_size(self._index) for values in arrays], EXAMPLES, {}


class Grid:
    """Hands each message to its client, and counts the CPU seconds that clients and copies take."""

    run = SimpleNamespace(run_id=1)

    def __init__(self, clients, mods):
        self._nodes = {node: Context(1, node, {}, RecordDict(), {}) for node in range(10, 10 + clients)}
        self._app = ClientApp(lambda context: Client(context.node_id - 10).to_client(), mods=mods)
        self.clients = self.total = 0.0

    def get_node_ids(self):
        return list(self._nodes)

    def send_and_receive(self, messages, timeout=None):
        replies = []
        for message in messages:
            began = time.process_time()
            own = serde.message_from_proto(serde.message_to_proto(message))
            copied = time.process_time()
            replies.append(self._app(own, self._nodes[message.metadata.dst_node_id]))
            self.clients += time.process_time() - copied
            self.total += time.process_time() - began
        return replies


def measure(clients, parameters, rounds, masked):
    grid, readings = Grid(clients, [secaggplus_mod] if masked else []), []
    shift, errors, last = np.mean([step_size(index) for index in range(clients)], dtype=float), [], []

    def committed(number, arrays, config):
        readings.append((grid.clients / clients, time.process_time() - grid.total))
        if last:
            errors.append(
                max(
                    abs(new - (old.astype(float) + shift)).max()
                    for new, old in zip(arrays, last, strict=True)
                )
            )
        last[:] = arrays
        # This check is nobody's cost.
        grid.total = time.process_time() - readings[-1][1]

    first = ndarrays_to_parameters(list(first_model(parameters).values()))
    strategy = FedAvg(
        fraction_evaluate=0, min_fit_clients=clients, evaluate_fn=committed, initial_parameters=first
    )
    context = LegacyContext(
        Context(1, 1, {}, RecordDict(), {}), ServerConfig(num_rounds=rounds + 1), strategy
    )
    DefaultWorkflow(SecAggPlusWorkflow(1.0, 2 * clients // 3 + 1) if masked else None)(grid, context)
    assert max(errors) < 1e-4, f"the mean is off by {max(errors)}"
    client, server = map(median, np.diff(readings[1:], axis=0).T)
    return {"client": client, "server": server, "error": max(errors)}


if __name__ == "__main__":
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    sizes = [int(word) for word in sys.argv[1:]]
    print(json.dumps({"plain": measure(*sizes, masked=False), "masked": measure(*sizes, masked=True)}))
