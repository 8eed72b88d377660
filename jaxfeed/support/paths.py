"""Paths, URLs and the order of file names."""

from __future__ import annotations

import os
import re

from jaxfeed.errors import InputError


def location(name: str, value: object) -> str:
    """A URL as it is, or an absolute path, so that it means the same in every process."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a path or a URL, not {value!r}.")
    text = os.fsdecode(value).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def is_url(text: str) -> bool:
    return bool(re.match(r"[a-zA-Z][a-zA-Z0-9+]*://", text))


def is_pattern(text: str) -> bool:
    return not text.startswith(("http://", "https://")) and any(mark in text for mark in "*?[")


def natural(name: str) -> tuple[list[list[str | int]], str]:
    """A sort key under which "part-2" comes before "part-10"."""
    return [
        [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", folder))]
        for folder in name.split("/")
    ], name
