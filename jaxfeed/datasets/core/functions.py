"""Calls the user's functions one at a time, and keeps what they return from changing afterwards.

A function may work in a scratch array, or return the same buffer from every call. So it runs, and
its result is copied, under one lock.
"""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.schema.snapshots import UNCHANGEABLE, snapshot
from jaxfeed.support.locks import ProcessLock

# One for all functions, since several may share their state.
_ONE_AT_A_TIME = ProcessLock()
_NO_LOCK = contextlib.nullcontext()
_are_thread_safe = contextvars.ContextVar("are_thread_safe", default=False)


def user_lock() -> contextlib.AbstractContextManager[object]:
    """What to hold while a function of the user's runs, and until its result is copied."""
    return _NO_LOCK if _are_thread_safe.get() else _ONE_AT_A_TIME.held


def holds_user_lock() -> bool:
    """Whether this thread is inside such a function, and so must not wait for another call."""
    return _ONE_AT_A_TIME.is_owned()


@contextlib.contextmanager
def in_a_feed(are_thread_safe: bool) -> Iterator[None]:
    """The surroundings in which this thread runs the user's functions for a feed.

    JAX computes on the CPU there, as it does in a worker, so that both give the same bytes and
    neither waits for the training step.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(_are_thread_safe.reset, _are_thread_safe.set(are_thread_safe))
        jax = sys.modules.get("jax")
        if jax is not None and hasattr(jax, "default_device"):  # not while it is being imported
            stack.enter_context(jax.transfer_guard("allow"))
            if "cpu" in (jax.config.jax_platforms or "cpu"):
                stack.enter_context(jax.default_device("cpu"))
        yield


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
    if method == "map" and not _takes(function, 1) and _takes(function, 2):
        raise InputError(f"{name} takes a row and a generator, so pass it to random_map, not map.")
    if method == "random_map" and not _takes(function, 2) and _takes(function, 1):
        raise InputError(f"{name} takes only a row, so pass it to map, not random_map.")
    return function, f"{method} {name}"


def _takes(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(arguments))
    except (TypeError, ValueError):
        return False
    return True


def call_and_copy(function: Callable[..., Any], row: dict[str, Any], *arguments: Any) -> Any:
    """A copy of what the user's function gives for a row or a batch."""
    given = row.copy()
    with user_lock():
        result = function(row, *arguments)
        if type(result) is not dict:
            return snapshot(result)
        copied = result.copy()
        for name, value in result.items():
            if type(value) in UNCHANGEABLE:
                continue
            # An array that is only passed on was made for this row alone.
            if type(value) is not np.ndarray or value is not given.get(name):
                copied[name] = snapshot(value)
        return copied
