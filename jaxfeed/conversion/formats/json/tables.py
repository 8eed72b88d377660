"""A JSON file that is one object: a record, or a whole table in one of pandas' layouts."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jaxfeed.support import checks

ORIENTS = ("columns", "index", "split", "values", "object")

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_AS_ONE_RECORD = 'If it is one record, pass format_options={"orient": "object"}'


def orient_of(value: dict[str, Any], is_only_file: bool) -> str:
    """The layout of a file's one object. Raises `ValueError` if it could have several.

    Among several files, an object is a record unless it has the marks of a table.
    """
    if _is_split(value):
        return "split"
    check_not_a_wrapper(value)
    parts = list(value.values())
    if parts and all(isinstance(part, dict) and part for part in parts):
        rows_outside = _are_integers(value)
        rows_inside = all(part.keys() == parts[0].keys() for part in parts) and _are_integers(
            parts[0]
        )
        if is_only_file and rows_inside != rows_outside:
            return "columns" if rows_inside else "index"
        could_be_table = len(parts) > 1 or len(parts[0]) > 1
        if rows_inside or rows_outside or (is_only_file and could_be_table):
            raise ValueError(
                "the file is one object of objects, which may be a table. If its keys name "
                'columns, pass format_options={"orient": "columns"}; if they name rows, '
                f'{{"orient": "index"}}. {_AS_ONE_RECORD}'
            )
    if is_only_file and _are_columns(parts) and len(parts[0]) > 1:
        raise ValueError(
            "the file is one object of equally long lists, which may be a table. If they are its "
            f'columns, pass format_options={{"orient": "columns"}}. {_AS_ONE_RECORD}'
        )
    return "object"


def check_not_a_wrapper(value: dict[str, Any]) -> None:
    keys = [
        key
        for key, inner in value.items()
        if isinstance(inner, list) and inner and all(isinstance(item, dict) for item in inner)
    ]
    if len(keys) == 1:
        raise ValueError(
            f"the file is one object, with a list of objects under {keys[0]!r}. If those are the "
            f'records, pass format_options={{"key": "{keys[0]}"}}. {_AS_ONE_RECORD}'
        )
    if keys:
        choices = " or ".join(f"format_options={json.dumps({'key': key})}" for key in keys[:4])
        raise ValueError(
            f"the file is one object, with lists of objects under {checks.listing(keys)}. A "
            f"conversion reads one of them, with {choices}. If they are splits, convert each with "
            f'its own key and split, such as split="{keys[-1]}". {_AS_ONE_RECORD}'
        )


def rows_of(value: dict[str, Any], orient: str) -> Iterator[dict[str, Any]]:
    """Raises `ValueError` if the object does not have this layout."""
    parts = list(value.values())
    are_objects = all(isinstance(part, dict) for part in parts)
    if orient == "object":
        return iter([value])
    if orient == "split" and _is_split(value):
        names = list(map(str, value["columns"]))
        if len(set(names)) < len(names):
            raise ValueError(f"the table has two columns with one name: {names}. Rename one")
        rows = [dict(zip(names, cells, strict=True)) for cells in value["data"]]
        return _with_index(rows, value.get("index", range(len(rows))))
    if orient == "index" and are_objects:
        return _with_index(parts, _labels(value))
    if orient == "columns" and are_objects:
        keys = dict.fromkeys(key for part in parts for key in part)
        rows = [{name: part.get(key) for name, part in value.items()} for key in keys]
        return _with_index(rows, _labels(keys))
    if orient == "columns" and _are_columns(parts):
        return (dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True))
    raise ValueError(f'the file does not have the layout of orient="{orient}"')


def _is_split(value: dict[str, Any]) -> bool:
    if value.keys() - {"index"} != {"columns", "data"}:
        return False
    columns, data = value["columns"], value["data"]
    if not isinstance(columns, list) or not _are_columns([data, value.get("index", data)]):
        return False
    return all(isinstance(row, list) and len(row) == len(columns) for row in data)


def _are_columns(parts: list[Any]) -> bool:
    return bool(parts) and all(isinstance(p, list) and len(p) == len(parts[0]) for p in parts)


def _are_integers(keys: Iterable[str]) -> bool:
    return all(map(_INTEGER.fullmatch, keys))


def _labels(keys: Iterable[str]) -> list[Any]:
    """JSON's keys are text, also where the frame's index held integers."""
    return list(map(int, keys)) if _are_integers(keys) else list(keys)


def _with_index(rows: list[dict[str, Any]], labels: Any) -> Iterator[dict[str, Any]]:
    """An index that says more than each row's place becomes a field."""
    if list(labels) == list(range(len(rows))):
        return iter(rows)
    name, taken = "index", {name for row in rows for name in row}
    while name in taken:
        name += "_"
    return ({name: label} | row for label, row in zip(labels, rows, strict=True))
