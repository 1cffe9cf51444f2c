"""What the benchmarks of simulations measure and print alike."""

import statistics
from contextlib import suppress

import psutil


def resident():
    """Of all processes that this one has started. Memory that they share counts once for each."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def spread(values, form):
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
