"""The private names of other libraries that jaxfeed uses: where they are, and that they exist."""

import importlib
import re

import pytest

from tests import helpers

PACKAGE = helpers.ROOT / "jaxfeed"


@pytest.mark.parametrize(
    ("library", "expected"),
    [("jax", ["coordination.py"]), ("orbax", ["checkpoint.py"]), ("grain", [])],
)
def test_private_names_of_a_library_are_used_in_one_module(library, expected):
    private = re.compile(rf"\b{library}[\w.]*\._[a-z]")
    assert [p.name for p in PACKAGE.rglob("*.py") if private.search(p.read_text())] == expected


def test_orbax_still_has_its_private_names():
    source = (PACKAGE / "checkpoint.py").read_text()
    imports = re.findall(r"from (orbax\S*_src\S*) import (\w+)", source)
    assert imports
    for module, name in imports:
        assert hasattr(importlib.import_module(module), name)


def test_jax_still_has_its_coordination_client(tmp_path):
    code = "from jaxfeed.support import coordination\nassert coordination.is_connected()\n"
    code += "import sys, pathlib\npathlib.Path(sys.argv[1]).touch()"
    helpers.hosts(2, helpers.script(tmp_path, code), tmp_path / "ran")
    assert (tmp_path / "ran").exists()
