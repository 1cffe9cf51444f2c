"""The commands as functions. Their keywords are the settings of a config file, and `config=` names one.

Callbacks run on the calling thread while the run goes on. One that raises fails the run, and Ctrl-C stops it.
The run waits for its hooks: `configure(round)` gives what a round adds to `step.config`, and
`evaluate(weights)` gives figures of the global model.
"""

import atexit
import logging
import threading
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any, Self

from sdflmq_pso.api.results import Run
from sdflmq_pso.api.runs import Launch, OnRound, OnTrial
from sdflmq_pso.coordinator.training.hooks import Configure, Evaluate
from sdflmq_pso.simulation.launcher import ClientFunction

log = logging.getLogger(__name__)

Config = Path | str | None


def run(
    task: str | None = None,
    *,
    client: ClientFunction | None = None,
    executor: Executor | None = None,
    configure: Configure | None = None,
    evaluate: Evaluate | None = None,
    on_round: OnRound | None = None,
    config: Config = None,
    **settings: Any,
) -> Run:
    """Run a whole federation on this machine, as in `run("traffic", data="sensors/", rounds=15)`.

    For a model of your own, `client` is a function of a `Site`, which each of the `clients` runs.
    With `executor` they run there, and otherwise in child processes.
    """
    settings |= {"task": task, "configure": configure, "evaluate": evaluate}
    return _carry_out(Launch("run", config, settings, client, executor), on_round)


def coordinate(
    broker: str | None = None,
    *,
    configure: Configure | None = None,
    evaluate: Evaluate | None = None,
    on_round: OnRound | None = None,
    config: Config = None,
    **settings: Any,
) -> Run:
    """Coordinate the clients that join at `broker`, once there are `min_clients` of them."""
    settings |= {"broker": broker, "configure": configure, "evaluate": evaluate}
    return _carry_out(Launch("coordinator", config, settings), on_round)


def serve(
    broker: str | None = None,
    *,
    configure: Configure | None = None,
    evaluate: Evaluate | None = None,
    on_round: OnRound | None = None,
    config: Config = None,
    **settings: Any,
) -> None:
    """Stay as the coordinator at `broker`, as in `serve(url, out="plant", every="6h", min_clients=3)`.

    Each run makes a version, which goes live only if it beats the live one. `out` is the service's folder,
    and `every` or `at` its schedule. It takes every keyword of `coordinate` too. A hook that raises fails
    only its run, but an `on_round` that raises ends the service, and so does Ctrl-C.
    """
    from sdflmq_pso.api.serving import Service

    settings |= {"broker": broker, "configure": configure, "evaluate": evaluate}
    Service(config, settings).carry_out(on_round)


def tune(
    task: str | None = None,
    *,
    client: ClientFunction | None = None,
    executor: Executor | None = None,
    configure: Configure | None = None,
    evaluate: Evaluate | None = None,
    on_round: OnRound | None = None,
    on_trial: OnTrial | None = None,
    config: Config = None,
    **settings: Any,
) -> Run:
    """Search hyperparameters: on this machine, or with `broker=` and `min_clients=` on the clients there.

    `space` gives each parameter a range or choices, as in `{"lr": "1e-4:0.1:log", "batch_size": [32, 64]}`.
    """
    settings |= {"task": task, "configure": configure, "evaluate": evaluate}
    return _carry_out(Launch("tune", config, settings, client, executor), on_round, on_trial)


def _carry_out(launch: Launch, on_round: OnRound | None, on_trial: OnTrial | None = None) -> Run:
    result = launch.carry_out(on_round, on_trial)
    launch.lines.end(result)
    return result


class Background:
    """A coordinator on a thread of this process. Leaving its `with` waits for it, or on an error stops it."""

    def __init__(self, launch: Launch, on_round: OnRound | None, on_trial: OnTrial | None) -> None:
        self._launch = launch
        self._outcome: Future[Run] = Future()
        self._thread = threading.Thread(
            target=self._serve, args=(on_round, on_trial), name="sdflmq-coordinator", daemon=True
        )
        # A script that ends first still leaves a folder that says so, and clients that are told.
        atexit.register(self.stop)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if not kind:
                self.result()
        finally:
            self.stop()

    def result(self, timeout: float | None = None) -> Run:
        """Wait for the end. Raises the run's error, or `TimeoutError` after `timeout` seconds."""
        return self._outcome.result(timeout)

    def stop(self) -> None:
        """End the run as stopped, so that it can be resumed, and wait until that is stored."""
        self._launch.stop()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self, on_round: OnRound | None, on_trial: OnTrial | None) -> None:
        try:
            self._outcome.set_result(_carry_out(self._launch, on_round, on_trial))
        except BaseException as error:
            # The caller may be in a training loop, and would not ask for a long time.
            log.error("the coordinator failed: %s", error)
            self._outcome.set_exception(error)
        finally:
            atexit.unregister(self.stop)


def start_coordinator(
    broker: str | None = None,
    *,
    search: str | None = None,
    configure: Configure | None = None,
    evaluate: Evaluate | None = None,
    on_round: OnRound | None = None,
    on_trial: OnTrial | None = None,
    config: Config = None,
    **settings: Any,
) -> Background:
    """Start `coordinate`, or with `search` a `tune`, on a thread, so that this process can be a client too.

    Bad settings are raised here. The callbacks run on that thread.
    """
    settings |= {"broker": broker, "search": search, "configure": configure, "evaluate": evaluate}
    return Background(Launch("tune" if search else "coordinator", config, settings), on_round, on_trial)
