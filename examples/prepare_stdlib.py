"""Converts Python's standard library to two datasets of bytes: its code, and its docstrings.

python prepare_stdlib.py data
"""

import ast
import pathlib
import sys
import sysconfig

import numpy as np

import jaxfeed as jf


def docstrings(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            if text := ast.get_docstring(node):
                yield text.encode(errors="replace")


def prepare(folder):
    library = pathlib.Path(sysconfig.get_path("stdlib"))
    sources = [path.read_bytes() for path in sorted(library.glob("*.py"))]
    texts = {"code": sources, "prose": (text for source in sources for text in docstrings(source))}
    for name, documents in texts.items():
        rows = ({"tokens": np.frombuffer(document, np.uint8)} for document in documents)
        data = jf.convert(rows, f"{folder}/{name}", mode="overwrite")
        print(f"{name}: {len(data):,} documents, {data.lengths('tokens').sum():,} bytes")


if __name__ == "__main__":
    prepare(sys.argv[1] if len(sys.argv) > 1 else "data")
