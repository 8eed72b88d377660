"""Installed outside the checkout, it converts and feeds. Its dependencies are this Python's."""

import os
import shutil
import subprocess

import pytest

from tests import helpers

USE = """
import jaxfeed as jf
assert "installed" in jf.__file__
print(sum(int(batch["n"].sum()) for batch in jf.Feed(jf.load("out"), 2, workers=1)))
"""


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_converts_and_feeds(tmp_path, origin):
    if origin == "git" and not shutil.which("git"):
        pytest.skip("git is not installed")
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(helpers.ROOT / "jaxfeed", source / "jaxfeed")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(helpers.ROOT / name, source)
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    if origin == "wheel":
        helpers.python("-m", "pip", "wheel", *offline, "-w", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        commit = (
            "git init -q && git add . && git -c user.name=test -c user.email=test commit -qm all"
        )
        subprocess.run(commit, shell=True, cwd=source, check=True)
        package = f"git+file://{source}"
    helpers.python("-m", "pip", "install", *offline, "--target", target, package)

    (tmp_path / "in.jsonl").write_text('{"n": 3}\n{"n": 4}\n')
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    helpers.python(target / "bin/jaxfeed", "convert", "in.jsonl", "-o", "out", **outside)
    assert helpers.python("-c", USE, **outside).stdout == "7\n"
    assert (target / "jaxfeed/py.typed").exists()
