"""Maps local files side by side, and on Linux gathers many small ranges with one system call.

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


def _join(addresses: Ints, sizes: Ints) -> Buffer | None:
    """These stretches of this process's memory, end to end. None if one cannot be read."""
    if (libc := _libc()) is None:
        return None
    out, vectors = np.empty(sizes.sum(), np.uint8), np.empty((len(sizes) + 1, 2), np.int64)
    vectors[0], vectors[1:, 0], vectors[1:, 1] = (_address_of(out), len(out)), addresses, sizes
    table, pid = _address_of(vectors), os.getpid()
    for first in range(0, len(sizes), _IOV_MAX):
        some = sizes[first : first + _IOV_MAX]
        done = libc.process_vm_writev(pid, table + 16 * (first + 1), len(some), table, 1, 0)
        if done != some.sum():
            return None
        vectors[0] += done, -done
    return out


def _address_of(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


class SideBySide:
    """Whole files in one buffer, each from its offset on."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = np.array(sizes, np.int64)
        self.offsets = bounds_of(-(-self.sizes // mmap.PAGESIZE) * mmap.PAGESIZE)
        length = max(int(self.offsets[-1]), mmap.PAGESIZE)
        self.buffer = mmap.mmap(-1, length, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.addresses = self.offsets + _address_of(np.frombuffer(self.buffer, np.uint8))
        self._is_absent = np.ones(len(sizes), bool)
        self._is_complete = False
        self._lock = ProcessLock()

    def add(self, number: int, file: BinaryIO) -> None:
        address, size = int(self.addresses[number]), int(self.sizes[number])
        flags = mmap.MAP_SHARED | _MAP_FIXED
        if _mmap()(address, size, mmap.PROT_READ, flags, file.fileno(), 0) != address:
            raise OSError("it cannot be mapped into memory")

    def require(self, numbers: Ints | int, add_file: Callable[[int], None]) -> None:
        """Has `add_file` open and `add` each of these files, the first time that it is needed."""
        if self._is_complete or not self._is_absent[numbers].any():
            return
        with self._lock.held:
            wanted = np.unique(numbers)
            for number in wanted[self._is_absent[wanted]].tolist():
                add_file(number)
                self._is_absent[number] = False
            self._is_complete = not self._is_absent.any()


class Mapping:
    def __init__(self, paths: Sequence[str], sizes: Sequence[int]) -> None:
        self.paths, self._files = paths, SideBySide(sizes)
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
        addresses = self._files.addresses[ranges.shard] + ranges.start
        return self._read(ranges, lambda: _join(addresses, ranges.size))

    def gather_alike(self, ranges: Ranges) -> Buffer | None:
        """For ranges of one size, which NumPy copies three times as fast as the kernel."""

        def copy() -> Buffer | None:
            # The kernel first tries each file's last byte, since NumPy would not survive a cut one.
            files, shards = self._files, np.flatnonzero(np.bincount(ranges.shard))
            last_bytes = files.addresses[shards] + files.sizes[shards] - 1
            if _join(last_bytes, np.ones_like(shards)) is None:
                return None
            size, starts = int(ranges.size[0]), files.offsets[ranges.shard] + ranges.start
            if (ranges.start + size > files.sizes[ranges.shard]).any():
                return None
            windows = np.ndarray(len(files.buffer) - size + 1, f"V{size}", files.buffer, strides=1)
            return np.asarray(windows[starts]).view(np.uint8)

        return self.gather(ranges) if self._cold else self._read(ranges, copy)

    def _read(self, ranges: Ranges, copy: Callable[[], Buffer | None]) -> Buffer | None:
        try:
            self._files.require(ranges.shard, self._add_shard)
        except OSError:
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
            if sum(len(each._files.buffer) for each in list(_live)) <= _SMALL_BYTES:
                threading.Thread(target=self._read_through, daemon=True).start()
        starts = self._files.offsets[ranges.shard] + ranges.start
        slack = starts % mmap.PAGESIZE
        for start, size in zip(
            (starts - slack).tolist(), (ranges.size + slack).tolist(), strict=True
        ):
            if size and start < len(self._files.buffer):
                self._files.buffer.madvise(mmap.MADV_WILLNEED, start, size)

    def _read_through(self) -> None:
        scratch = bytearray(4 << 20)
        with contextlib.suppress(OSError):
            for path in self.paths:
                with open(path, "rb", buffering=0) as file:
                    while file.readinto(scratch):
                        pass

    def _add_shard(self, shard: int) -> None:
        files = self._files
        with open(self.paths[shard], "rb", buffering=0) as file:
            files.add(shard, file)
        files.buffer.madvise(mmap.MADV_RANDOM, int(files.offsets[shard]), int(files.sizes[shard]))
