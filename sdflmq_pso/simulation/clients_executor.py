"""The launcher for any `concurrent.futures.Executor`: each task is a worker, with a group of clients.

An executor neither says how many tasks it runs at once, nor can it end one. So each task reports when it
starts, waits until all have, and listens for the word to leave: on a channel, or else through the broker.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from sdflmq_pso.brokers.children import allow_many_files
from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.simulation.channel import Channel, Ticket
from sdflmq_pso.simulation.crowding import usable_cores
from sdflmq_pso.simulation.gate import REACHABLE_BROKER, Gate, work_behind_gate
from sdflmq_pso.simulation.launcher import ClientError, ClientFunction, Ends, OnEnd, Placing
from sdflmq_pso.simulation.memory import MemoryNetwork
from sdflmq_pso.simulation.shipping import Shipped
from sdflmq_pso.simulation.switchboard import Switchboard
from sdflmq_pso.simulation.worker import Worker

# With no further task starting for this long, the executor is taken to be full.
START_SECONDS = 20.0
_LEAVE_SECONDS = 3.0

# What a task returns: the ends of those clients that it has not reported on the way.
Outcome = Mapping[str, Error | None]


class ExecutorLauncher:
    def __init__(
        self,
        executor: Executor,
        function: ClientFunction | None = None,
        start_timeout: float | None = None,
        workers: int | None = None,
    ) -> None:
        if not isinstance(executor, Executor):
            hint = ": pass its get_executor()" if hasattr(executor, "get_executor") else ""
            raise InputError(f"executor must be a concurrent.futures.Executor, got {executor!r:.80}{hint}")
        self._executor, self._function, self._workers = executor, function, workers
        self._patience = start_timeout or START_SECONDS
        # A pool forks at its first task. Later its workers would inherit the pipe that ends the broker.
        self._submit(int)

    @contextmanager
    def launch(
        self, placings: Sequence[Placing], on_end: OnEnd, network: MemoryNetwork | None = None
    ) -> Iterator[Callable[[], None]]:
        count = min(len(placings), self._workers or _room(self._executor) or len(usable_cores()))
        # The standard library's pools cannot grow, which spares the wait.
        if (room := getattr(self._executor, "_max_workers", count)) < count:
            raise InputError(_too_small(room, count))
        ends, function = Ends(placings, on_end), Shipped(self._function, placings) if self._function else None
        board = Switchboard(count, ends, network) if network else Gate(placings, count, ends)
        futures: dict[int, Future[Outcome]] = {}

        def report(group: Sequence[Placing], future: Future[Outcome]) -> None:
            for name in (placing.data.name for placing in group):
                if future.cancelled():
                    ends.note(name, RunError(f"the task of {name} was cancelled"))
                elif lost := future.exception():
                    kind = InputError if isinstance(lost, InputError) else ClientError
                    ends.note(name, kind(f"the executor could not run {name}: {type(lost).__name__}: {lost}"))
                else:
                    ends.note(name, future.result().get(name))

        def turn_away() -> None:
            for index, future in futures.items():
                if index not in board.starts.started:
                    future.cancel()
            board.let_leave()

        def watch() -> None:
            if board.starts.stalls(self._patience):
                hint = f"; if they are slow to start, give a start_timeout over {self._patience:g} s"
                refusal = InputError(_too_small(len(board.starts.started), count) + hint)
                for placing in placings:
                    ends.note(placing.data.name, refusal)
                turn_away()

        try:
            with closing(board):
                try:
                    board.open()
                    for index, ticket in enumerate(board.tickets):
                        group = placings[index::count]
                        futures[index] = self._submit(
                            _work if network else work_behind_gate, ticket, group, function
                        )
                        futures[index].add_done_callback(partial(report, group))
                    threading.Thread(target=watch, daemon=True).start()
                    yield turn_away
                finally:
                    turn_away()
        finally:
            wait([future for future in futures.values() if not future.done()], _LEAVE_SECONDS)

    def _submit(self, task: Callable[..., Any], *arguments: object) -> Future[Outcome]:
        try:
            return self._executor.submit(task, *arguments)
        except Exception as error:
            raise InputError(f"the executor takes no task: {error.__cause__ or error!s:.300}") from error


def _room(executor: Executor) -> int:
    """How many tasks it runs at once, or 0. The standard library's pools and Dask's can be asked."""
    if hasattr(dask := getattr(executor, "_client", None), "nthreads"):
        return sum(dask.nthreads().values())  # type: ignore[union-attr]
    return getattr(executor, "_max_workers", 0)


def _too_small(held: int, wanted: int) -> str:
    return (
        f"the executor runs only {held} of the {wanted} workers at once, but each is a task for the whole "
        "run: give it more room, or pass a lower workers="
    )


def _work(ticket: Ticket, placings: Sequence[Placing], function: ClientFunction | None) -> Outcome:
    allow_many_files()
    try:
        worker = Worker(Channel.dial(ticket), placings, function)
    except OSError as error:
        names = [placing.data.name for placing in placings]
        return {name: RunError(f"{name} cannot reach its run: {error}; {REACHABLE_BROKER}") for name in names}

    def obey() -> None:
        worker.obey()
        worker.dismiss()

    obeying = threading.Thread(target=obey, daemon=True)
    obeying.start()
    worker.run()
    obeying.join()
    return {}
