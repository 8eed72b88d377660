"""Prints what jaxfeed and its tests need: requirements.py floors|latest EXTRA,EXTRA"""

import pathlib
import re
import sys
import tomllib


def at_its_floor(requirement: str) -> str:
    if not re.fullmatch(r"[\w.-]+>=[\d.]+", requirement):
        sys.exit(f"Cannot tell the floor of {requirement!r}. Write it as NAME>=VERSION.")
    return requirement.replace(">=", "==")


if __name__ == "__main__":
    versions, extras = sys.argv[1:]
    path = pathlib.Path(__file__).parent.parent / "pyproject.toml"
    project = tomllib.loads(path.read_text())["project"]
    optional = project["optional-dependencies"]
    needed = project["dependencies"] + [
        line for name in extras.split(",") for line in optional[name]
    ]
    if versions == "floors":
        needed = [at_its_floor(requirement) for requirement in needed]
    print(*needed, *optional["test"], sep="\n")
