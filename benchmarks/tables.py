"""What the task `csv` costs on a large table, beside the same jobs written on pandas and torch.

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
# As much work as `run` does by default: in each of 10 rounds, 5 times 300 steps and a test on the last fifth.
TRAIN = """
import torch
values = rows.select_dtypes("number").to_numpy("float32")
values = torch.from_numpy((values - values.mean(axis=0)) / values.std(axis=0))
windows, truth, cut = values[:-1].unfold(0, 12, 1).mT, values[12:, -1], len(values) * 4 // 5
lstm, last = torch.nn.LSTM(values.shape[1], 32, batch_first=True), torch.nn.Linear(32, 1)
optimiser = torch.optim.Adam([*lstm.parameters(), *last.parameters()])
torch.set_num_threads(1)
def loss(picks):
    return (last(lstm(windows[picks])[0][:, -1])[:, 0] - truth[picks]).square().mean()
for _ in range(10):
    for picks in torch.randint(cut, (1500, 32)):
        optimiser.zero_grad()
        loss(picks).backward()
        optimiser.step()
    with torch.no_grad():
        print(sum(map(loss, torch.arange(cut, len(truth)).split(512))))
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


def groups(work, file, spelling):
    """Each group's first job is its baseline."""
    how = f"parse_dates=['time'], **{SPELLINGS[spelling]}"
    read = f"import os, pandas; rows = pandas.read_csv({file!r}, {how})\n"
    yield {"pandas reads": ["-c", read]} | {
        f"read and survey, {kind}": ["-c", SURVEY.format(file=file, params=params | {"time": "time"})]
        for kind, params in KINDS.items()
    }
    yield {"pandas reads and writes": ["-c", f"{read}rows.to_csv(os.devnull, index=False)"]} | {
        f"predict, {kind}": ["-m", "sdflmq_pso", "predict", work / kind, file] for kind in KINDS
    }
    roles = ["--param=target=load", "--param=time=time", "--out", work / "run"]
    yield {
        "pandas reads, torch trains": ["-c", read + TRAIN],
        "run, forecast": ["-m", "sdflmq_pso", "run", "--task=csv", "--data", file, *roles],
    }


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
        print(f"{Path(file).stat().st_size / 1e6:.0f} MB\n")
        print(f"| job | CPU s | ratio | MB | ratio |\n{'|---' * 5}|")
        for jobs in groups(work, file, options.spelling):
            costs = {name: cost(*words) for name, words in jobs.items()}
            plain = next(iter(costs.values()))
            for name, (seconds, size) in costs.items():
                cpu, memory = seconds / plain[0], size / plain[1]
                print(f"| {name} | {seconds:.1f} | {cpu:.1f} | {size:.0f} | {memory:.1f} |")
        print("\n| answers | µs, one reading | µs a reading, in batches of 100 |\n|---|---|---|")
        for kind in KINDS:
            print("| {} | {:.0f} | {:.0f} |".format(kind, *answers(work / kind)))


if __name__ == "__main__":
    main()
