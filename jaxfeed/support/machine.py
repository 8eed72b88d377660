"""How many cores and how much memory this process should count on.

A container sees all of its machine's cores and memory, and is throttled or killed when it goes
past the limits of its control group.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROC = Path("/proc")


def cores() -> int:
    """The cores that this process may run on, within the CPU quotas of its control groups."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = filter(None, map(_cpu_quota, _groups("cpu")))
    return min([own, *map(math.ceil, quotas)])


def memory() -> int:
    """The bytes that this process and the page cache of its files can hold."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (text := _read(folder / name).strip()).isdigit():
                limits.append(int(text))
    return min(limits)


def _read(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _cpu_quota(folder: Path) -> float | None:
    """In cores. No limit is written as "max" in version 2, and as -1 in version 1."""
    words = _read(folder / "cpu.max").split()
    if not words:
        words = [_read(folder / f"cpu.cfs_{part}_us").strip() for part in ("quota", "period")]
    if len(words) == 2 and all(word.isdigit() for word in words):
        return int(words[0]) / int(words[1])
    return None


def _group_name(controller: str) -> tuple[PurePosixPath, bool]:
    """The group through which `controller` limits this process, and whether it is of version 1."""
    unified = ""
    for line in _read(_PROC / "self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(","):
            return PurePosixPath(name), True
        if not controllers:
            unified = name
    return PurePosixPath(unified), False


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group, and of those above it that are mounted here."""
    name, is_version_1 = _group_name(controller)
    for line in _read(_PROC / "self/mountinfo").splitlines():
        place, _, details = line.partition(" - ")
        if is_version_1:
            fits = details.startswith("cgroup ") and controller in details.split()[-1].split(",")
        else:
            fits = details.startswith("cgroup2 ")
        if fits:
            # A container mounts its own group, `root`, and not the whole tree.
            root, mount = map(_unescaped, place.split()[3:5])
            for each in (name, *name.parents):
                if each.is_relative_to(root):
                    yield Path(mount, each.relative_to(root))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
