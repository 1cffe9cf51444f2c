"""`docker compose up`, for real."""

import json
import os
import shutil
import subprocess

import pytest

from tests.needs import ROOT

pytestmark = pytest.mark.timeout(600)

SITES = [f"site-{number:02}" for number in range(1, 11)]


@pytest.fixture
def project(tmp_path, images, name):
    """A copy of the Compose files, which a user other than root and the containers' own owns."""
    folder = tmp_path / name
    shutil.copytree(ROOT / "compose", folder / "compose")
    shutil.copy(ROOT / "compose.yaml", folder)
    if os.getuid() == 0:
        os.chown(folder / "compose.yaml", 1234, 1234)
    yield folder
    compose(folder, "down", "--volumes", "--timeout", "0")


def compose(project, *arguments, **settings):
    variables = {key: value for key, value in os.environ.items() if not key.startswith("SDFLMQ_")}
    variables |= {f"SDFLMQ_{key.upper()}": value for key, value in settings.items()}
    return subprocess.run(
        ["docker", "compose", *arguments],
        cwd=project,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=500,
    )


def containers(engine, project):
    found = engine.containers.list(all=True, filters={"label": f"com.docker.compose.project={project.name}"})
    return {container.labels["com.docker.compose.service"]: container for container in found}


def rounds(run):
    return [json.loads(line) for line in (run / "rounds.jsonl").read_text().splitlines()]


def assert_all_ended_well(engine, project, log):
    states = {
        name: (c.status, c.attrs["State"]["ExitCode"]) for name, c in containers(engine, project).items()
    }
    assert states == dict.fromkeys(["broker", "coordinator", *SITES], ("exited", 0)), log


@pytest.mark.soak
def test_up_twice_gives_two_runs_that_the_user_owns(engine, project):
    """An `up` is slow, so the two also cover a fleet each."""
    run_the_default_fleet(engine, project)
    run_edge_clients_that_aggregate_in_64_mb_without_torch(engine, project)
    owner = (project / "compose.yaml").stat()
    for path in (project / "runs", *(project / "runs").rglob("*")):
        assert (path.stat().st_uid, path.stat().st_gid) == (owner.st_uid, owner.st_gid), path
        assert path == project / "runs" or not path.stat().st_mode & 0o077, path


def run_the_default_fleet(engine, project):
    log = compose(project, "up", rounds="1", params='{"steps": 1}').stdout
    assert_all_ended_well(engine, project, log)
    assert "round 1/1" in log
    (run,) = (project / "runs").iterdir()
    summary = json.loads((run / "summary.json").read_text())
    assert summary["status"] == "finished"
    assert [summary["settings"][key] for key in ("task", "placement", "codec")] == ["mlp", "pso", "json"]
    assert (run / "model.safetensors").stat().st_size > 4 * 1_790_000
    assert [sorted(line["contributors"]) for line in rounds(run)] == [SITES]

    found = containers(engine, project)
    for container in found.values():
        assert container.attrs["Config"]["User"] == "10001"
        assert container.attrs["Config"]["Healthcheck"]["Test"]
        assert not container.attrs["HostConfig"]["PortBindings"]
    limits = [found[site].attrs["HostConfig"] for site in SITES]
    assert sorted(
        (each["NanoCpus"] / 1e9, each["Memory"] >> 20, each["MemorySwap"] >> 20) for each in limits
    ) == [
        *[(0.1, 512, 512)] * 7,
        *[(0.25, 1024, 1024)] * 2,
        (0.6, 2048, 2048),
    ]


def run_edge_clients_that_aggregate_in_64_mb_without_torch(engine, project):
    # Small clients in all three slots, with torch clients among their children.
    tree = {"site-02": "site-01", "site-03": "site-01"}
    tree |= {site: ("site-02", "site-03")[number % 2] for number, site in enumerate(SITES[3:])}
    settings = {"rounds": "1", "params": '{"steps": 3}', "placement": "fixed", "tree": json.dumps(tree)}
    log = compose(project, "up", fleet="edge", **settings).stdout
    assert_all_ended_well(engine, project, log)

    _, run = sorted((project / "runs").iterdir())
    (line,) = rounds(run)
    assert line["parent"] == {"site-01": None, **tree}
    assert sorted(line["contributors"]) == SITES
    assert line["metrics"]["accuracy"] > 0.2
    root = containers(engine, project)["site-01"].attrs
    assert root["HostConfig"]["Memory"] == root["HostConfig"]["MemorySwap"] == 64 << 20
    search = ["find", "/usr", "/opt", "-name", "torch", "-o", "-name", "libtorch*"]
    assert engine.containers.run(root["Image"], entrypoint=search, remove=True) == b""


def test_bad_input_ends_every_container(engine, project):
    done = compose(project, "up", placement="nonsense")
    assert done.returncode != 0
    assert "nonsense" in done.stdout
    found = containers(engine, project)
    assert found["broker"].wait(timeout=60)["StatusCode"] == 0
    assert found["coordinator"].attrs["State"]["ExitCode"] == 2
    assert {found[site].status for site in SITES} == {"created"}
    assert not list((project / "runs").iterdir())


def test_three_sites_on_networks_of_their_own(engine, project):
    file = ["--file", "compose/sites.yaml", "--project-name", project.name]
    try:
        log = compose(project, *file, "up", rounds="1", params='{"steps": 1}').stdout
        found = containers(engine, project)
        assert [container.attrs["State"]["ExitCode"] for container in found.values()] == [0] * 14, log
        networks = found["south-1"].attrs["NetworkSettings"]["Networks"]
        assert list(networks) == [f"{project.name}_south"]
    finally:
        compose(project, *file, "down", "--volumes", "--timeout", "0")
    (run,) = (project / "runs").iterdir()
    (line,) = rounds(run)
    assert len(line["contributors"]) == 9
    roots = [name for name, parent in line["parent"].items() if parent is None]
    assert sorted(name.partition("-")[0] for name in roots) == ["north", "south", "west"]
