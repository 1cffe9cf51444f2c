"""Alarms on the Skoltech Anomaly Benchmark, through `run` and `predict` with their defaults.

    python -m benchmarks.anomalies FOLDER [--few 50 100]

FOLDER holds SKAB's experiments as CSV, perhaps in folders of their own. Each experiment is a client. Its
first 400 rows train and are normal, and the rest are scored row by row, pooled over experiments.

With `--few N`, each experiment in turn has only the last N of those rows. It is scored with the model of the
other experiments and itself, and with a model that it trained alone.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import sdflmq_pso as fl
from sdflmq_pso.tasks.sources import natural, stem

NORMAL = 400
LABELS = ["anomaly", "changepoint"]
PARAMS = {"kind": "anomaly", "time": "datetime"}


def experiments(folder):
    files = sorted(folder.rglob("*.csv*"), key=lambda file: natural(str(file)))
    tables = {f"{file.parent.name}-{stem(file)}": pd.read_csv(file, sep=";") for file in files}
    return {name: rows for name, rows in tables.items() if "anomaly" in rows}


def command(*words):
    subprocess.run([sys.executable, "-m", "sdflmq_pso", *map(str, words)], check=True, capture_output=True)


def saved(folder, tables):
    folder.mkdir()
    for name, rows in tables.items():
        rows.drop(columns=LABELS).to_csv(folder / f"{name}.csv", index=False)
    return folder


def alarms(tables, work):
    data = saved(work / "normal", {name: rows[:NORMAL] for name, rows in tables.items()})
    params = [f"--param={name}={value}" for name, value in PARAMS.items()]
    command("run", "--task", "csv", "--data", data, "--out", work / "run", *params)
    for file in sorted(saved(work / "whole", tables).iterdir()):
        command("predict", work / "run", file, f"--param=normal={NORMAL}", "--out", work / file.name)
    return {name: pd.read_csv(work / f"{name}.csv").alarm[NORMAL:] for name in tables}


def alarms_with_few(tables, work, count, alone):
    found = {}
    for name, rows in tables.items():
        others = {} if alone else {other: own[:NORMAL] for other, own in tables.items()}
        data = saved(work / f"{name}-{count}-{alone}", others | {name: rows[NORMAL - count : NORMAL]})
        run = fl.run("csv", data=data, clients=len(others) or 1, params=PARAMS, out=data / "run", rounds=3)
        found[name] = run.predict(rows[NORMAL - count :].drop(columns=LABELS), normal=count).alarm[count:]
    return found


def show(title, tables, found, names):
    truth = pd.concat([tables[name].anomaly[NORMAL:] for name in names]).to_numpy(bool)
    raised = pd.concat([found[name] for name in names]).to_numpy(bool)
    f1 = 2 * (raised & truth).sum() / (raised.sum() + truth.sum())
    print(
        f"| {title} | {f1:.3f} | {raised[~truth].mean():.1%} | {1 - raised[truth].mean():.1%} |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--few", type=int, nargs="*", default=[])
    options = parser.parse_args()
    tables = experiments(options.folder)
    names = list(tables)
    print("| experiments | F1 | false alarms | missed |\n|---|---|---|---|")
    with TemporaryDirectory() as work:
        found = alarms(tables, Path(work))
        for title, chosen in (("even", names[::2]), ("odd", names[1::2]), ("all", names)):
            show(title, tables, found, chosen)
        for count in options.few:
            for alone in (True, False):
                found = alarms_with_few(tables, Path(work), count, alone)
                for title, chosen in (("odd", names[1::2]), ("all", names)):
                    show(f"{title}, {count} rows, {'alone' if alone else 'federated'}", tables, found, chosen)


if __name__ == "__main__":
    main()
