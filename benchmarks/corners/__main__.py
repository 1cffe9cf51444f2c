"""Times every feature through each of its interfaces, at two sizes, beside a plain baseline.

    python -m benchmarks.corners [ROW ...] [--size small|large] [--seed N] [--json FILE] [--list]

Each job is a process of its own, timed from its start to its end, with all the processes that it starts.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from benchmarks.corners.inputs import Inputs
from benchmarks.corners.measure import Failed, measure
from benchmarks.corners.rows import ROWS

SIZES = {"small": 1, "large": 10}
SLOW = 3
HEADING = (
    f"{'row':13}{'input':>17}  {'through':8}{'s':>7}{'CPU s':>7}{'MB':>6}{'x s':>7}{'x CPU':>7}{'x MB':>6}"
)


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names, which may hold *; by default all")
    parser.add_argument("--size", choices=SIZES, help="by default both")
    parser.add_argument("--seed", type=int, default=0, help="of the generated inputs")
    parser.add_argument("--json", type=Path, help="also write a line for each job to this file")
    parser.add_argument("--list", action="store_true", help="show the rows and their baselines")
    given = parser.parse_args()
    for pattern in given.rows:
        if not any(fnmatchcase(name, pattern) for name in ROWS):
            parser.error(f"no row matches {pattern!r}: there are {', '.join(ROWS)}")
    return given


def results(row, count, inputs, cost_of):
    """Each job's cost, with its ratios to the baseline before it."""
    for interface, job in row.jobs(count, inputs):
        cost = cost_of(job)
        if interface == "plain":
            plain = asdict(cost)
        ratios = {key: value / plain[key] for key, value in asdict(cost).items()}
        yield interface, cost, {} if interface == "plain" else ratios


def line(name, size, interface, cost, ratios):
    figures = f"{cost.seconds:7.2f}{cost.cpu:7.2f}{cost.megabytes:6.0f}"
    compared = "{seconds:7.1f}{cpu:7.1f}{megabytes:6.1f}".format(**ratios) if ratios else ""
    mark = "  <-" if max(ratios.values(), default=0) > SLOW else ""
    return f"{name:13}{size:>17}  {interface:8}{figures}{compared}{mark}"


def main():
    given, began, stored, failed = arguments(), time.monotonic(), [], []
    rows = {n: row for n, row in ROWS.items() if any(fnmatchcase(n, own) for own in given.rows or ["*"])}
    if given.list:
        for name, row in rows.items():
            print(f"{name:13}{row.about}")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the job under way is ended too
    # A job that is stopped by SIGINT must not inherit the shell's ignoring of it in the background.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(HEADING)
    with tempfile.TemporaryDirectory(prefix="corners-") as folder:
        # Several rows have the same baseline.
        inputs, cost_of = Inputs(Path(folder), given.seed), cache(partial(measure, scratch=Path(folder)))
        for name, row in rows.items():
            factors = [SIZES[given.size]] if given.size else SIZES.values()
            for count in dict.fromkeys(row.small * factor for factor in factors):
                size = f"{count:,} {row.unit}" if count else ""
                try:
                    for interface, cost, ratios in results(row, count, inputs, cost_of):
                        print(line(name, size, interface, cost, ratios), flush=True)
                        stored.append({"row": name, "size": count, "through": interface, **asdict(cost)})
                except Failed as error:
                    print(f"{name:13}{size:>17}  failed: {error}", flush=True)
                    failed.append(name)
    if given.json:
        given.json.write_text("".join(f"{json.dumps(result)}\n" for result in stored))
    print(f"{len(stored)} jobs in {time.monotonic() - began:.0f} s; <- marks a ratio over {SLOW}")
    sys.exit(f"failed: {', '.join(dict.fromkeys(failed))}" if failed else 0)


main()
