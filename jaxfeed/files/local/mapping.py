"""Gathers many small ranges of local files with one system call. Linux only.

All shards of a dataset are mapped into one stretch of address space, so a batch needs no pass
per shard and no descriptor stays open. Mostly the kernel copies from the mappings.
That releases the GIL once per batch, and a file that is cut short or unreadable gives an error
code where touching the mapping would kill the process.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import resource
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from os.path import dirname
from typing import Any, BinaryIO

import numpy as np

from jaxfeed.files.core.shards import Ranges
from jaxfeed.support import machine
from jaxfeed.support.arrays import Buffer, bounds_of
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock

_MAP_FIXED = 0x10
_IOV_MAX = 1024
_SMALL_BYTES = 512 << 20
_MAX_MAPPINGS = 20_000  # per process, of the 65,530 that Linux allows by default
_LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs", "overlay"}

_live: weakref.WeakSet[Mapping] = weakref.WeakSet()


@functools.cache
def _mmap() -> Any:
    """The C library's own function. Unlike Python's, it keeps no descriptor for a mapping."""
    if sys.platform != "linux":
        return None
    function, word, pointer = ctypes.CDLL(None).mmap, ctypes.c_long, ctypes.c_void_p
    function.argtypes, function.restype = [pointer, word, word, word, word, word], pointer
    return function


@functools.cache
def _libc() -> Any:
    """The C library, or None where a process may not gather from its own memory."""
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "process_vm_writev"):
        return None
    word, pointer = ctypes.c_long, ctypes.c_void_p
    libc.process_vm_writev.argtypes = [word, pointer, word, pointer, word, word]
    libc.process_vm_writev.restype = word
    byte = np.zeros(1, np.uint8)
    trial = np.array([byte.ctypes.data, 1]).ctypes
    return (
        libc if libc.process_vm_writev(os.getpid(), trial.data, 1, trial.data, 1, 0) == 1 else None
    )


@functools.lru_cache(64)
def _is_local(device: int) -> bool:
    wanted = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        kinds = [line.split(" - ")[1].split()[0] for line in mounts if line.split()[2] == wanted]
    return bool(kinds) and kinds[0] in _LOCAL_FILE_SYSTEMS


def join(addresses: Ints, sizes: Ints) -> Buffer | None:
    """These stretches of this process's memory, end to end. None if one cannot be read."""
    if (libc := _libc()) is None:
        return None
    out, vectors = np.empty(sizes.sum(), np.uint8), np.empty((len(sizes) + 1, 2), np.int64)
    vectors[0], vectors[1:, 0], vectors[1:, 1] = (address_of(out), len(out)), addresses, sizes
    table, pid = address_of(vectors), os.getpid()
    for first in range(0, len(sizes), _IOV_MAX):
        some = sizes[first : first + _IOV_MAX]
        done = libc.process_vm_writev(pid, table + 16 * (first + 1), len(some), table, 1, 0)
        if done != some.sum():
            return None
        vectors[0] += done, -done
    return out


