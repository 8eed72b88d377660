"""Lays pieces of documents out in rows, and makes the fields that describe them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.datasets.core.spec import Separator
from jaxfeed.order.packing import Pieces
from jaxfeed.support.arrays import bounds_of, expand
from jaxfeed.support.bulk import count_up, repeat_until


class PackedRows:
    """Its methods take the pieces' values end to end, and give arrays of (rows, width, ...)."""

    def __init__(self, pieces: Pieces, rows: int, width: int) -> None:
        self._pieces, self._shape = pieces, (rows, width)
        first_piece = pieces.row.searchsorted(np.arange(rows + 1))
        before = bounds_of(pieces.size)
        self._first_value, self._count = before[first_piece[:-1]], int(before[-1])
        filled = before[first_piece[1:]] - self._first_value
        # Where each piece ends, if the rows are put end to end.
        self._piece_ends = before[1:] + (np.arange(rows) * width - self._first_value)[pieces.row]

        # A run is a piece, or the padding that ends a row.
        ends, sizes = self._piece_ends, pieces.size
        numbers = np.arange(1, len(sizes) + 1) - first_piece[pieces.row]
        short = np.flatnonzero(filled < width)
        if len(short):
            after, gaps = first_piece[short + 1], width - filled[short]
            ends, sizes = np.insert(ends, after, (short + 1) * width), np.insert(sizes, after, gaps)
            numbers = np.insert(numbers, after, 0)
        if not sizes.all():
            ends, sizes, numbers = (each[sizes > 0] for each in (ends, sizes, numbers))
        self._ends, self._sizes, self._is_padding = ends, sizes, numbers == 0
        self.segment_ids = repeat_until(numbers, ends).reshape(self._shape)

        # Where the padding lies in the rows, end to end: as places while they are few.
        self._padding: NDArray[Any] | None = None
        if rows * width - self._count > rows * width // 16:
            self._padding = self.segment_ids.reshape(-1) == 0
        elif len(short):
            gap, place = expand(gaps)
            self._padding = (short * width + filled[short])[gap] + place

    def positions(self) -> NDArray[np.int32]:
        return count_up(self._sizes, self._is_padding).reshape(self._shape)

    def spread(self, values: NDArray[Any], pad: int = 0, dtype: Any = None) -> NDArray[Any]:
        values, inner = values[: self._count], values.shape[1:]
        if self._padding is None:
            rows = values.reshape(*self._shape, *inner)
        elif inner:
            rows = np.zeros((*self._shape, *inner), values.dtype)
            rows[self.segment_ids > 0] = values
            return self._pad(rows, pad) if pad else rows
        else:
            # Copying whole rows and wiping their ends is far quicker than assigning under a mask.
            width = self._shape[1]
            spare = np.concatenate([values, np.zeros(width, values.dtype)])
            shape, strides = (self._count + 1, width), spare.strides * 2
            rows = np.lib.stride_tricks.as_strided(spare, shape, strides)[self._first_value]
        return self._pad(rows.astype(dtype or rows.dtype, "C", copy=False), pad)

    def shifted(self, rows: NDArray[Any], values: NDArray[Any], pad: int) -> NDArray[Any]:
        """The successor in its document of each value in `rows`, which are `values` spread.

        After the pieces' own, `values` holds the one that follows each piece that was cut off.
        """
        pieces, following = self._pieces, np.empty(rows.size, rows.dtype)
        following[:-1] = rows.reshape(-1)[1:]
        following[self._ends - 1] = pad
        is_cut = pieces.start + pieces.size < pieces.length
        following[self._piece_ends[is_cut] - 1] = values[self._count :]
        return following.reshape(self._shape)

    def _pad(self, rows: NDArray[Any], pad: int) -> NDArray[Any]:
        if self._padding is not None:
            rows.reshape(self.segment_ids.size, *rows.shape[2:])[self._padding] = pad
        return rows


def ends_documents(tokens: NDArray[Any], separator: Separator, pieces: Pieces) -> NDArray[np.bool_]:
    """Which of the pieces' tokens are the last of a document. `tokens` are as in `shifted`."""
    is_separator = np.asarray(tokens == separator.id)
    if not separator.starts:
        return is_separator
    is_end, piece_ends = np.append(is_separator[1:], False), pieces.size.cumsum()
    is_end[piece_ends - 1] = False
    if len(following := is_separator[pieces.size.sum() :]):
        is_end[piece_ends[pieces.start + pieces.size < pieces.length] - 1] = following
    return is_end


def split_after(
    is_end: NDArray[np.bool_], pieces: Pieces, values: dict[str, NDArray[Any]]
) -> tuple[Pieces, dict[str, NDArray[Any]]]:
    """Smaller pieces, and their values, if a document ends at each value where `is_end` holds."""
    piece_ends = pieces.size.cumsum()
    count = int(pieces.size.sum())
    ends = np.union1d(piece_ends, np.flatnonzero(is_end[:count]) + 1)
    whole = piece_ends.searchsorted(ends)
    was_cut = pieces.start + pieces.size < pieces.length
    is_cut = was_cut[whole] & (ends == piece_ends[whole]) & ~is_end[ends - 1]
    sizes = np.diff(ends, prepend=0)
    # What follows a cut piece is no longer its successor if the piece ends a document.
    is_lost = is_end[piece_ends[was_cut] - 1]
    if len(is_end) > count and is_lost.any():
        lost = count + np.flatnonzero(is_lost)
        values = {name: np.delete(array, lost, axis=0) for name, array in values.items()}
    starts = np.zeros_like(sizes)
    return Pieces(pieces.row[whole], pieces.document[whole], starts, sizes, sizes + is_cut), values
