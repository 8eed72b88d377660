"""How many cores and how much memory this process should count on.

A container sees all of its machine's cores and memory, and is throttled or killed when it goes
past the limits of its control group. The JAX processes of one machine share what they see.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_PROC = Path("/proc")
_ESTABLISHED = "01"  # a connection's state in /proc/net/tcp


class _Group(NamedTuple):
    """A control group of either version."""

    name: PurePosixPath  # as /proc/PID/cgroup gives it
    folder: Path


def cores() -> int:
    """The cores that this process should use.

    They are those that it may run on, within the CPU quotas of its control group and of the groups
    above it. Each core and each quota is divided among the processes of this JAX job that have it.
    """
    others = _other_jax_processes()
    own = _affinity(0)
    users = collections.Counter(core for pid in others for core in _affinity(pid) & own)
    # The small term makes up for rounding, as in three thirds of a core.
    shares = [int(sum(1 / (1 + users[core]) for core in own) + 1e-6)]
    their_groups = [_group_name(str(pid), "cpu")[0] for pid in others]
    for group in _groups("cpu"):
        if quota := _cpu_quota(group.folder):
            inside = sum(name.is_relative_to(group.name) for name in their_groups)
            shares.append(math.ceil(quota) // (1 + inside))
    return max(1, min(shares))


def memory() -> int:
    """The bytes that this process and the page cache of its files can hold."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (text := _read(group.folder / name).strip()).isdigit():
                limits.append(int(text))
    return min(limits)


def _read(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _affinity(pid: int) -> set[int]:
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    try:
        return os.sched_getaffinity(pid)
    except (ProcessLookupError, PermissionError):
        return set()


def _cpu_quota(folder: Path) -> float | None:
    """In cores. No limit is written as "max" in version 2, and as -1 in version 1."""
    words = _read(folder / "cpu.max").split()
    if not words:
        words = [_read(folder / f"cpu.cfs_{part}_us").strip() for part in ("quota", "period")]
    if len(words) == 2 and all(word.isdigit() for word in words):
        return int(words[0]) / int(words[1])
    return None


def _group_name(process: str, controller: str) -> tuple[PurePosixPath, bool]:
    """The group through which `controller` limits a process, and whether it is of version 1."""
    unified = ""
    for line in _read(_PROC / process / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(","):
            return PurePosixPath(name), True
        if not controllers:
            unified = name
    return PurePosixPath(unified), False


def _groups(controller: str) -> Iterator[_Group]:
    """This process's group, and those above it that are mounted here."""
    name, is_version_1 = _group_name("self", controller)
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
                    yield _Group(each, Path(mount, each.relative_to(root)))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _other_jax_processes() -> list[int]:
    """The ids of this job's other processes on this machine, as far as they can be seen."""
    # Only what `jax.distributed.initialize` has left: no import, no backend and no message.
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state is None or state.client is None or state.num_processes == 1:
        return []
    port = int(state.coordinator_address.rsplit(":", 1)[1])
    return _others_connected_to(port, os.getpid())[: state.num_processes - 1]


@functools.cache
def _others_connected_to(port: int, own_pid: int) -> list[int]:
    """`initialize` returns only when all processes have connected to the coordinator. So the
    connections tell of processes that have not yet run a line of jaxfeed, or never will."""
    connections = set()
    for table in ("tcp", "tcp6"):
        for line in _read(_PROC / "self/net" / table).splitlines()[1:]:
            _, _, remote, status, _, _, _, _, _, inode, *_ = line.split()
            if status == _ESTABLISHED and int(remote.rsplit(":", 1)[1], 16) == port:
                connections.add(f"socket:[{inode}]")
    connections -= _open_files(own_pid)
    others = []
    for pid in sorted(int(folder.name) for folder in _PROC.glob("[0-9]*")):
        if connections and (held := connections & _open_files(pid)):
            others.append(pid)
            connections -= held  # a forked child holds them too, and is no process of the job
    return others


def _open_files(pid: int) -> set[str]:
    found = set()
    with contextlib.suppress(OSError):  # it has ended, or is another user's
        for descriptor in os.listdir(_PROC / f"{pid}/fd"):
            with contextlib.suppress(OSError):
                found.add(os.readlink(f"{_PROC}/{pid}/fd/{descriptor}"))
    return found
