"""Two hundred runs of one service, with kills. `pytest -m soak -s` prints the figures."""

import time
from random import Random

import pytest

import sdflmq_pso as fl
from tests.faults.processes import until

RUNS, KEEP, SIZE, MIB = 200, 5, 50_000, 2**20


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_two_hundred_runs_with_kills_lose_nothing_and_stay_in_flat_memory(plant):
    def serve():
        return plant.serve("--min-clients", 3, "--every", "0.01s", "--keep-runs", KEEP, "--codec", "binary")

    def client(name):
        return plant.client(name, size=SIZE, state=plant.folder / name)

    random, parties = Random(0), {name: client(name) for name in "abc"} | {"service": serve()}
    kills, made = [], 0
    # A kill also frees a process's memory. So `a` is never killed, and in the second half the service is not.
    while made < RUNS // 2:
        made = plant.version(made + random.randint(1, 4))["version"]
        time.sleep(random.uniform(0, 0.2))
        kills.append(name := random.choice(["service", "service", "service", "b", "c"]))
        parties[name].kill()
        parties[name] = serve() if name == "service" else client(name)
        assert fl.load_run(plant.out).status == "finished"
    memory = []
    for number in range(made + 20, max(RUNS, made + 100) + 1, 10):
        plant.version(number)
        memory.append([parties[name].memory / MIB for name in ("service", "a")])

    parties["service"].kill()
    plant.serve("--min-clients", 3, "--keep-runs", KEEP, "--codec", "binary")
    until(lambda: not plant.listed["current"], "the last run is finished")
    listed = plant.listed
    count = len(listed["versions"])
    print(f"{count} versions, {len(kills)} kills, {kills.count('service')} of the service; MiB: {memory}")
    assert [own["version"] for own in listed["versions"]] == list(range(1, count + 1))
    assert listed["failures"] == []
    # Each live version has exactly two rounds more than the one before it.
    live = [own["version"] for own in listed["versions"] if own["promoted"]]
    assert (listed["live"], len(live) > 0.95 * count) == (live[-1], True)
    plant.await_live("abc", live[-1], 2 * len(live))
    assert all(weight == 2 * (live.index(version) + 1) for version, weight in plant.used("a"))
    assert len(list((plant.out / "runs").iterdir())) <= KEEP + 2
    for own in zip(*memory, strict=True):
        assert min(own[-3:]) < max(own[:3]) + 3
