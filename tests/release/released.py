"""The released code, taken from the git history. It borrows this environment's libraries."""

import atexit
import compileall
import functools
import os
import runpy
import shutil
import subprocess
import sys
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


def run_released(package, script, words):
    """Run `script` as a program that imports `package` in place of the checkout, and so do its children.

    The libraries stay imported, which is most of the time that a new Python would take to start.
    """
    for name in [name for name in sys.modules if name.partition(".")[0] == "sdflmq_pso"]:
        del sys.modules[name]
    sys.path.insert(0, package)
    os.environ["PYTHONPATH"] = package
    sys.argv[1:] = words
    runpy.run_path(str(script), run_name="__main__")
