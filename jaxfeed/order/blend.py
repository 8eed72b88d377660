"""Which source each position of a mix or an interleave comes from, with random access."""

from __future__ import annotations

import functools
import itertools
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
# What a source is owed is counted in such parts of a row. Exact fractions would grow without end.
_PARTS_PER_ROW = 2**32
_ROUNDING_PARTS = 2**12  # a debt below this is only the rounding of earlier ones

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
    sends `(n * left + offset) // total` of its first `n` rows to the left, from 0 up to `n`.

    The offset is `total // 2`, which rounds. If sources are `owed` parts of rows from earlier
    weights, it also moves rows to the side that is behind.
    """

    def __init__(self, weights: Sequence[int], owed: Sequence[int] = ()) -> None:
        self._bounds = bounds_of(list(weights))
        self.sources = len(weights)
        self._offsets = _offsets(weights, owed) if owed else None

    def draw(self, positions: Ints) -> tuple[Ints, Ints]:
        """Each position's source, and how many rows that source gave before it."""
        period = int(self._bounds[-1])
        if not 0 < period < len(positions) or self._pays_whole_rows:
            return self._descend(positions)
        # After as many rows as the weights add up to, each source has had its exact share.
        rounds, places = np.divmod(positions, period)
        source, before = (part[places] for part in self._descend(np.arange(period)))
        return source, before + rounds * np.diff(self._bounds)[source]

    @property
    def _pays_whole_rows(self) -> bool:
        return self._offsets is not None and bool(self._offsets[0].any())

    def _descend(self, positions: Ints) -> tuple[Ints, Ints]:
        low = np.zeros(len(positions), np.int64)
        high = low + self.sources
        for _ in range((self.sources - 1).bit_length()):
            middle = (low + high) >> 1
            left = self._bounds[middle] - self._bounds[low]
            total = self._bounds[high] - self._bounds[low]
            if self._offsets is None:
                before, rest = _divide(positions, left, total, total >> 1)
                goes_left = rest + left >= total
            else:
                whole, part = self._offsets[:, np.where(middle > low, middle, 0)]
                due, rest = _divide(positions, left, total, part)
                due += whole
                before = due.clip(0, positions)
                goes_left = due + (rest + left >= total) > before
            positions = np.where(goes_left, before, positions - before)
            low, high = np.where(goes_left, low, middle), np.where(goes_left, middle, high)
        return low, positions

    def _offset(self, middle: int, total: int) -> int:
        """That of the node whose right side starts at source `middle`."""
        if self._offsets is None:
            return total // 2
        return int(self._offsets[0, middle]) * total + int(self._offsets[1, middle])

    def counts(self, position: int) -> Ints:
        """The rows that each source gives before `position`."""
        bounds = self._bounds.tolist()

        def share(n: int, low: int, high: int) -> list[int]:
            if high - low == 1 or n == 0:
                return [n] * (high - low)
            middle, total = (low + high) // 2, bounds[high] - bounds[low]
            due = (n * (bounds[middle] - bounds[low]) + self._offset(middle, total)) // total
            left = min(max(due, 0), n)
            return share(left, low, middle) + share(n - left, middle, high)

        return np.array(share(position, 0, self.sources), np.int64)

    def position_of(self, source: int, count: int) -> int:
        """The position at which a source that has weight gives its row `count`."""
        nodes, low, high = [], 0, self.sources
        while high - low > 1:
            middle = (low + high) // 2
            first, split, last = (int(self._bounds[at]) for at in (low, middle, high))
            nodes.append((middle, split - first, last - first))
            low, high = (low, middle) if source < middle else (middle, high)
        for middle, left, total in reversed(nodes):
            offset = self._offset(middle, total)
            if source < middle:
                count = max(count, ((count + 1) * total - offset - 1) // left)
            else:
                count = max(count, (count * total + offset) // (total - left))
        return count


def _offsets(weights: Sequence[int], owed: Sequence[int]) -> Ints:
    """Each node's offset, divided by its total: a line of quotients, and one of remainders.

    A source without weight gives no row, so its debt waits. The other debts then need not add up
    to zero, and those sources bear the difference in equal parts.
    """
    active = [debt for weight, debt in zip(weights, owed, strict=True) if weight]
    scale, mean = len(active) * _PARTS_PER_ROW, sum(active)
    payable = (d * len(active) - mean if w else 0 for w, d in zip(weights, owed, strict=True))
    debts, bounds = [0, *itertools.accumulate(payable)], [0, *itertools.accumulate(weights)]
    offsets, nodes = np.zeros((2, len(weights)), np.int64), [(0, len(weights))]
    for low, high in nodes:
        middle, total = (low + high) // 2, bounds[high] - bounds[low]
        if middle > low and total:
            # The left side keeps its share of what the whole node is owed, and is paid the rest.
            kept = (debts[high] - debts[low]) * (bounds[middle] - bounds[low])
            paid = (debts[middle] - debts[low]) * total - kept
            offsets[:, middle] = divmod((paid + total * scale // 2) // scale, total)
            nodes += [(low, middle), (middle, high)]
    return offsets


def _divide(n: Ints, left: Ints, total: Ints, offset: Ints) -> tuple[Ints, Ints]:
    """`divmod(n * left + offset, total)`, although the product overflows."""
    estimate = (n * (left / total)).astype(np.int64)
    correction, rest = np.divmod(n * left + offset - estimate * total, total)
    return estimate + correction, rest


def _owed_after(owed: Sequence[int], weights: Sequence[int], counts: Ints) -> list[int]:
    """What each source is owed once these rows have been drawn. It is empty if nothing is."""
    given, total = counts.tolist(), sum(weights)
    parts = sum(given) * _PARTS_PER_ROW
    debts = [
        debt + _rounded(parts * weight, total) - count * _PARTS_PER_ROW
        for debt, weight, count in zip(owed or [0] * len(given), weights, given, strict=True)
    ]
    return debts if max(map(abs, debts)) >= _ROUNDING_PARTS else []


class Shuffled:
    """`Even`'s turns, permuted within blocks. Each source's own rows stay in order.

    If the weights hold for only `rows` rows, the last block ends there.
    """

    def __init__(
        self,
        even: Even,
        key: np.uint64,
        rows: int = MAX_POSITION,
        least_block_rows: int = _LEAST_BLOCK_ROWS,
    ) -> None:
        self._even, self._key, self._rows = even, key, rows
        # Large enough to hold every source several times, or the blocks would be periodic.
        self._block_rows = max(least_block_rows, 1 << (4 * even.sources - 1).bit_length())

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
        return before + np.bincount(source[:place], minlength=self._even.sources)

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
    """Weights that change at given positions. What a source is owed at a change is carried over.

    Args:
        schedule: The weights from each position on.
        origin: The first position that is asked for.
        cursors: The rows that each source has given by then.
        owed: What each source is owed by then, as `owed_at` gives it.
        shuffle_key: If given, the turns are shuffled.
        carries_debts: If False, each change forgets what is owed, as in state formats 1 and 2.
    """

    def __init__(
        self,
        schedule: Schedule,
        origin: int = 0,
        cursors: Sequence[int] = (),
        owed: Sequence[int] = (),
        shuffle_key: np.uint64 | None = None,
        carries_debts: bool = True,
    ) -> None:
        first = max(i for i, (start, _) in enumerate(schedule) if start <= origin)
        starts = [max(start, origin) for start, _ in schedule[first:]]
        self._starts, self._weights = np.array(starts), [each for _, each in schedule[first:]]
        keys = None if shuffle_key is None else subkeys(shuffle_key, self._starts)
        self._phases: list[Even | Shuffled] = []
        self._cursors = [np.array(cursors or [0] * len(schedule[0][1]), np.int64)]
        self._owed = [owed]
        for number, (start, end) in enumerate(itertools.pairwise([*starts, MAX_POSITION])):
            weights, owed = self._weights[number], self._owed[number]
            even = Even(weights, owed)
            self._phases.append(even if keys is None else Shuffled(even, keys[number], end - start))
            if number + 1 < len(starts):
                counts = even.counts(end - start)
                self._cursors.append(self._cursors[number] + counts)
                self._owed.append(_owed_after(owed, weights, counts) if carries_debts else [])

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
        phase = self._phase_at(position)
        since = self._phases[phase].counts(position - int(self._starts[phase]))
        return self._cursors[phase] + since

    def owed_at(self, position: int) -> list[int]:
        """By how much each source is behind the running sum of its shares. Empty if none is."""
        phase = self._phase_at(position)
        since = self.counts(position) - self._cursors[phase]
        return _owed_after(self._owed[phase], self._weights[phase], since)

    def weights_at(self, position: int) -> Sequence[int]:
        return self._weights[self._phase_at(position)]

    def _phase_at(self, position: int) -> int:
        return int(self._starts.searchsorted(position, side="right")) - 1


def leaves_rows_owed(schedule: Schedule, origin: int = 0) -> bool:
    """Whether some weights end before each source has had its exact share."""
    return any(
        end > origin and (end - max(start, origin)) % sum(weights)
        for (start, weights), (end, _) in itertools.pairwise(schedule)
    )
