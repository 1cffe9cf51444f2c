"""Print what an image needs, a requirement a line: `requirements.py pyproject.toml full|edge|build`."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(sys.argv[1]).read_text())
lists = {
    "full": project["project"]["dependencies"],
    "edge": project["dependency-groups"]["edge"],
    "build": project["build-system"]["requires"],
}
print(*lists[sys.argv[2]], sep="\n")
