"""A dataset's fields and steps, for a notebook. It reads no record, and runs no map."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from jaxfeed.datasets.core import tracing
from jaxfeed.datasets.core.nodes import Node, Source, Transform
from jaxfeed.datasets.views.map import BatchMap, Map
from jaxfeed.datasets.views.mix import NamedSources
from jaxfeed.schema.columns import Columns
from jaxfeed.support import checks
from jaxfeed.support.terminal import escaped

_MOST_FIELDS, _MOST_STEPS, _MOST_SOURCES = 100, 60, 12
_MOST_CHARACTERS = 300

_Cells = tuple[str, str]


def html_summary(node: Node, title: str) -> str:
    columns, heading = node.spec.columns, "Field"
    if columns is None:
        sources = tracing.sources_in(node)
        if all(source.spec.columns == sources[0].spec.columns for source in sources):
            columns, heading = sources[0].spec.columns, "Stored field, before the steps"
    fields = _table((heading, "Type"), field_types(columns), _MOST_FIELDS) if columns else ""
    steps = _table(("Step", "Rows"), _steps(node, ""), _MOST_STEPS)
    return f"<div><code>{escaped(title)}</code>{fields}{steps}</div>"


def _table(header: _Cells, rows: Iterator[_Cells], most: int) -> str:
    shown = list(itertools.islice(rows, most + 1))
    if len(shown) > most:
        shown[most] = "...", ""

    def line(tag: str, cells: _Cells) -> str:
        start = f'<{tag} style="text-align:left;white-space:pre-wrap">'
        texts = (c if len(c) <= _MOST_CHARACTERS else f"{c[:_MOST_CHARACTERS]}..." for c in cells)
        return f"<tr>{''.join(f'{start}{escaped(text)}</{tag}>' for text in texts)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', cells) for cells in shown)}</table>"


def field_types(columns: Columns, prefix: str = "") -> Iterator[_Cells]:
    """The name of each field, at any depth, and its type in words."""
    for name, column in columns.items():
        if isinstance(column.type, dict):
            yield from field_types(column.type, f"{prefix}{name}/")
            continue
        names = getattr(column.type, "names", None)
        kind = f"Label([{checks.listing(names)}])" if names else repr(column.type)
        shape = column.shape if names else column.decoded
        words = kind, column.raw_dtype, shape, "or None" if column.nullable else None
        yield prefix + name, " ".join(str(word) for word in words if word)


def _steps(node: Node, indent: str) -> Iterator[_Cells]:
    """In the order in which they are taken. The sources of a step that joins some are indented."""
    if len(node.children) == 1 and not isinstance(node, NamedSources):
        yield from _steps(node.children[0], indent)
    else:
        for number, child in enumerate(node.children[:_MOST_SOURCES]):
            name = node.names[number] if isinstance(node, NamedSources) else f"part {number}"
            yield f"{indent}{name}:", ""
            yield from _steps(child, f"{indent}    ")
        if len(node.children) > _MOST_SOURCES:
            yield f"{indent}and {len(node.children) - _MOST_SOURCES:,} more", ""
    yield indent + _describe(node), "endless" if node.spec.is_endless else f"{node.spec.rows:,}"


def _describe(node: Node) -> str:
    if isinstance(node, Source):
        return node.location
    if isinstance(node, Map | BatchMap):
        return node.function.stage
    kind = re.sub(r"(?<=.)([A-Z])", r" \1", type(node).__name__).lower()
    # A transform has the summary of its child.
    summary = None if isinstance(node, Transform) else node.summary
    if summary is None:
        return kind
    return summary if kind in summary else f"{kind}: {summary}"
