"""The tutorial's own code blocks, run as its reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.needs import ROOT


def test_the_study_shows_what_the_tutorial_says(tmp_path):
    page = (ROOT / "docs" / "tutorials/simulation-study.md").read_text()
    script, commands = (
        "\n".join(re.findall(f"```{kind}\n(.*?)```", page, re.S)) for kind in ("python", "sh")
    )
    (tmp_path / "study.py").write_text(script)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    plain, momentum = (
        [float(loss) for loss in re.findall(rf"^{name} \d loss (.*)", done.stdout, re.M)]
        for name in ("fedavg", "fedavgm")
    )
    assert len(plain) == len(momentum) == 3
    assert max(momentum) < min(plain)
    assert "fedavgm" in (tmp_path / "study.html").read_text()
