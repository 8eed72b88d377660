import ast
import collections
import graphlib

import jaxfeed as jf
from tests import helpers

PACKAGE = helpers.ROOT / "jaxfeed"

# A file may import from its own folder, and from the lines below its own.
LAYERS = """
    __init__ __main__
    cli
    previews
    feed conversion
    feed/grain conversion/running
    feed/runtime conversion/finding
    feed/building conversion/formats
    feed/sampling conversion/formats/csv
    conversion/formats/json
    conversion/text
    conversion/typing
    conversion/reading
    datasets
    datasets/views/packing datasets/views/windows
    datasets/views
    datasets/sources
    datasets/core
    image audio video
    storage
    storage/index storage/foreign
    storage/format
    files
    files/local files/remote
    files/core
    schema
    order checkpoint
    media
    fields
    workers
    support
    errors
"""


def part_of(module):
    """The folder that holds this module or name, or the module itself if that is the package."""
    path = PACKAGE.joinpath(*module.split(".")[1:])
    while path.parent != PACKAGE and not path.is_dir():
        path = path.parent
    return path.relative_to(PACKAGE).as_posix()


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (f"{alias.name}.__init__" for alias in node.names)


def test_imports_point_one_way():
    layer = {name: n for n, line in enumerate(LAYERS.splitlines()) for name in line.split()}
    wrong = set()
    for path in PACKAGE.rglob("*.py"):
        own = part_of(".".join(path.relative_to(helpers.ROOT).with_suffix("").parts))
        for name in imports_of(path):
            is_inner = name.startswith("jaxfeed.") and name != "jaxfeed.__init__"
            if is_inner and (other := part_of(name)) != own:
                are_apart = {own.split("/")[0], other.split("/")[0]} == {"feed", "conversion"}
                if layer[other] <= layer[own] or are_apart:
                    wrong.add(f"{own}: {path.name} imports {name}")
    assert not wrong, "\n".join(sorted(wrong))


def test_a_class_name_has_one_meaning():
    names = collections.Counter(
        node.name.lstrip("_")
        for path in PACKAGE.rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions, and those only for type checking, count too."""
    paths = (helpers.ROOT / "jaxfeed").rglob("*.py")
    files = {".".join(path.relative_to(helpers.ROOT).with_suffix("").parts): path for path in paths}

    def file_of(name):
        parent = name.rpartition(".")[0]
        candidates = (name, f"{name}.__init__", parent, f"{parent}.__init__")
        return next((candidate for candidate in candidates if candidate in files), None)

    imports = {name: set(map(file_of, imports_of(path))) for name, path in files.items()}
    assert "jaxfeed.datasets.core.nodes" in imports["jaxfeed.datasets.core.reader"]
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
