"""The fields of one row that are not pictures, as text."""

from __future__ import annotations

import contextlib
import functools
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.dataset import node_of
from jaxfeed.feed.sampling.find import Origin
from jaxfeed.previews import roles, token_text
from jaxfeed.previews.cards import TextRun
from jaxfeed.previews.tiles import form_of
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns

_MOST_CHARACTERS, _MOST_NUMBERS, _MOST_FIELDS = 2000, 16, 40
# The text of a packed row shows its segments and its loss mask.
_SHOWN_IN_TEXT = {"segment_ids", "positions", "_mask"}

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 120
_brief.maxlevel, _brief.maxlist, _brief.maxdict = 3, 4, 8


class LineWriter:
    """With `full`, it shortens nothing."""

    def __init__(self, node: Node, tokenizer: str | None, full: bool) -> None:
        self._node, self._tokenizer, self._full = node, tokenizer, full

    @functools.cached_property
    def _decode(self) -> token_text.Decode | None:
        return token_text.decoder(self._tokenizer, self._node.spec.tokenizer)

    def lines(self, row: Mapping[str, Any], drawn: set[str], origin: Origin) -> list[list[TextRun]]:
        texts = {name: self._as_text(name, row) for name in token_text.token_fields(row)}
        targets = {"targets", "loss_mask"} if token_text.has_packed_targets(row) else set()
        hidden = drawn | _SHOWN_IN_TEXT | targets if any(texts.values()) else drawn
        names = [name for name in row if name not in hidden]
        lines = []
        for name in names if self._full else names[:_MOST_FIELDS]:
            runs = texts.get(name) or [TextRun(self._describe(name, row[name], origin))]
            lines.append(
                [TextRun(f"{name}: ", "name"), *(runs if self._full else _shortened(runs))]
            )
        if more := len(names) - len(lines):
            lines.append([TextRun(f"... {more:,} more fields", "remark")])
        return lines

    def _as_text(self, name: str, row: Mapping[str, Any]) -> list[TextRun]:
        """Nothing if the field does not hold tokens, as far as can be told."""
        decode = self._decode
        if decode is None and name.endswith(token_text.TOKEN_NAMES):
            decode = str if self._node.spec.tokenizer else _as_bytes
        if decode is None:
            return []
        if "segment_ids" not in row:
            row = {**row, "segment_ids": (~roles.padding_of(name, row)).astype(int)}
        runs: list[TextRun] = []
        for segment in token_text.segment_runs(row, name, decode):
            runs += [TextRun(" | ", "remark"), *segment] if runs else segment
        return runs

    def _describe(self, name: str, value: Any, origin: Origin) -> str:
        if isinstance(value, np.integer) or (roles.is_numbers(value) and value.ndim == 1):
            if names := self._class_names(name, value, origin):
                numbers = np.atleast_1d(value).tolist()
                return ", ".join(f"{names[n]} ({n})" if n >= 0 else str(n) for n in numbers)
        if isinstance(value, str | np.generic):
            return str(value)
        if self._full:
            return str(value.tolist() if isinstance(value, np.ndarray) else value)
        if isinstance(value, np.ndarray):
            return _describe_array(value)
        if isinstance(value, list | bytes) and len(value) > _brief.maxlist:
            return f"length {len(value):,}, {_brief.repr(value)}"
        return _brief.repr(value)

    def _class_names(self, name: str, value: Any, origin: Origin) -> list[str] | None:
        """After a map, the stored names hold only if the value is still the stored one."""
        names = _names_in(self._node.spec.columns, name)
        if self._node.spec.columns is None:
            for data, record in zip(origin.datasets[:4], origin.records, strict=False):
                if stored_names := _names_in(node_of(data).spec.columns, name):
                    stored = field_paths.value_of(name, data.keep(name)[record])
                    names = stored_names if np.array_equal(stored, value) else None
        fits = names and value.dtype.kind in "iu" and value.size and value.max() < len(names)
        return names if fits else None


def _names_in(columns: Columns | None, name: str) -> list[str] | None:
    path = field_paths.find(name, columns or {})
    return getattr(field_paths.column_at(columns or {}, path).type, "names", None) if path else None


def _describe_array(array: Any) -> str:
    if array.dtype.kind in "OUS":
        return _brief.repr(array.tolist())
    if array.size > _MOST_NUMBERS:
        return f"{form_of(array)}: {_numbers(array.flat[:6])[1:-1]}, ..."
    return _numbers(array) if array.size else form_of(array)


def _numbers(values: Any) -> str:
    if values.ndim:
        return f"[{', '.join(map(_numbers, values))}]"
    return f"{float(values):.4g}" if "float" in values.dtype.name else str(values)


def _as_bytes(ids: list[int]) -> str:
    with contextlib.suppress(ValueError):
        text = bytes(ids).decode(errors="ignore")
        if sum(c.isprintable() or c.isspace() for c in text) > 0.7 * len(ids):
            return text
    return str(ids)


def _shortened(runs: list[TextRun]) -> list[TextRun]:
    """The beginning and the end, where an answer and its last token are."""
    total = sum(len(run.text) for run in runs)
    if total <= _MOST_CHARACTERS:
        return runs
    half = _MOST_CHARACTERS // 2
    gap = TextRun(f" ... ({total - 2 * half:,} more characters) ... ", "remark")
    return [*_between(runs, 0, half), gap, *_between(runs, total - half, total)]


def _between(runs: list[TextRun], start: int, stop: int) -> list[TextRun]:
    kept, at = [], 0
    for run in runs:
        if text := run.text[max(start - at, 0) : max(stop - at, 0)]:
            kept.append(run._replace(text=text))
        at += len(run.text)
    return kept
