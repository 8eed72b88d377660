"""Calls the user's functions, and keeps what they return from changing afterwards."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.support.locks import ProcessLock

UNCHANGEABLE = frozenset({int, float, bool, str, bytes, type(None), *np.sctypeDict.values()})
UNCHANGEABLE -= {np.void}
# After so many calls, an object that is returned every time and never changed counts as constant.
_MOST_WATCHED_CALLS = 64
_LEAST_WATCHED_CALLS = 4
_WATCHED_SECONDS = 0.1  # after which a function that gives new objects is trusted
_MOST_WAIT_SECONDS = 0.5

# One for all functions, since several maps may fill the same buffer.
_ONE_AT_A_TIME = ProcessLock()


def function_of(fn: object, method: str) -> tuple[Callable[..., Any], str]:
    """The callable in a function or in one of Grain's transform objects, and its stage's name."""
    function = getattr(fn, method, fn)
    if isinstance(fn, type) and function is not fn:
        raise InputError(f"{method} takes an object, not the class: write {fn.__name__}().")
    if not callable(function):
        other = {"map": "random_map", "random_map": "map"}.get(method)
        hint = f" It belongs in {other}." if other and hasattr(fn, other) else ""
        raise InputError(f"{method} takes a function, not {fn!r}.{hint}")
    name = getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__.lstrip("_"))
    return function, f"{method} {name}"


def snapshot(value: Any) -> Any:
    """A copy that shares no container and no array with `value`."""
    if type(value) in UNCHANGEABLE:
        return value
    if isinstance(value, np.ndarray):
        return np.array(value)
    if isinstance(value, Mapping):
        return {name: snapshot(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        are_unchangeable = UNCHANGEABLE.issuperset(map(type, value))
        return type(value)(value if are_unchangeable else map(snapshot, value))
    if isinstance(value, bytearray) or hasattr(value, "__array__"):
        return copy.deepcopy(value)
    return value


class Snapshots:
    """Calls a function and copies its result, since it may refill one buffer for every call.

    Two threads would also overwrite each other's values in such a buffer. So the first calls are
    made one at a time, and all later ones too if a call is seen to change an earlier result.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._wait_seconds = _MOST_WAIT_SECONDS
        self._refills_a_buffer = False
        self._calls_to_watch = _MOST_WATCHED_CALLS
        self._watched: list[tuple[Any, Any]] = []  # each result, and what it was then
        self._seconds_watched = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshots, (self._function,)

    def without_copies(self) -> Callable[..., Any]:
        """What to call, for a caller that copies each result itself before its next call."""
        return self if self._calls_to_watch or self._refills_a_buffer else self._function

    def __call__(self, row: dict[str, Any], *arguments: Any) -> Any:
        # A call that takes long must not hold up the other threads just for being watched.
        if self._calls_to_watch:
            if _ONE_AT_A_TIME.held.acquire(timeout=self._wait_seconds):
                try:
                    if self._calls_to_watch:
                        return self._watched_call((row, *arguments))
                finally:
                    _ONE_AT_A_TIME.held.release()
            else:
                self._wait_seconds = 0
        if self._refills_a_buffer:
            with _ONE_AT_A_TIME.held:
                return snapshot(self._function(row, *arguments))
        given = row.copy()
        result = self._function(row, *arguments)
        if type(result) is not dict:
            return snapshot(result)
        # An array that is only passed on was made for this row alone.
        copied = result.copy()
        for name, value in result.items():
            if type(value) in UNCHANGEABLE:
                continue
            if type(value) is not np.ndarray or value is not given.get(name):
                copied[name] = snapshot(value)
        return copied

    def _watched_call(self, arguments: tuple[Any, ...]) -> Any:
        started, watched = time.perf_counter(), self._watched
        result = self._function(*arguments)
        watched.append((result, snapshot(result)))
        self._seconds_watched += time.perf_counter() - started
        is_new = len(watched) >= _LEAST_WATCHED_CALLS and not _share_memory(watched[0][0], result)
        is_last = self._calls_to_watch == 1 or (is_new and self._seconds_watched > _WATCHED_SECONDS)
        compared = watched if is_last else watched[:1]
        self._refills_a_buffer = any(_has_changed(*pair) for pair in compared)
        if self._refills_a_buffer or is_last:
            self._watched, self._calls_to_watch = [], 0
        else:
            self._calls_to_watch -= 1
        return snapshot(result)


def _has_changed(value: Any, as_it_was: Any) -> bool:
    if isinstance(value, Mapping):
        return value.keys() != as_it_was.keys() or any(
            _has_changed(item, as_it_was[name]) for name, item in value.items()
        )
    if type(value) in (list, tuple):
        return len(value) != len(as_it_was) or any(map(_has_changed, value, as_it_was))
    if value is as_it_was:
        return False
    return np.asarray(value).tobytes() != np.asarray(as_it_was).tobytes()


def _changeable_parts(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | bytearray) or hasattr(value, "__setitem__"):
        yield value
    if isinstance(value, Mapping):
        for item in value.values():
            yield from _changeable_parts(item)


def _share_memory(one: Any, other: Any) -> bool:
    for first in _changeable_parts(one):
        for second in _changeable_parts(other):
            are_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
            if first is second or (are_arrays and np.may_share_memory(first, second)):
                return True
    return False
