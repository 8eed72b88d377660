"""Which source each position of a mix or an interleave comes from, with random access."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from jaxfeed.order.permutation import permute
from jaxfeed.support.arrays import bounds_of, bucket, expand, groups
from jaxfeed.support.hashing import Ints, subkeys

# With these bounds the error of `_divide`'s estimate, times the total, fits in an int64.
MAX_POSITION = 2**53
_MAX_TOTAL = 2**59
_LEAST_BLOCK_ROWS = 4096

Schedule = Sequence[tuple[int, Sequence[int]]]


def whole_weights(weights: Sequence[float | str]) -> list[int]:
    """Integers in the same ratios. A float counts as the decimal that it prints as."""
    exact = [_exact(str(weight)) for weight in weights]
    denominator = math.lcm(*{each.denominator for each in exact})
    whole = [each.numerator * (denominator // each.denominator) for each in exact]
    total, divisor = sum(whole), math.gcd(*whole)
    if total // divisor <= _MAX_TOTAL:
        return [each // divisor for each in whole]
    return [max(1, _rounded(each * _MAX_TOTAL, total)) if each else 0 for each in whole]


_exact: Callable[[str], Fraction] = functools.lru_cache(16_384)(Fraction)


def _rounded(numerator: int, denominator: int) -> int:
    """To the nearest integer, and on a tie to the even one. It is quicker than a `Fraction`."""
    quotient, rest = divmod(numerator, denominator)
    return quotient + (2 * rest + quotient % 2 > denominator)


class Even:
    """Spreads sources by weight. They are the leaves of a balanced binary tree, and each node
    sends `(n * left + total // 2) // total` of its first `n` rows to the left."""

    def __init__(self, weights: Sequence[int]) -> None:
        self._bounds = bounds_of(list(weights))
        self._count = len(weights)

    def draw(self, positions: Ints) -> tuple[Ints, Ints]:
        """Each position's source, and how many rows that source gave before it."""
        period = int(self._bounds[-1])
        if not 0 < period < len(positions):
            return self._descend(positions)
        # After as many rows as the weights add up to, each source has had its exact share.
        rounds, places = np.divmod(positions, period)
        source, before = (part[places] for part in self._descend(np.arange(period)))
        return source, before + rounds * np.diff(self._bounds)[source]

    def _descend(self, positions: Ints) -> tuple[Ints, Ints]:
        low = np.zeros(len(positions), np.int64)
        high = low + self._count
        for _ in range((self._count - 1).bit_length()):
            middle = (low + high) >> 1
            left = self._bounds[middle] - self._bounds[low]
            total = self._bounds[high] - self._bounds[low]
            before, rest = _divide(positions, left, total)
            goes_left = rest + left >= total
            positions = np.where(goes_left, before, positions - before)
            low, high = np.where(goes_left, low, middle), np.where(goes_left, middle, high)
        return low, positions

    def counts(self, position: int) -> Ints:
        """The rows that each source gives before `position`."""
        bounds = self._bounds.tolist()

        def share(n: int, low: int, high: int) -> list[int]:
            if high - low == 1 or n == 0:
                return [n] * (high - low)
            middle, total = (low + high) // 2, bounds[high] - bounds[low]
            left = (n * (bounds[middle] - bounds[low]) + total // 2) // total
            return share(left, low, middle) + share(n - left, middle, high)

        return np.array(share(position, 0, self._count), np.int64)

    def position_of(self, source: int, count: int) -> int:
        """The position at which a source that has weight gives its row `count`."""
        nodes, low, high = [], 0, self._count
        while high - low > 1:
            middle = (low + high) // 2
            first, split, last = (int(self._bounds[at]) for at in (low, middle, high))
            nodes.append((source < middle, split - first, last - first))
            low, high = (low, middle) if source < middle else (middle, high)
        for goes_left, left, total in reversed(nodes):
            if goes_left:
                count = ((count + 1) * total - total // 2 - 1) // left
            else:
                count = (count * total + total // 2) // (total - left)
        return count


def _divide(n: Ints, left: Ints, total: Ints) -> tuple[Ints, Ints]:
    """`divmod(n * left + total // 2, total)`, although the product overflows."""
    estimate = (n * (left / total)).astype(np.int64)
    correction, rest = np.divmod(n * left + (total >> 1) - estimate * total, total)
    return estimate + correction, rest


class Shuffled:
    """`Even`'s turns, permuted within blocks. Each source's own rows stay in order.

    If the weights hold for only `rows` rows, the last block ends there.
    """

    def __init__(
        self,
        weights: Sequence[int],
        key: np.uint64,
        rows: int = MAX_POSITION,
        least_block_rows: int = _LEAST_BLOCK_ROWS,
    ) -> None:
        self._even, self._key, self._rows, self._sources = Even(weights), key, rows, len(weights)
        # Large enough to hold every source several times, or the blocks would be periodic.
        self._block_rows = max(least_block_rows, 1 << (4 * len(weights) - 1).bit_length())

    def draw(self, positions: Ints) -> tuple[Ints, Ints]:
        block, place = np.divmod(positions, self._block_rows)
        distinct, number = np.unique(block, return_inverse=True)
        source, count = self._turns_in(distinct)
        at = number * self._block_rows + place  # only the last block can be short
        return source[at], count[at]

    def _turns_in(self, blocks: Ints) -> tuple[Ints, Ints]:
        starts = blocks * self._block_rows
        sizes = np.minimum(self._block_rows, self._rows - starts)
        number, place = expand(sizes)
        source, count = self._even.draw(starts[number] + place)
        lengths = self._block_rows if sizes[-1] == self._block_rows else sizes[number]
        moved = permute(place, lengths, subkeys(self._key, blocks)[number])
        shuffled = source[number * self._block_rows + moved]
        # A source's turns take its rows in ascending order, before the shuffle and after it.
        counts = np.empty_like(count)
        counts[np.argsort(shuffled, kind="stable")] = count[np.argsort(source, kind="stable")]
        return shuffled, counts

    def counts(self, position: int) -> Ints:
        block, place = divmod(position, self._block_rows)
        before = self._even.counts(position - place)
        if not place:
            return before
        source, _ = self._turns_in(np.array([block]))
        return before + np.bincount(source[:place], minlength=self._sources)

    def position_of(self, source: int, count: int) -> int:
        block = self._even.position_of(source, count) // self._block_rows
        sources, counts = self._turns_in(np.array([block]))
        return block * self._block_rows + int(np.argmax((sources == source) & (counts == count)))


class RoundRobin:
    """One row from each source in turn. A source that is used up drops out."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._lengths = np.array(lengths, np.int64)
        self._rounds = np.unique([0, *lengths])  # the rounds at which sources drop out
        self._starts = np.array([np.minimum(self._lengths, r).sum() for r in self._rounds])

    def draw(self, positions: Ints) -> tuple[Ints, Ints]:
        source, count = np.empty_like(positions), np.empty_like(positions)
        for phase, where in groups(bucket(self._starts, positions)):
            active = np.flatnonzero(self._lengths > self._rounds[phase])
            rounds, turn = np.divmod(positions[where] - self._starts[phase], len(active))
            source[where], count[where] = active[turn], self._rounds[phase] + rounds
        return source, count

    def counts(self, position: int) -> Ints:
        if position >= self._starts[-1]:
            return self._lengths
        (source,), (rounds,) = self.draw(np.array([position]))
        had_turn = np.arange(len(self._lengths)) < source
        return np.asarray(np.minimum(self._lengths, rounds + had_turn))


class Scheduled:
    """Weights that change at given positions. At `origin` the sources stand at `cursors`.

    With a `shuffle_key`, the turns are shuffled.
    """

    def __init__(
        self,
        schedule: Schedule,
        origin: int = 0,
        cursors: Sequence[int] = (),
        shuffle_key: np.uint64 | None = None,
    ) -> None:
        first = max(i for i, (start, _) in enumerate(schedule) if start <= origin)
        self._starts = np.array([max(start, origin) for start, _ in schedule[first:]])
        lengths = np.diff(self._starts, append=MAX_POSITION).tolist()
        weights = [each for _, each in schedule[first:]]
        self._phases: Sequence[Even | Shuffled]
        if shuffle_key is None:
            self._phases = list(map(Even, weights))
        else:
            self._phases = list(map(Shuffled, weights, subkeys(shuffle_key, self._starts), lengths))
        self._cursors = [np.array(cursors or [0] * len(schedule[0][1]), np.int64)]
        for phase, rows in zip(self._phases, lengths[:-1], strict=False):
            self._cursors.append(self._cursors[-1] + phase.counts(rows))

    def position_of(self, source: int, count: int) -> int:
        """The position at which a source gives its row `count`, which it must come to."""
        phase = max(n for n, cursors in enumerate(self._cursors) if cursors[source] <= count)
        since = count - int(self._cursors[phase][source])
        return int(self._starts[phase]) + self._phases[phase].position_of(source, since)

    def draw(self, positions: Ints) -> tuple[Ints, Ints]:
        source, count = np.empty_like(positions), np.empty_like(positions)
        for phase, where in groups(bucket(self._starts, positions)):
            chosen, before = self._phases[phase].draw(positions[where] - self._starts[phase])
            source[where], count[where] = chosen, before + self._cursors[phase][chosen]
        return source, count

    def counts(self, position: int) -> Ints:
        phase = int(self._starts.searchsorted(position, side="right")) - 1
        since = self._phases[phase].counts(position - int(self._starts[phase]))
        return self._cursors[phase] + since
