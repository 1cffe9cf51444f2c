"""Print what an image needs, a requirement a line: `requirements.py pyproject.toml full|light|build`."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(sys.argv[1]).read_text())
extras = project["project"]["optional-dependencies"]
light = project["project"]["dependencies"] + extras["speed"]
lists = {
    "light": light,
    "full": light + extras["torch"] + extras["tables"],
    "build": project["build-system"]["requires"],
}
print(*lists[sys.argv[2]], sep="\n")
