"""Hashes that orders, fingerprints and stored files depend on. They must never change."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Words = NDArray[np.uint64]

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# Arrays, which NumPy would otherwise make of the numbers on every call.
_SHIFTS = [np.array(bits, np.uint64) for bits in (30, 27, 31)]
_FACTORS = [np.array(factor, np.uint64) for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]


def digest(*parts: Any) -> str:
    """128 bits, in hex, of JSON-able values and arrays."""
    state = hashlib.blake2b(digest_size=16)
    for part in parts:
        if isinstance(part, np.ndarray):
            data: Any = np.ascontiguousarray(part).reshape(-1).view(np.uint8)
        elif isinstance(part, bytes):
            data = part
        else:
            data = json.dumps(part, sort_keys=True, separators=(",", ":")).encode()
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


def key(*parts: Any) -> np.uint64:
    return np.uint64(int(digest(*parts)[:16], 16))


def scramble(words: Words) -> Words:
    """The SplitMix64 finalizer: each input bit moves about half of the output bits."""
    x = words ^ (words >> _SHIFTS[0])
    x *= _FACTORS[0]
    x ^= x >> _SHIFTS[1]
    x *= _FACTORS[1]
    x ^= x >> _SHIFTS[2]
    return x


def subkeys(parent: np.uint64 | Words, numbers: Ints) -> Words:
    """An unrelated key for each number."""
    return scramble(numbers.astype(np.uint64) * GOLDEN + parent)
