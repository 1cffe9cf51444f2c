"""A pytest plugin: which tests share a worker under `--dist loadgroup`, and which wait for `make soak`."""

import pytest

from tests.faults.scenarios import is_scenario


def pytest_configure(config):
    config.addinivalue_line("markers", "soak: takes minutes, and so runs only with `-m soak`")
    config.option.markexpr = config.option.markexpr or "not soak"


def _group(item):
    # Each folder of scenarios is a crowd of processes. Two at once would starve each other of heartbeats.
    if is_scenario(item):
        return "scenarios"
    # Docker's tests build the same images. A file's tests share its fixtures.
    return "docker" if item.path.parent.name == "docker" else f"{item.path.parent.name}.{item.path.stem}"


# pytest-xdist reads the groups in this same hook.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
