"""What the task `csv` costs on a large table, beside pandas reading the same file.

    python -m benchmarks.tables [--rows 1000000] [--spelling iso|european]

Each job is a process of its own, so its CPU time and peak memory include Python's start and the imports.
The last lines time a gateway's answers, without MQTT or a store.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

SPELLINGS = {"iso": {}, "european": {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M:%S"}}
KINDS = {
    "classify": {"target": "state"},
    "forecast": {"target": "load"},
    "anomaly": {"kind": "anomaly"},
}
SURVEY = """
from pathlib import Path
from sdflmq_pso.tasks import ClientData, get_task
get_task("csv").survey(ClientData("a", Path({file!r})), {params!r})
"""


def table(count):
    import numpy as np
    import pandas as pd

    rng, steps = np.random.default_rng(0), np.arange(count)
    load = 500 + 100 * np.sin(steps / 229) + rng.normal(0, 5, count)
    columns = {
        name: rng.normal(20, 5, count).round(3) for name in ("outside", "wind", "damp", "volts", "amps")
    }
    times, state = pd.date_range("2020-01-01", periods=count, freq="min"), np.where(load > 500, "high", "low")
    return pd.DataFrame({"time": times, **columns, "load": load.round(2), "state": state})


def prepare(work, count, spelling):
    import sdflmq_pso as fl

    table(count).to_csv(work / "large.csv", index=False, **SPELLINGS[spelling])
    table(2000).to_csv(work / "small.csv", index=False)
    for kind, params in KINDS.items():
        fl.run(
            "csv",
            data=work / "small.csv",
            clients=1,
            rounds=1,
            params=params | {"time": "time"},
            out=work / kind,
        )


def cost(*words):
    """CPU seconds and megabytes."""
    with subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def answers(run, series=1000):
    """Microseconds for a reading: alone, and in batches of 100 series. Each series has a full history."""
    from sdflmq_pso.tasks.csv.stream import Predictor
    from sdflmq_pso.tasks.saved import load_model
    from sdflmq_pso.tasks.series import Series

    predictor = Predictor(load_model(run, "predict"))
    rows = table(predictor.history + 20).drop(columns="time").to_dict("records")
    past = Series.of("", [(60.0 * at, row) for at, row in enumerate(rows[:-20])])
    for name in map(str, range(series)):
        predictor.remember(Series(name, past.times, past.columns))
    heard = [
        (str(name), 60.0 * at, rows[at]) for at in range(len(rows) - 20, len(rows)) for name in range(series)
    ]
    costs = []
    for readings, size in ((heard[: 2 * series], 1), (heard[2 * series :], 100)):
        start = time.process_time()
        for at in range(0, len(readings), size):
            predictor.answer(readings[at : at + size])
        costs.append(1e6 * (time.process_time() - start) / len(readings))
    return costs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--spelling", choices=SPELLINGS, default="iso")
    parser.add_argument("--prepare", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.prepare:
        prepare(options.prepare, options.rows, options.spelling)
        return
    with TemporaryDirectory() as folder:
        # A child's peak memory starts from its parent's, so this process stays small until the jobs are done.
        work, file = Path(folder), f"{folder}/large.csv"
        cost("-m", "benchmarks.tables", *sys.argv[1:], "--prepare", work)
        how = f"parse_dates=['time'], **{SPELLINGS[options.spelling]}"
        jobs = {"pandas reads": ["-c", f"import pandas; pandas.read_csv({file!r}, {how})"]}
        for kind, params in KINDS.items():
            jobs[f"read and survey, {kind}"] = [
                "-c",
                SURVEY.format(file=file, params=params | {"time": "time"}),
            ]
        for kind in KINDS:
            jobs[f"predict, {kind}"] = ["-m", "sdflmq_pso", "predict", work / kind, file]
        roles = ["--param=target=load", "--param=time=time", "--out", work / "run"]
        jobs["run, forecast"] = ["-m", "sdflmq_pso", "run", "--task=csv", "--data", file, *roles]
        print(
            f"{Path(file).stat().st_size / 1e6:.0f} MB\n\n| job | CPU s | ratio | MB | ratio |\n{'|---' * 5}|"
        )
        plain = None
        for name, words in jobs.items():
            seconds, size = cost(*words)
            plain = plain or (seconds, size)
            print(
                f"| {name} | {seconds:.1f} | {seconds / plain[0]:.1f} | {size:.0f} | {size / plain[1]:.1f} |"
            )
        print("\n| answers | µs, one reading | µs a reading, in batches of 100 |\n|---|---|---|")
        for kind in KINDS:
            print("| {} | {:.0f} | {:.0f} |".format(kind, *answers(work / kind)))


if __name__ == "__main__":
    main()
