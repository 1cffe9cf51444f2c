"""The released code, taken from the git history. It borrows this environment's libraries."""

import atexit
import compileall
import functools
import shutil
import subprocess
import tempfile
import threading

import pytest

from tests.needs import ROOT, need

COMMITS = ("1f472e6", "43cb51b")
TINY_SEARCH = [
    *("--task", "traffic", "--clients", "2", "--rounds", "2", "--space", "lr=0.001:0.1:log"),
    *("--param", "layers=1", "--param", "neurons=2", "--param", "epochs=1", "--param", "windows=64"),
]
_UNPACKING = threading.Lock()


def installed(commit=COMMITS[0]):
    """A folder that holds the package of a released commit."""
    with _UNPACKING:
        return _unpack(commit)


@functools.cache
def _unpack(commit):
    need(shutil.which("git"), "git is not installed")
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "sdflmq_pso"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks the release, commit {commit}")
    folder = tempfile.mkdtemp(prefix="sdflmq-release-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder
