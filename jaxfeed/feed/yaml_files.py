"""Reads YAML as plain data, without YAML 1.1's surprises."""

from __future__ import annotations

import re
from typing import Any

import yaml

from jaxfeed.errors import InputError

_MAX_BYTES = 1 << 20
_MAX_VALUES = 200_000  # with aliases written out
_MAX_DEPTH = 64
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if key.tag == f"{_TAG}bool":  # a source may well be named "no"
                key.tag = f"{_TAG}str"
            if isinstance(key.value, str) and key.tag != f"{_TAG}merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: Any) -> Any:
        text = node.value.replace("_", "")
        base = 10 if text.lstrip("+-").isdigit() else 0  # 010 is ten
        return text if ":" in text else int(text, base)


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_integer)
_Loader.add_constructor(f"{_TAG}timestamp", lambda loader, node: node.value)
_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)
_Loader.add_implicit_resolver(f"{_TAG}int", re.compile(r"^0\d+$"), ["0"])


def read_yaml(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from error
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path} is over the limit of {_MAX_BYTES:,} bytes for a config.")
    try:
        loader = _Loader(data.rstrip(b"\x1a"))
        node = loader.get_single_node()
        _check_size(node, path)
        return node and loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " The file has no-break spaces; make them plain ones." * (b"\xc2\xa0" in data)
        raise InputError(f"{path}{line}: this is not valid YAML: {error.problem}.{hint}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not valid YAML in UTF-8 or UTF-16: {reason}.") from None


def _check_size(root: Any, path: str) -> None:
    waiting, count = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        count += 1
        if count > _MAX_VALUES or depth > _MAX_DEPTH:
            raise InputError(
                f"{path} is over the limit of {_MAX_VALUES:,} values or {_MAX_DEPTH} levels."
            )
        if isinstance(node, yaml.MappingNode):
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
