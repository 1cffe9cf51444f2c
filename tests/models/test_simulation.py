"""`run(client=)`, as a script and as a notebook use it."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import nbclient
import nbformat
import numpy as np
import pytest

import sdflmq_pso as fl

CELL = """
import numpy as np
import sdflmq_pso as fl

model = {"w": np.zeros(1)}

def client(site):
    with site.join(model=model) as member:
        for step in member.rounds():
            model["w"] += site.index / step.config["by"]
            step.submit(1)
    print(site.name, "has", model["w"][0])
"""

# It has no `__main__` guard, and its five clients share four processes.
SCRIPT = """
import multiprocessing, pickle, sys
import numpy as np
import sdflmq_pso as fl

class Rows:
    size = 3

def count(rows):
    return rows.size

def client(site):
    with site.join(model={"w": np.zeros(1)}) as member:
        for step in member.rounds():
            step.submit(1)
    assert pickle.loads(pickle.dumps((Rows, count))) == (Rows, count)
    if site.index == 0:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print("the worker counts", pool.apply_async(count, [Rows()]).get(120))

fl.run(client=client, clients=5, rounds=1, broker=sys.argv[1], federation=sys.argv[2])
"""


def test_a_client_and_its_spawned_workers_can_pickle_what_the_script_defines(broker, federation, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", broker, federation]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("the worker counts 3")) == (0, 1), done.stderr


def test_a_notebook_shows_what_clients_print_and_the_line_that_raised(tmp_path):
    runs = [f"fl.run(client=client, clients=5, rounds=2, params={params})" for params in ({"by": 2}, {})]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in (CELL, *runs)])
    nbclient.NotebookClient(notebook, allow_errors=True, startup_timeout=200).execute(cwd=tmp_path)
    printed = "".join(output.get("text", "") for output in notebook.cells[1].outputs)
    assert all(f"client-{number} has 2.0\n" in printed for number in range(1, 6)), notebook.cells[1].outputs
    error = notebook.cells[2].outputs[-1].evalue
    assert "raised KeyError: 'by'" in error
    assert 'model["w"] += site.index / step.config["by"]' in error


@pytest.mark.parametrize("when", ["before", 2, "after"])
def test_an_exception_reaches_the_caller_while_the_others_are_still_busy(broker, federation, tmp_path, when):
    def client(site):
        def reach(point):
            if point == when:
                return 1 / 0 if site.index else time.sleep(3600)
            return None

        reach("before")
        with site.join(model={"w": np.zeros(1)}) as member:
            for step in member.rounds():
                reach(step.round)
                step.submit(1)
        reach("after")

    with pytest.raises(fl.RunError, match=r"(?s)client-2 raised ZeroDivisionError.*in client.*in reach"):
        fl.run(client=client, clients=2, rounds=3, broker=broker, federation=federation, out=tmp_path)


def test_clients_that_all_leave_early_end_the_run(broker, federation, tmp_path):
    def client(site):
        with site.join(model={"w": np.zeros(1)}) as member:
            next(member.rounds()).submit(1)

    with ThreadPoolExecutor(2) as executor, pytest.raises(fl.RunError, match="quorum"):
        fl.run(
            client=client, clients=2, executor=executor, broker=broker, federation=federation, out=tmp_path
        )


def test_threads_that_would_train_one_and_the_same_model_are_refused(broker, federation, tmp_path):
    model = {"w": np.zeros(1)}

    def client(site):
        with site.join(model=model) as member:
            for step in member.rounds():
                step.submit(1)

    with ThreadPoolExecutor(2) as executor, pytest.raises(fl.InputError, match="the very same model"):
        fl.run(
            client=client, clients=2, executor=executor, broker=broker, federation=federation, out=tmp_path
        )


def test_a_built_in_task_that_cannot_import_torch_says_so_at_once(broker, federation, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('libtorch is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("sdflmq_pso.simulation.clients.can_fork", bool)
    with pytest.raises(fl.RunError, match="libtorch is missing"):
        fl.run("mlp", clients=2, broker=broker, federation=federation, out=tmp_path / "run")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"client": 5}, "a number goes in clients="),
        ({"client": print, "task": "mlp"}, "leave out task"),
        ({"client": print, "executor": "dask"}, "must be a concurrent.futures.Executor"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(fl.InputError, match=message):
        fl.run(**arguments)


def test_a_worker_wakes_only_a_few_of_its_clients_at_a_time(tmp_path):
    """Thousands of threads that wait for the interpreter's lock would leave it no time for any of them."""

    def client(site):
        # Each client has its own copy of this function's globals, but a module is the worker's.
        members = vars(sys).setdefault("members_of_this_worker", [])
        with site.join(model={"w": np.zeros(1)}) as member:
            members.append(member)
            for step in member.rounds():
                with (tmp_path / "waking").open("a") as file:
                    print(sum(other.inbox.waking for other in members), file=file)
                step.submit(1)

    fl.run(client=client, clients=200, rounds=3, workers=1, out=tmp_path / "run", quiet=True)
    waking = np.loadtxt(tmp_path / "waking")
    assert len(waking) == 600
    assert waking.max() <= 10
