"""Identifies a transform by its code, the values that it refers to, and the libraries it uses."""

from __future__ import annotations

import dis
import enum
import functools
import os
import sys
import types
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.support.code_identity import packages
from jaxfeed.support.code_identity.first_walk import Doubt, FirstWalk, code_objects
from jaxfeed.support.hashing import digest


class Code(NamedTuple):
    """Hashes of a transform: of itself, and of Python's version and the libraries' files."""

    own: str
    libraries: str


def identify(transform: Any) -> Code:
    """Raises `Doubt` with the reason if there is no telling it from another transform."""
    try:
        walk = Walk(_home(transform))
        own = digest(walk.describe(transform))
        libraries = {name: packages.content(name) for name in walk.libraries}
    except Doubt:
        raise
    except Exception as error:  # an object that resists being looked into
        raise Doubt(f"it refers to an object that has no value to compare ({error})") from error
    return Code(own, digest(sys.version_info[:2], libraries))


def own_hash(function: Any) -> str:
    """`identify(function).own`, without the time that it takes to hash the libraries."""
    try:
        return digest(Walk(_home(function)).describe(function))
    except Doubt:
        raise
    except Exception as error:
        raise Doubt(f"it refers to an object that has no value to compare ({error})") from error


def _defining(transform: Any) -> Any:
    """The function or class that a transform runs first."""
    if isinstance(transform, functools.partial):
        return _defining(transform.func)
    if isinstance(transform, types.MethodType):
        return _defining(transform.__func__)
    if isinstance(transform, types.FunctionType | type):
        return transform
    return getattr(transform, "__wrapped__", type(transform))


def _home(transform: Any) -> str:
    """The top-level package in which a transform is defined."""
    return _top(getattr(_defining(transform), "__module__", None))


def _top(module: str | None) -> str:
    return (module or "").split(".")[0]


class Walk(FirstWalk):
    """Also sees into installed code.

    A library counts by the content of its files, since an edit keeps its name and version. The
    package `home` of the transform is also followed like the user's own code, as far as it can
    be, since a program may have set its variables.
    """

    def __init__(self, home: str) -> None:
        super().__init__()
        self.libraries: set[str] = set()
        self._home = home
        self._followed: set[int] = set()
        self._is_library = functools.cache(self._look_up)

    @staticmethod
    def _look_up(top: str) -> bool:
        return top == "jaxfeed" or packages.is_standard(top) or packages.is_installed(top)

    def _is_installed(self, module_name: str | None) -> bool:
        top = _top(module_name)
        return top != "__main__" and top in sys.modules and self._is_library(top)

    def _note(self, top: str) -> None:
        if top.isidentifier() and top not in ("jaxfeed", "__main__"):
            if self._is_library(top) and not packages.is_standard(top):
                self.libraries.add(top)

    def _by_name(self, module: str, name: str) -> list[Any]:
        if _top(module) == "jaxfeed":
            return ["jaxfeed", name or module]
        self._note(_top(module))
        if _top(module) in self.libraries and module in sys.modules:
            # What the module has imported from other libraries may do the real work.
            for value in list(vars(sys.modules[module]).values()):
                if type(value) is types.ModuleType:
                    self._note(_top(value.__name__))
                elif type(value) is types.FunctionType:
                    self._note(_top(value.__module__))
        return ["installed", module, name]

    def _may_import(self, name: str) -> bool:
        self._note(_top(name))
        return bool(name) and self._is_library(_top(name))

    def _describe(self, value: Any) -> Any:
        if isinstance(value, np.ufunc) and getattr(np, value.__name__, None) is not value:
            if "vectorized" in value.__name__:
                raise Doubt("it uses numpy.frompyfunc, which hides its function")
        found = super()._describe(value)
        if isinstance(value, enum.Enum):
            return [found, self.describe(type(value).__name__), self.describe(value.value)]
        if isinstance(value, np.ma.MaskedArray):
            return [found, self.describe(np.ma.getmaskarray(value))]
        if isinstance(value, types.CodeType):
            return [found, value.co_exceptiontable.hex(), value.co_freevars, value.co_flags]
        if isinstance(value, types.BuiltinFunctionType):
            self._note(_top(value.__module__))
        if isinstance(value, type) and self._is_at_home(value.__module__):
            members = vars(value).items()
            return [found, self._follow(value, {n: m for n, m in members if n != "__dict__"})]
        if isinstance(value, types.ModuleType) and self._is_at_home(value.__name__):
            members = vars(value).items()
            plain = {n: m for n, m in members if isinstance(m, int | float | str) and n[0] != "_"}
            return [found, self._follow(value, plain)]
        return found

    def _is_at_home(self, module: str | None) -> bool:
        return _top(module) == self._home and self._home in self.libraries

    def _function(self, function: types.FunctionType) -> Any:
        found = super()._function(function)
        module = function.__globals__.get("__name__")
        names = _globals_of(function)
        if not self._is_installed(module):
            if names & {"globals", "eval", "exec"} - function.__globals__.keys():
                raise Doubt("it looks names up while it runs, with globals, eval or exec")
            return [found, self._members(vars(function))]
        if _top(module) == "jaxfeed":
            return found
        self._note(_top(module))
        # Its code tells one lambda from another, and what was imported from what is on disk.
        parts = {
            "code": function.__code__,
            "defaults": (function.__defaults__, function.__kwdefaults__),
            "closure": [cell.cell_contents for cell in function.__closure__ or ()],
        }
        if self._is_at_home(module):
            used = sorted(names & function.__globals__.keys())
            parts |= {f"global {name}": function.__globals__[name] for name in used}
        return [found, self._follow(function, parts)]

    def _follow(self, owner: Any, parts: dict[str, Any]) -> Any:
        """Describes what can be. The library's files stand for the rest, such as its locks."""
        if id(owner) in self._followed:
            return "as before"
        self._followed.add(id(owner))
        described = {}
        for name, part in parts.items():
            try:
                described[name] = self.describe(part)
            except Exception:
                if name in ("defaults", "closure") and "<locals>" in owner.__qualname__:
                    raise  # these are a caller's arguments, which no file holds
                described[name] = type(part).__name__
        return described


def _globals_of(function: types.FunctionType) -> set[str]:
    return {
        instruction.argval
        for code in code_objects(function.__code__)
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }


def is_unchanged_since(transform: Any, time_ns: int) -> bool:
    """Whether the names by which `FirstWalk` knows installed code still mean the same code."""
    walk = _Names()
    walk.describe(transform)
    for module, name, version in walk.names:
        top = _top(module)
        if top == "jaxfeed" or packages.is_standard(top):
            continue
        if "<lambda>" in name:
            return False
        if version == "None" or top == _home(transform):
            if any(os.stat(path).st_ctime_ns > time_ns for _, path in packages.files(top)):
                return False
    return True


class _Names(FirstWalk):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[tuple[str, str, str]] = set()

    def _by_name(self, module: str, name: str) -> list[Any]:
        found = super()._by_name(module, name)
        self.names.add((module, name, found[-1]))
        return found
