"""Rows that are cut, in turn, from shuffled stretches of tokens.

A *pool* is a range of tokens. It is cut into stretches of `unit` tokens, of which the last may be
short. These are shuffled and put end to end, and rows are cut from that sequence. So how far a
pass has come is one number, whatever the length of its rows has been. Records that are not packed
are the case of a unit and a length of 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxfeed.order.shuffles import shuffled, unshuffled
from jaxfeed.support.arrays import expand
from jaxfeed.support.hashing import Ints, Words


class TokenRanges(NamedTuple):
    """Ranges of the unshuffled tokens, in the order in which they fill the requested rows."""

    row: Ints
    begin: Ints
    end: Ints


class Pools(NamedTuple):
    """Each array has an entry for each pool."""

    first_token: Ints
    tokens: Ints
    unit: Ints
    keys: Words  # of its shuffle
    last_rank: Ints  # where the shuffle puts its last stretch
    given: Ints  # how many tokens of its sequence earlier rows have held

    @classmethod
    def unread(cls, tokens: range, unit: int, shuffle: bool | str, keys: Words) -> Pools:
        """The same tokens, once under each key."""
        ones, stretches = np.ones(len(keys), np.int64), -(-len(tokens) // unit)
        last_rank = unshuffled(shuffle, ones * (stretches - 1), stretches, keys)
        return cls(ones * tokens.start, ones * len(tokens), ones * unit, keys, last_rank, ones * 0)

    def joined(self, other: Pools) -> Pools:
        return Pools(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


class StretchRows:
    """The rows of one length that hold what is left of some pools. Each pool has its own."""

    def __init__(self, pools: Pools, length: int, shuffle: bool | str) -> None:
        self.pools, self._length, self._shuffle = pools, length, shuffle
        unit, given = pools.unit, pools.given
        self._stretches = -(-pools.tokens // unit)
        self._last_size = pools.tokens - (self._stretches - 1) * unit
        self._last_end = pools.last_rank * unit + self._last_size
        rank, offset = np.divmod(self._on_grid(np.arange(len(unit)), given), unit)
        size = np.where(rank == pools.last_rank, self._last_size, unit)
        # Padding follows a half-read stretch and the short one, so that the stretches after them
        # start where rows do. It is of no use after the short one if they never would.
        self._half_read = np.where(offset > 0, size - offset, 0)
        self._first_padding = -self._half_read % length
        last_is_ahead = given + self._half_read < self._last_end
        is_aligned = (unit % length == 0) | (length % unit == 0)
        padding = np.minimum(unit - self._last_size, -self._last_size % length)
        self._second_padding = np.where(last_is_ahead & is_aligned, padding, 0)
        padded = pools.tokens - given + self._first_padding + self._second_padding
        self.rows: Ints = -(-padded // length)

    def after(self, rows: Ints) -> Pools:
        """The pools that are left when each has given so many of these rows."""
        every = np.arange(len(rows))
        pools = self.pools._replace(given=self._start_of(every, rows))
        return Pools._make(part[pools.given < pools.tokens] for part in pools)

    def ranges(self, pool: Ints, rows: Ints) -> TokenRanges:
        """The tokens of row `rows[i]` of pool `pool[i]`."""
        first = self._on_grid(pool, self._start_of(pool, rows))
        last = self._on_grid(pool, self._start_of(pool, rows + 1) - 1)
        unit = self.pools.unit[pool]
        row, number = expand(last // unit - first // unit + 1)
        pool, unit = pool[row], unit[row]
        rank = first[row] // unit + number
        stretch = shuffled(self._shuffle, rank, self._stretches[pool], self.pools.keys[pool])
        size = np.where(rank == self.pools.last_rank[pool], self._last_size[pool], unit)
        start = self.pools.first_token[pool] + stretch * unit
        begin = start + np.maximum(first[row] - rank * unit, 0)
        return TokenRanges(row, begin, start + np.minimum(last[row] + 1 - rank * unit, size))

    def rows_holding(self, tokens: range) -> tuple[Ints, Ints]:
        """The pool and the row of each row that holds some of these tokens."""
        pools = self.pools
        begin = np.clip(tokens.start - pools.first_token, 0, pools.tokens)
        end = np.clip(tokens.stop - pools.first_token, 0, pools.tokens)
        counts = np.where(begin < end, (end - 1) // pools.unit - begin // pools.unit + 1, 0)
        pool, number = expand(counts)
        unit, begin, end = pools.unit[pool], begin[pool], end[pool]
        stretch = begin // unit + number
        rank = unshuffled(self._shuffle, stretch, self._stretches[pool], pools.keys[pool])
        start = rank * unit - np.where(
            rank > pools.last_rank[pool], unit - self._last_size[pool], 0
        )
        first = np.maximum(start + np.maximum(begin - stretch * unit, 0), pools.given[pool])
        last = start + np.minimum(end - stretch * unit, unit) - 1
        first_row, last_row = self._row_of(pool, first), self._row_of(pool, last)
        which, number = expand(np.where(first <= last, last_row - first_row + 1, 0))
        return pool[which], first_row[which] + number

    def _on_grid(self, pool: Ints, places: Ints) -> Ints:
        """Places in a pool's sequence, as they would be if its last stretch were whole."""
        missing = self.pools.unit[pool] - self._last_size[pool]
        return places + np.where(places >= self._last_end[pool], missing, 0)

    def _start_of(self, pool: Ints, rows: Ints) -> Ints:
        """The place in its pool's sequence at which each row starts."""
        count = rows * self._length
        count -= np.clip(count - self._half_read[pool], 0, self._first_padding[pool])
        place = self.pools.given[pool] + count
        place -= np.clip(place - self._last_end[pool], 0, self._second_padding[pool])
        return np.asarray(np.minimum(place, self.pools.tokens[pool]))

    def _row_of(self, pool: Ints, places: Ints) -> Ints:
        count = places - self.pools.given[pool]
        count += np.where(count >= self._half_read[pool], self._first_padding[pool], 0)
        count += np.where(places >= self._last_end[pool], self._second_padding[pool], 0)
        return np.asarray(count // self._length)
