import signal
import threading
from queue import SimpleQueue

from sdflmq_pso.runtime.queues import next_of
from tests.faults.processes import Process


def wait_for_a_signal_that_another_thread_gets():
    items = SimpleQueue()
    signal.signal(signal.SIGTERM, lambda *_: items.put("stop"))
    threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
    print(next_of(items), flush=True)


def test_an_idle_party_does_not_sleep_through_sigterm(tmp_path):
    process = Process(tmp_path / "log", wait_for_a_signal_that_another_thread_gets)
    assert (process.wait(), process.log) == (0, "stop\n")
