"""Checks of options, with messages that name the option and the remedy."""

from __future__ import annotations

import contextlib
import difflib
import functools
import importlib
import itertools
import numbers
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxfeed.errors import InputError

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def scalar(value: object) -> object:
    """The number in a JAX or NumPy array without axes. Any other value stays as it is."""
    if isinstance(value, numbers.Number) or getattr(value, "shape", None) != ():
        return value
    array = np.asarray(value)
    return float(array) if array.dtype.type.__module__ == "ml_dtypes" else array[()]


def integer(name: str, value: object, least: int = 0, most: int = 2**63 - 1) -> int:
    value = scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be an integer, not {value!r}.")
    if int(value) < least:
        raise InputError(f"{name} must be at least {least}, not {value}.")
    if int(value) > most:
        raise InputError(f"{name} must be at most {most}, not {value}.")
    return int(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(name: str, value: object, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(
            f"{name} must be one of {listing(allowed, 20)}, not {value!r}.{suggest(value, allowed)}"
        )
    return value


def names(name: str, value: object) -> tuple[str, ...]:
    """One field's name, or several."""
    several = [value] if isinstance(value, str) else value
    if not isinstance(several, list | tuple | set) or not all(isinstance(n, str) for n in several):
        raise InputError(f"{name} must be a list of field names, not {value!r}.")
    return tuple(several)


def dtype(name: str, value: Any, kinds: str) -> np.dtype[Any]:
    """A NumPy dtype of one of these `kinds`, as in "iu" for integers."""
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        found: np.dtype[Any] = np.dtype(value)
        if found.kind in kinds:
            return found
    what = "integers" if kinds == "iu" else "numbers"
    raise InputError(f'{name} must be a NumPy type of {what}, such as "int32", not {value!r}.')


def byte_size(name: str, value: object) -> int:
    """Reads a count of bytes, or a size such as "256MB" or "1.5 GiB"."""
    if not isinstance(value, str):
        return integer(name, value, 1)
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())
    if not found or found[2] not in _UNITS:
        raise InputError(f'{name} must be a size such as "256MB" or "2GiB", not {value!r}.')
    return integer(name, int(float(found[1]) * _UNITS[found[2]]), 1)


def known_keys(what: str, given: Iterable[Any], allowed: Iterable[str]) -> None:
    allowed = list(allowed)
    for key in given:
        if key not in allowed:
            raise InputError(
                f"{what} has no key {key!r}.{suggest(key, allowed)} "
                f"It takes {listing(allowed, 20) or 'none'}."
            )


def no_field(name: object, fields: Iterable[str]) -> InputError:
    fields = list(fields)
    return InputError(
        f"There is no field {name!r}.{suggest(name, fields)} The fields are {listing(fields)}."
    )


def suggest(word: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(word), [str(name) for name in known], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def listing(items: Iterable[Any], most: int = 12) -> str:
    items = list(items)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + rest


@functools.cache
def optional(module: str, extra: str) -> Any:
    """Imports a module that comes with one of the package's extras."""
    try:
        # Python hands out a submodule while another thread is halfway through its package.
        for package in itertools.accumulate(module.split(".")[:-1], "{}.{}".format):
            importlib.import_module(package)
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which could not be imported ({error}). "
            f"Install jaxfeed with its [{extra}] extra."
        ) from error
