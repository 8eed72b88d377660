"""NumPy generators for many seeds at once.

Most of the cost of `Generator(PCG64(seed))` is the hashing in `SeedSequence`. NumPy keeps its
result stable, so it is done here for a whole batch, and each generator is handed its own part.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.typing import NDArray

from jaxfeed.support.hashing import Words

_POOL_WORDS = 4
_FEWEST_TO_HASH_TOGETHER = 8


def _powers(first: int, factor: int, count: int) -> NDArray[np.uint32]:
    return np.array([[first * factor**power % 2**32] for power in range(count)], np.uint32)


# The constants of `SeedSequence`. Each hash uses one of them and the next.
_INTO_POOL = _powers(0x43B0D7E5, 0x931E8875, _POOL_WORDS**2 + 1)
_OUT_OF_POOL = _powers(0x8B51F9DD, 0x58F38DED, 2 * _POOL_WORDS + 1)
_MIX_LEFT, _MIX_RIGHT = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)


def generators(high: Words, low: Words) -> Iterator[Generator]:
    """A new `Generator(PCG64(high << 64 | low))` for each pair of words."""
    if len(low) < _FEWEST_TO_HASH_TOGETHER:
        seeds = map(_real_sequence, high.tolist(), low.tolist())
    else:
        seeds = map(_HashedSeed, high.tolist(), low.tolist(), _states(high, low))
    return map(Generator, map(PCG64, seeds))


def _real_sequence(high: int, low: int) -> SeedSequence:
    return SeedSequence(high << 64 | low)


def _states(high: Words, low: Words) -> Words:
    """For each seed, what `SeedSequence(seed).generate_state(4, np.uint64)` gives."""
    entropy = np.array([low, low >> 32, high, high >> 32]).astype(np.uint32)
    pool = _hashed(entropy, _INTO_POOL[: _POOL_WORDS + 1])
    for source in range(_POOL_WORDS):
        others = [word for word in range(_POOL_WORDS) if word != source]
        first = _POOL_WORDS + source * len(others)
        hashes = _hashed(pool[source], _INTO_POOL[first : first + len(others) + 1])
        mixed = _MIX_LEFT * pool[others] - _MIX_RIGHT * hashes
        pool[others] = mixed ^ (mixed >> 16)
    halves = _hashed(np.concatenate([pool, pool]), _OUT_OF_POOL)
    return np.ascontiguousarray(halves.T, "<u4").view("<u8").astype(np.uint64)


def _hashed(words: NDArray[np.uint32], constants: NDArray[np.uint32]) -> NDArray[np.uint32]:
    products = (words ^ constants[:-1]) * constants[1:]
    hashes: NDArray[np.uint32] = products ^ (products >> 16)
    return hashes


def _of_real_sequence(name: str) -> Any:
    return property(lambda seed: getattr(seed.real, name))


class _HashedSeed(SeedSequence):
    """It knows the state that PCG64 asks for first. A real `SeedSequence` answers all else."""

    __slots__ = ("_first_state", "_high", "_low", "_real")

    def __init__(self, high: int, low: int, state: Words) -> None:
        self._high, self._low = high, low
        self._first_state: Words | None = state
        self._real: SeedSequence | None = None

    @property
    def real(self) -> SeedSequence:
        if self._real is None:
            self._real = _real_sequence(self._high, self._low)
        return self._real

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        state, self._first_state = self._first_state, None
        if state is not None and n_words == len(state) and dtype is np.uint64:
            return state
        return self.real.generate_state(n_words, dtype)

    entropy = _of_real_sequence("entropy")
    spawn_key = _of_real_sequence("spawn_key")
    pool = _of_real_sequence("pool")
    pool_size = _of_real_sequence("pool_size")
    n_children_spawned = _of_real_sequence("n_children_spawned")
    state = _of_real_sequence("state")
    spawn = _of_real_sequence("spawn")

    def __repr__(self) -> str:
        return repr(self.real)

    def __reduce__(self) -> Any:
        return self.real.__reduce__()
