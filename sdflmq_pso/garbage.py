"""Python's collector of cycles walks all objects again and again while many lasting ones are being made."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Around short work that makes many objects and few cycles, such as an import or reading a journal."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
