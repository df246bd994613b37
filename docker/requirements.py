"""Print what the image needs, which pip cannot install from pyproject.toml without the code."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
print(*project["dependencies"], *project["optional-dependencies"]["server"], sep="\n")