class SideBySide:
    """Whole files in one buffer, each from its offset on. Off Linux, several are copied."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self.offsets = bounds_of([-(-size // mmap.PAGESIZE) * mmap.PAGESIZE for size in sizes])
        access = mmap.PROT_READ if _mmap() else mmap.PROT_READ | mmap.PROT_WRITE
        self.buffer = mmap.mmap(-1, int(self.offsets[-1]), mmap.MAP_PRIVATE, access)

    def add(self, number: int, file: BinaryIO) -> None:
        offset, size = int(self.offsets[number]), self._sizes[number]
        if not _mmap() and len(self._sizes) == 1:
            self.buffer = mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ)
        elif not _mmap():
            file.seek(0)
            self.buffer[offset : offset + size] = file.read(size)
        elif not _map_at(address_of(np.frombuffer(self.buffer, np.uint8)) + offset, size, file):
            raise OSError("it cannot be mapped into memory")


def _map_at(address: int, size: int, file: BinaryIO) -> bool:
    flags = mmap.MAP_SHARED | _MAP_FIXED
    return bool(_mmap()(address, size, mmap.PROT_READ, flags, file.fileno(), 0) == address)


def address_of(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


class Mapping:
    def __init__(self, paths: Sequence[str], sizes: Sequence[int]) -> None:
        self.paths, self._sizes = paths, np.array(sizes, np.int64)
        self._offsets = bounds_of([-(-size // mmap.PAGESIZE) * mmap.PAGESIZE for size in sizes])
        self._space = mmap.mmap(-1, int(self._offsets[-1]), mmap.MAP_PRIVATE, mmap.PROT_READ)
        self._addresses = self._offsets + address_of(np.frombuffer(self._space, np.uint8))
        self._absent = np.ones(len(paths), bool)
        self._complete = False
        self._lock = ProcessLock()
        self._cold = self._was_cold = False

    @classmethod
    def create(cls, paths: Sequence[str], sizes: Sequence[int]) -> Mapping | None:
        """None where plain reads serve better: network mounts, and data far beyond the page
        cache, whose page tables would grow with every record touched."""
        try:
            count = len(paths) + sum(len(other.paths) for other in list(_live))
            if not _libc() or sum(sizes) > machine.memory() // 2 or count > _MAX_MAPPINGS:
                return None
            devices = {os.stat(path).st_dev for path in {dirname(p): p for p in paths}.values()}
            mapping = cls(paths, sizes) if all(map(_is_local, devices)) else None
        except OSError:
            return None
        if mapping:
            _live.add(mapping)
        return mapping

    def gather(self, ranges: Ranges) -> Buffer | None:
        """None if anything could not be read. A plain read then finds out why."""
        return self._read(
            ranges, lambda: join(self._addresses[ranges.shard] + ranges.start, ranges.size)
        )

    def gather_alike(self, ranges: Ranges) -> Buffer | None:
        """For ranges of one size, which NumPy copies three times as fast as the kernel."""

        def copy() -> Buffer | None:
            # The kernel first tries each file's last byte, since NumPy would not survive a cut one.
            shards = np.flatnonzero(np.bincount(ranges.shard))
            if (
                join(self._addresses[shards] + self._sizes[shards] - 1, np.ones_like(shards))
                is None
            ):
                return None
            size, starts = int(ranges.size[0]), self._offsets[ranges.shard] + ranges.start
            if (ranges.start + size > self._sizes[ranges.shard]).any():
                return None
            windows = np.ndarray(len(self._space) - size + 1, f"V{size}", self._space, strides=1)
            return np.asarray(windows[starts]).view(np.uint8)

        return self.gather(ranges) if self._cold else self._read(ranges, copy)

    def _read(self, ranges: Ranges, copy: Callable[[], Buffer | None]) -> Buffer | None:
        if not self._complete and not self._map(ranges.shard):
            return None
        blocks_read = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
        if self._cold:
            self._advise(ranges)
        data = copy()
        self._cold = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock > blocks_read
        return data

    def _advise(self, ranges: Ranges) -> None:
        """Asks the disk for everything at once, instead of one page fault after another."""
        if not self._was_cold:
            self._was_cold = True
            # Little data is read whole far sooner than record by record. A mix counts as one.
            if sum(len(each._space) for each in list(_live)) <= _SMALL_BYTES:
                threading.Thread(target=self._read_through, daemon=True).start()
        starts = self._offsets[ranges.shard] + ranges.start
        slack = starts % mmap.PAGESIZE
        for start, size in zip(
            (starts - slack).tolist(), (ranges.size + slack).tolist(), strict=True
        ):
            if size and start < len(self._space):
                self._space.madvise(mmap.MADV_WILLNEED, start, size)

    def _read_through(self) -> None:
        scratch = bytearray(4 << 20)
        with contextlib.suppress(OSError):
            for path in self.paths:
                with open(path, "rb", buffering=0) as file:
                    while file.readinto(scratch):
                        pass

    def _map(self, shards: Ints) -> bool:
        wanted = shards[self._absent[shards]]
        if not len(wanted):
            return True
        with self._lock.held:
            for shard in np.unique(wanted[self._absent[wanted]]).tolist():
                address, size = int(self._addresses[shard]), int(self._sizes[shard])
                try:
                    with open(self.paths[shard], "rb", buffering=0) as file:
                        if not _map_at(address, size, file):
                            return False
                    self._space.madvise(mmap.MADV_RANDOM, int(self._offsets[shard]), size)
                except OSError:
                    return False
                self._absent[shard] = False
            self._complete = not self._absent.any()
        return True
