"""Copies for which NumPy would hold the GIL, or need an index for each element. Arrow does them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.support.arrays import Buffer
from jaxfeed.support.hashing import Ints


def pick_out(data: Buffer, starts: Ints, sizes: Ints) -> Buffer:
    """Joins stretches of `data` that lie in order and apart."""
    import pyarrow.compute

    # To Arrow, the stretches and the gaps between them are the values of a column of bytes.
    edges = np.zeros(2 * len(sizes) + 2, np.int64)
    edges[1:-1:2], edges[2:-1:2], edges[-1] = starts, starts + sizes, len(data)
    if (edges[1:] < edges[:-1]).any():
        raise ValueError("the stretches overlap, or lie outside the data")
    picked = pyarrow.compute.take(
        _array(pyarrow.large_binary(), len(edges) - 1, edges, data),
        _array(pyarrow.int64(), len(sizes), np.arange(1, 2 * len(sizes), 2)),
    )
    return np.frombuffer(picked.buffers()[2], np.uint8)


def repeat_until(values: Ints, ends: Ints) -> NDArray[np.int32]:
    """Each value, again and again up to its end. The ends must rise strictly from above 0."""
    import pyarrow.compute

    count = int(ends.max(initial=0))
    runs = pyarrow.Array.from_buffers(
        pyarrow.run_end_encoded(pyarrow.int64(), pyarrow.int32()),
        count,
        [None],
        children=[
            _array(pyarrow.int64(), len(ends), ends),
            _array(pyarrow.int32(), len(ends), values.astype(np.int32)),
        ],
    )
    return np.frombuffer(pyarrow.compute.run_end_decode(runs).buffers()[1], np.int32, count)


def count_up(sizes: Ints, is_blank: NDArray[np.bool_]) -> NDArray[np.int32]:
    """`range(size)` for each size, end to end, but only zeros for a blank one."""
    import pyarrow.compute

    longest = int(sizes.max(initial=0))
    numbers = np.append(np.arange(longest, dtype=np.int32), np.zeros(longest, np.int32))
    # An Arrow view is four words: its size in bytes, and then up to three values themselves, or
    # else its first value, its buffer and its offset.
    views = np.zeros((len(sizes), 4), np.int32)
    views[:, 0] = 4 * sizes
    views[is_blank & (sizes > 3), 3] = 4 * longest
    views[~is_blank & (sizes == 2), 2] = 1
    views[~is_blank & (sizes == 3), 2:] = 1, 2
    viewed = _array(pyarrow.binary_view(), len(sizes), views, numbers)
    joined = pyarrow.compute.cast(viewed, pyarrow.large_binary())
    return np.frombuffer(joined.buffers()[2], np.int32, sizes.sum())


def _array(kind: Any, length: int, *buffers: Any) -> Any:
    """Without a copy. `pyarrow.array` would import pandas."""
    import pyarrow

    return pyarrow.Array.from_buffers(kind, length, [None, *map(pyarrow.py_buffer, buffers)])
