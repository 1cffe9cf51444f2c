"""Tells whether another thread is blocked, and has it call a function first of all when it wakes.

Both use what Python has for debuggers, and only while the thread is blocked, so its code runs at full speed.
"""

import ctypes
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType

# On a system that tells nothing about single threads, the whole process has to rest for this long.
_BLIND_SECONDS = 0.05
_KNOWS_THREADS = sys.platform == "linux"


class Onlooker:
    """Made on the thread to be looked at. Its methods are for any other thread."""

    def __init__(self, on_waking: Callable[[], None]) -> None:
        self._ident, self._native_id = threading.get_ident(), threading.get_native_id()
        self._clock = time.pthread_getcpuclockid(self._ident) if _KNOWS_THREADS else None
        self._trap = _Trap(on_waking)

    def cpu_seconds(self) -> float:
        return time.process_time() if self._clock is None else time.clock_gettime(self._clock)

    def halt_if_blocked(self) -> bool:
        """If true, the thread will call `on_waking` before its next instruction. If false, it may."""
        before = self.cpu_seconds()
        if _KNOWS_THREADS:
            # One that only lacks a core, or waits for a page, may be in the middle of drawing numbers.
            if Path(f"/proc/self/task/{self._native_id}/stat").read_bytes().rpartition(b") ")[2][:1] != b"S":
                return False
        else:
            time.sleep(_BLIND_SECONDS)
        if not (frame := sys._current_frames().get(self._ident)):
            return False
        self._trap.set(frame)
        return self.cpu_seconds() - before <= (0 if _KNOWS_THREADS else _BLIND_SECONDS / 50)


if sys.version_info >= (3, 12):
    # The ids 0, 1, 2 and 5 are meant for debuggers, coverage, profilers and optimisers.
    _TOOL, _INSTRUCTION = 4, sys.monitoring.events.INSTRUCTION
    _traps: dict[int, "_Trap"] = {}
    # Equal code objects may be different ones, so they are counted by their ids.
    _watched: Counter[int] = Counter()
    _lock = threading.RLock()

    def _spring(_code: CodeType, _offset: int) -> None:
        if trap := _traps.get(threading.get_ident()):
            trap.spring()

    class _Trap:
        def __init__(self, action: Callable[[], None]) -> None:
            self._action, self._ident = action, threading.get_ident()
            self._codes: list[CodeType] = []

        def set(self, frame: FrameType) -> None:
            with _lock:
                if not sys.monitoring.get_tool(_TOOL):
                    sys.monitoring.use_tool_id(_TOOL, "sdflmq-pso")
                    sys.monitoring.register_callback(_TOOL, _INSTRUCTION, _spring)
                # The call may end with an exception, which any frame above it may catch.
                for code in [above.f_code for above, _ in walk_stack(frame)]:
                    self._codes.append(code)
                    _watched[id(code)] += 1
                    sys.monitoring.set_local_events(_TOOL, code, _INSTRUCTION)
                _traps[self._ident] = self

        def spring(self) -> None:
            with _lock:
                del _traps[self._ident]
                while self._codes:
                    _watched[id(code := self._codes.pop())] -= 1
                    if not _watched[id(code)]:
                        del _watched[id(code)]
                        sys.monitoring.set_local_events(_TOOL, code, 0)
            self._action()

else:
    # Python 3.11 can trace another thread only through its C interface.
    _POINTER = ctypes.c_void_p
    _TraceFunction = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _POINTER, ctypes.c_int, _POINTER)
    _thread_state = ctypes.PYFUNCTYPE(_POINTER)(("PyThreadState_Get", ctypes.pythonapi))
    _set_trace = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, _TraceFunction, ctypes.py_object)(
        ("_PyEval_SetTrace", ctypes.pythonapi)
    )

    def _trace(trap: "_Trap", *_: object) -> int:
        trap.spring()
        return 0

    _TRACE = _TraceFunction(_trace)

    class _Trap:
        def __init__(self, action: Callable[[], None]) -> None:
            self._action, self._state, self._tracer = action, _thread_state(), sys.gettrace()

        def set(self, frame: FrameType) -> None:
            frame.f_trace_opcodes = True
            _set_trace(self._state, _TRACE, self)

        def spring(self) -> None:
            sys.settrace(self._tracer)
            self._action()
