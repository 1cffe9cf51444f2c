import os
import subprocess
import uuid

import docker
import pytest

from tests.needs import ROOT, need


@pytest.fixture(scope="session")
def engine():
    try:
        client = docker.from_env()
    except docker.errors.DockerException:
        client = None
    need(client, "no Docker engine answers")
    yield client
    client.close()


@pytest.fixture(scope="session")
def images(engine):
    """Images of this source tree, built on the image of `make base`, so that no test needs a registry."""
    has_compose = subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    need(has_compose, "Docker has no Compose 2; compose/install-tools.sh installs it")
    base = os.environ.get("SDFLMQ_BASE") or "sdflmq-base"
    need(engine.images.list(base), f"there is no image {base}; `make base` builds it")
    variables = {**os.environ, "SDFLMQ_BASE": base, "SDFLMQ_FLEET": "edge"}
    subprocess.run(["docker", "compose", "build", "--quiet"], cwd=ROOT, env=variables, check=True)


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:8]}"
