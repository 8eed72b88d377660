"""Describes a function by its code and all that it refers to, the same in every process.

Release 0.1.0 stored a hash of this description, so what `FirstWalk` gives must never change.
It knows installed code only by name. `code.Walk` adds what it misses.
"""

from __future__ import annotations

import dis
import enum
import functools
import importlib.util
import logging
import pathlib
import re
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxfeed.support.hashing import digest

_MOST_OBJECTS = 1_000_000
LIBRARIES = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    sysconfig.get_path("platlib"),
)


class Doubt(Exception):
    """A value cannot be described. The message says why."""


def code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


class FirstWalk:
    def __init__(self) -> None:
        self._open: list[int] = []
        self._count = 0

    def describe(self, value: Any) -> Any:
        self._count += 1
        if self._count > _MOST_OBJECTS:
            raise Doubt(f"it refers to more than {_MOST_OBJECTS:,} objects")
        if value is None or type(value) in (
            bool,
            int,
            float,
            complex,
            str,
            range,
            slice,
            type(...),
        ):
            return repr(value)
        if id(value) in self._open:
            return ["cycle", self._open.index(id(value))]
        self._open.append(id(value))
        try:
            return self._describe(value)
        finally:
            self._open.pop()

    def _is_installed(self, module_name: str | None) -> bool:
        module = sys.modules.get(module_name or "")
        if module is None or module_name == "__main__":
            return False
        file = getattr(module, "__file__", None)
        own = module.__name__.split(".")[0] == "jaxfeed"
        return own or file is None or file.startswith(LIBRARIES) or "site-packages" in file

    def _by_name(self, module: str, name: str) -> list[Any]:
        top = module.split(".")[0]
        version = getattr(sys.modules.get(top), "__version__", None)
        return ["installed", module, name, "0.1.0" if top == "jaxfeed" else str(version)]

    def _describe(self, value: Any) -> Any:
        describe = self.describe
        if type(value) in (bytes, bytearray):
            return ["bytes", digest(bytes(value))]
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return ["array", str(value.dtype), value.shape, digest(np.asarray(value))]
        if isinstance(value, pathlib.PurePath | np.dtype | enum.Enum | logging.Logger):
            return repr(value)
        if isinstance(value, re.Pattern):
            return ["pattern", describe(value.pattern), value.flags]
        if type(value) in (list, tuple):
            return [type(value).__name__, *map(describe, value)]
        if type(value) in (set, frozenset):
            return ["set", *sorted(digest(describe(item)) for item in value)]
        if type(value) is dict:
            return ["dict", *([describe(k), describe(v)] for k, v in value.items())]
        if isinstance(value, types.CodeType):
            shape = value.co_names, value.co_varnames, value.co_argcount, value.co_kwonlyargcount
            return ["code", value.co_code.hex(), describe(value.co_consts), shape]
        if isinstance(value, types.ModuleType):
            if self._is_installed(value.__name__):
                return self._by_name(value.__name__, "")
            return self._members(vars(value))
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type):
            if self._is_installed(value.__module__):
                return self._by_name(value.__module__, value.__qualname__)
            return [describe(value.__bases__), self._members(vars(value))]
        if isinstance(value, types.MethodType):
            return [describe(value.__func__), describe(value.__self__)]
        if isinstance(value, types.BuiltinFunctionType):
            return [value.__qualname__, describe(value.__self__)]
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return describe(value.__wrapped__)
        if isinstance(value, property):
            return describe(value.fget)
        if isinstance(value, np.ufunc | types.MemberDescriptorType | types.MethodDescriptorType):
            return value.__name__
        # Anything else is what it would be rebuilt from. Files, locks and sockets refuse.
        rebuilt = value.__reduce_ex__(4)
        if isinstance(rebuilt, str):
            raise Doubt(f"it refers to a {type(value).__name__}")
        return describe([list(p) if isinstance(p, Iterator) else p for p in rebuilt])

    def _members(self, members: Any) -> Any:
        def counts(name: str, member: Any) -> bool:
            return isinstance(member, types.FunctionType) or not name.startswith(("__", "_abc"))

        return self.describe(
            {name: member for name, member in members.items() if counts(name, member)}
        )

    def _function(self, function: types.FunctionType) -> Any:
        closed = [cell.cell_contents for cell in function.__closure__ or ()]
        if self._is_installed(function.__globals__.get("__name__")):
            local = "<locals>" in function.__qualname__ or hasattr(function, "__wrapped__")
            return [
                self._by_name(function.__module__, function.__qualname__),
                self.describe(closed if local else []),
            ]
        used = {}
        for code in code_objects(function.__code__):
            for instruction in dis.get_instructions(code):
                name = instruction.argval
                if (
                    instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
                    and name in function.__globals__
                ):
                    used[name] = function.__globals__[name]
                elif instruction.opname == "IMPORT_NAME" and not self._may_import(name):
                    raise Doubt(f"it imports {name} only when it runs")
        parts = function.__code__, function.__defaults__, function.__kwdefaults__, closed, used
        return self.describe(parts)

    def _may_import(self, name: str) -> bool:
        top = name.split(".")[0]
        if top in sys.stdlib_module_names or top == "jaxfeed":
            return True
        origin = getattr(importlib.util.find_spec(top), "origin", None)
        return bool(origin and (origin.startswith(LIBRARIES) or "site-packages" in origin))
