"""Optional compression. Each record is its own zstd frame, so ranged reads work as before."""

from __future__ import annotations

from typing import Any

from jaxfeed.storage.codec import MAX_RECORD_BYTES


def _zstd() -> Any:
    import pyarrow

    return pyarrow.Codec("zstd", 3)


def compress(records: list[bytes]) -> list[bytes]:
    zstd = _zstd()
    return [len(r).to_bytes(4, "little") + zstd.compress(r, asbytes=True) for r in records]


def decompress(frames: list[Any]) -> list[bytes]:
    """A frame that is damaged gives bytes that fail the record's checksum."""
    zstd = _zstd()
    records = []
    for frame in frames:
        size = int.from_bytes(frame[:4], "little")
        try:
            sound = size <= MAX_RECORD_BYTES
            records.append(zstd.decompress(frame[4:], size, asbytes=True) if sound else b"?")
        except (OSError, ValueError):
            records.append(b"?")
    return records
