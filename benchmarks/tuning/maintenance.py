"""One real search on the maintenance task through a broker, against a run with the task's defaults.

python -m benchmarks.tuning.maintenance DATA_FOLDER OUT_FOLDER
"""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sdflmq_pso as fl
from sdflmq_pso.brokers.local import local_broker
from sdflmq_pso.runtime.task_client import serve
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.tasks import ClientData, Shard

PLANTS, ROUNDS, BUDGET = 2, 15, 100


def federate(command, url, data, out, **settings):
    """The 100 machines are dealt to the plants. Each command has a federation of its own."""
    plants = [ClientData(f"plant-{index + 1}", data, Shard(index, PLANTS)) for index in range(PLANTS)]
    with ThreadPoolExecutor(PLANTS) as pool:
        for plant in plants:
            pool.submit(serve, ClientSettings(broker=url, federation=out.name, name=plant.name), plant)
        settings |= {"task": "maintenance", "rounds": ROUNDS, "min_clients": PLANTS, "out": out}
        return command(broker=url, federation=out.name, **settings)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    data, out = Path(sys.argv[1]) / "maintenance-100", Path(sys.argv[2])
    with local_broker() as broker:
        tuned = federate(fl.tune, broker.url, data, out / "tuned", budget=BUDGET)
        plain = federate(fl.coordinate, broker.url, data, out / "defaults")
    print(
        f"{len(tuned.trials)} trials; the winner has {tuned.best.config}",
        *tuned.summary["findings"],
        sep="\n",
    )
    print(f"test macro-F1: {tuned.metrics['macro_f1']:.3f}; the defaults': {plain.metrics['macro_f1']:.3f}")
