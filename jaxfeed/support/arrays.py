"""Vectorised idioms for runs and groups of integers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.support.hashing import Ints

Buffer = NDArray[np.uint8]


def starts_of(counts: Ints) -> Ints:
    """Where each run starts when runs of these lengths lie end to end."""
    return np.cumsum(counts) - counts


def bounds_of(counts: Ints | list[int]) -> Ints:
    """`starts_of`, followed by the total."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=bounds[1:])
    return bounds


def cut_into(values: Any, counts: Ints) -> list[Any]:
    """The runs of these lengths that lie end to end in anything that can be sliced."""
    ends = counts.cumsum().tolist()
    return [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """For runs of these lengths, each element's run and its place in that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - starts_of(counts)[run]


def bucket(bounds: Ints, values: Ints) -> Ints:
    """The last `i` with `bounds[i] <= value`, so empty buckets are passed over."""
    return bounds.searchsorted(values, side="right") - 1


def groups(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct label, with the places where it stands in ascending order."""
    if not len(labels):
        return
    if labels[0] == labels[-1] and (labels == labels[0]).all():
        yield int(labels[0]), np.arange(len(labels))
        return
    # NumPy sorts 16-bit keys by radix, several times faster than wider ones.
    small = labels.min() >= 0 and labels.max() < 2**16
    order = np.argsort(labels.astype(np.uint16) if small else labels, kind="stable")
    ordered = labels[order]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(labels)]
    for start, stop in zip(edges, edges[1:], strict=False):
        yield int(ordered[start]), order[start:stop]


def let_glibc_reuse_large_blocks() -> None:
    """Otherwise glibc maps, and faults in, the memory of each batch anew.

    It reuses blocks up to the size of the largest that it has seen freed. This one is never
    touched, so it costs nothing.
    """
    np.empty(30 << 20, np.uint8)
