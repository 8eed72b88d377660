import ast
import graphlib

import jaxfeed as jf
from tests import helpers

# A module may import from its own layer and from those after it.
LAYERS = [
    {"__init__", "__main__", "cli"},
    {"previews"},
    {"feed"},
    {"sampling"},
    {"building"},
    {"conversion"},
    {"datasets"},
    {"image", "audio"},
    {"storage"},
    {"order"},
    {"checkpoint"},
    {"media", "fields"},
    {"workers"},
    {"support"},
    {"errors"},
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (f"{alias.name}.__init__" for alias in node.names)


def test_imports_point_one_way():
    layer = {name: number for number, names in enumerate(LAYERS) for name in names}
    package = helpers.ROOT / "jaxfeed"
    for path in package.rglob("*.py"):
        own = layer[path.relative_to(package).parts[0].removesuffix(".py")]
        for name in imports_of(path):
            top, inner, *_ = name.split(".")
            assert top != "jaxfeed" or layer[inner] >= own, f"{path} imports {name}"


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions, and those only for type checking, count too."""
    paths = (helpers.ROOT / "jaxfeed").rglob("*.py")
    files = {".".join(path.relative_to(helpers.ROOT).with_suffix("").parts): path for path in paths}

    def file_of(name):
        parent = name.rpartition(".")[0]
        candidates = (name, f"{name}.__init__", parent, f"{parent}.__init__")
        return next((candidate for candidate in candidates if candidate in files), None)

    imports = {name: set(map(file_of, imports_of(path))) for name, path in files.items()}
    assert "jaxfeed.datasets.nodes" in imports["jaxfeed.datasets.reader"]
    graphlib.TopologicalSorter(imports).prepare()  # raises with the circle


def test_importing_loads_nothing_heavy():
    code = "import sys, jaxfeed as jf; [getattr(jf, name) for name in dir(jf)]; print(*sys.modules)"
    loaded = helpers.python("-c", code).stdout.split()
    assert not {"jax", "grain", "orbax", "tensorflow_datasets", "pyarrow", "PIL"} & set(loaded)


def test_names_are_listed_at_once_and_imported_on_first_use():
    code = "import sys, jaxfeed; print(*dir(jaxfeed)); print(*sys.modules)"
    listed, loaded = map(str.split, helpers.python("-c", code).stdout.splitlines())
    assert set(jf.__all__) - set(listed) == {"checkpoint"}
    assert "numpy" not in loaded
    assert not hasattr(jf, "lod")
