"""What a test needs from the machine. In CI a lack is a failure; elsewhere it is a skip that says why."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def need(present, why):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def shared_data(name):
    folder = ROOT.parent / "shared" / "data" / name
    need(folder.is_dir(), f"the data set {name} is not at {folder}")
    return folder
