"""The bytes of a `Frames` or `Images` field: a table of offsets, and then the files end to end.

The table has a uint32 for the start of each file and one for the end of the last. They count from
the start of the table, so the first also tells how many there are.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from jaxfeed.media.images import ImageFile

OFFSET = np.dtype("<u4")


class FrameFile(ImageFile):
    """An image of a sequence. A list of these is stored as frames, also after a transform."""


def encode(files: Sequence[bytes]) -> bytes:
    table_bytes = OFFSET.itemsize * (len(files) + 1)
    offsets = np.cumsum([table_bytes, *map(len, files)])
    return b"".join([offsets.astype(OFFSET).tobytes(), *files])


def decode(data: memoryview) -> list[bytes]:
    table_bytes = int(np.frombuffer(data, OFFSET, 1)[0])
    offsets = np.frombuffer(data[:table_bytes], OFFSET).tolist()
    if offsets[-1] != len(data) or offsets != sorted(offsets):
        raise ValueError("its frames do not add up to their field")
    return [bytes(data[start:end]) for start, end in itertools.pairwise(offsets)]
