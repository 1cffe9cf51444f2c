"""Clients on threads of the test's own process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import sdflmq_pso as fl


@contextmanager
def joined(broker, federation, names, train, options):
    """Each client has `options(name)` for `join`, and calls `train(name, step)`. Gives their futures."""

    def serve(name):
        with fl.join(broker, federation=federation, name=name, patience=30, **options(name)) as member:
            for step in member.rounds():
                with step:
                    train(name, step)
        return member

    with ThreadPoolExecutor(len(names)) as pool:
        yield {name: pool.submit(serve, name) for name in names}
