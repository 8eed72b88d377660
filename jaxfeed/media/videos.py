"""Decodes any frames of a stored video, exactly as a decode from its start would give them.

A stored video begins with an index of its frames and packets, which docs/format.md describes. So
a read needs no demuxer: it hands the decoder the packets from the right keyframe on.
"""

from __future__ import annotations

import base64
import bisect
import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.errors import InputError
from jaxfeed.media.errors import DecodeError
from jaxfeed.support.checks import optional
from jaxfeed.support.hashing import Ints
from jaxfeed.support.machine import memory

SUFFIXES = frozenset("mp4 m4v mov mkv webm avi mpg mpeg".split())
# `start` is the packet from which decoding gives that frame.
FRAME = np.dtype([("time", "<f8"), ("packet", "<u4"), ("start", "<u4")])
PACKET = np.dtype([("offset", "<u4"), ("size", "<u4")])
_MOST_DECODED_BYTES = 4 << 30
_PAGE = 512  # entries of a table that are read at once


class VideoFile(bytes):
    """Bytes that are known to be a video. Once it has been scanned, it has its `table`."""

    table: bytes = b""

    @classmethod
    def of(cls, file: Any, table: bytes) -> VideoFile:
        self = cls(file)
        self.table = table
        return self

    @classmethod
    def of_stored(cls, stored: memoryview) -> VideoFile:
        size = IndexedVideo(lambda start, size: stored[start : start + size]).header.file_bytes
        return cls.of(stored[-size:], bytes(stored[:-size]))


class VideoHeader(NamedTuple):
    frames: int
    packets: int
    file_bytes: int
    end: float  # the time at which the last frame stops being on show
    decoder: str
    extradata: str  # in base64
    settings: dict[str, Any]  # of the decoder, as the container states them
    colours: list[int]  # FFmpeg's numbers for the colour space and the range
    height: int  # before it is turned
    width: int
    turns: int  # quarters, anticlockwise
    is_interlaced: bool
    is_mirrored: bool = False  # top to bottom, before it is turned; stored only if it is

    def upright(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        pixels = pixels[::-1] if self.is_mirrored else pixels
        return np.rot90(pixels, self.turns) if self.turns else pixels


def table_of(header: VideoHeader, frames: NDArray[Any], rest: bytes) -> bytes:
    """All that is stored before the file. `rest` is what follows the table of frames."""
    entries = header._replace(frames=len(frames))._asdict()
    if not header.is_mirrored:
        del entries["is_mirrored"]
    text = json.dumps(entries).encode()
    return b"".join([len(text).to_bytes(4, "little"), text, frames.tobytes(), rest])


class IndexedVideo:
    """One stored video, of which `read(start, size)` gives bytes. It is for one thread."""

    def __init__(self, read: Callable[[int, int], Any]) -> None:
        size = int.from_bytes(read(0, 4), "little")
        self._read, self.header = read, VideoHeader(**json.loads(bytes(read(4, size))))
        self._frames_at = 4 + size
        self.packets_at = self._frames_at + FRAME.itemsize * len(self)
        self._data_at = self.packets_at + PACKET.itemsize * self.header.packets
        self._pages: dict[int, NDArray[Any]] = {}

    @classmethod
    def in_memory(cls, file: VideoFile) -> IndexedVideo:
        table, data = memoryview(file.table), memoryview(file)

        def read(start: int, size: int) -> memoryview:
            is_in_table = start < len(table)
            return table[start:][:size] if is_in_table else data[start - len(table) :][:size]

        return cls(read)

    @classmethod
    def in_file(cls, file: BinaryIO) -> IndexedVideo:
        def read(start: int, size: int) -> bytes:
            file.seek(start)
            return file.read(size)

        return cls(read)

    def __len__(self) -> int:
        return self.header.frames

    @property
    def shape(self) -> tuple[int, int, int, int]:
        height, width = self.header.height, self.header.width
        height, width = (width, height) if self.header.turns % 2 else (height, width)
        return len(self), height, width, 3

    def frame(self, number: int) -> Any:
        """Its entry in the table of frames."""
        page, place = divmod(number, _PAGE)
        if page not in self._pages:
            size = FRAME.itemsize * min(_PAGE, len(self) - page * _PAGE)
            data = self._read(self._frames_at + FRAME.itemsize * page * _PAGE, size)
            self._pages[page] = np.frombuffer(data, FRAME)
        return self._pages[page][place]

    def time_of(self, number: int) -> float:
        return float(self.frame(number)["time"])

    def frame_at(self, time: float) -> int:
        """The frame that is on show then. The search widens from a guess, to read few pages."""
        first = self.time_of(0)
        guess = int((time - first) / ((self.header.end - first) or 1) * len(self))
        low = high = min(max(guess, 0), len(self) - 1)
        while low > 0 and self.time_of(low) > time:
            low = max(0, low - (high - low + 1))
        while high < len(self) and self.time_of(high) <= time:
            high = min(len(self), high + (high - low + 1))
        return max(0, bisect.bisect(range(len(self)), time, low, high, key=self.time_of) - 1)

    def decode(self, numbers: Ints | None = None) -> NDArray[np.uint8]:
        """These frames, or else all, as upright RGB `(T, H, W, 3)`."""
        numbers = np.arange(len(self)) if numbers is None else numbers
        shape = len(numbers), *self.shape[1:]
        size, most = int(np.prod(shape)), _most_decoded_bytes()
        if size > most:
            raise InputError(
                f"{len(numbers):,} frames of {shape[2]}x{shape[1]} would take {size / 2**30:.1f} "
                f"GiB, and the limit is {most / 2**30:.1f}. Take clips of the video, with "
                "jaxfeed.video.random_clip or clips as its first map, or with windows."
            )
        pixels = np.empty(shape, np.uint8)
        for places, frame in self.each_frame(numbers):
            for place in places:
                pixels[place] = frame
        return pixels

    def each_frame(self, numbers: Ints) -> Iterator[tuple[list[int], NDArray[np.uint8]]]:
        """The upright RGB pixels of each distinct frame, with its places in `numbers`."""
        reformatter = optional("av", "video").video.reformatter.VideoReformatter()
        for places, frame in self._frames(numbers):
            frame.colorspace, frame.color_range = self.header.colours
            rgb = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
            yield places, self.header.upright(rgb)

    def _frames(self, numbers: Ints) -> Iterator[tuple[list[int], Any]]:
        """Each distinct frame as the decoder gives it, with its places in `numbers`."""
        wanted: dict[int, list[int]] = {}  # by packet
        runs: list[list[int]] = []  # the first and the last packet of each
        for place in np.argsort(numbers, kind="stable").tolist():
            _, packet, start = self.frame(int(numbers[place])).tolist()
            wanted.setdefault(packet, []).append(place)
            if runs and start <= runs[-1][1] + 1:
                runs[-1][1] = max(runs[-1][1], packet)
            else:
                runs.append([start, packet])
        av = optional("av", "video")
        for first, last in runs:
            with contextlib.suppress(av.FFmpegError):
                yield from self._run(first, last, wanted, skips=self.header.decoder == "h264")
        if wanted:  # a keyframe that is none, or a stream that takes no skipping
            with contextlib.suppress(av.FFmpegError):
                yield from self._run(0, self.header.packets - 1, wanted, skips=False)
        if wanted:
            raise DecodeError(f"frame {numbers[min(wanted.values())[0]]} does not decode")

    def _run(
        self, first: int, last: int, wanted: dict[int, list[int]], skips: bool
    ) -> Iterator[tuple[list[int], Any]]:
        """Decodes these packets, and takes the frames that come of them out of `wanted`."""
        av, decoder = optional("av", "video"), self._decoder()
        if self.header.is_interlaced:  # a frame's second field may be a packet of its own
            last, skips = min(last + 1, self.header.packets - 1), False
        count = last - first + 1
        table = self._read(self.packets_at + PACKET.itemsize * first, PACKET.itemsize * count)
        offsets, sizes = np.frombuffer(table, "<u4").reshape(-1, 2).T.astype(np.int64)
        low = int(offsets.min())
        data = memoryview(self._read(self._data_at + low, int((offsets + sizes).max()) - low))
        places = zip((offsets - low).tolist(), sizes.tolist(), strict=True)
        for number, (offset, size) in enumerate([*places, (0, 0)], first):
            packet = None  # at the end, it draws out the frames that are held back
            if size:
                packet = av.Packet(size)  # unlike a view, it has the padding that decoders read
                packet.update(data[offset : offset + size])
                packet.pts = number
            if skips:
                decoder.skip_frame = "DEFAULT" if number in wanted else "NONREF"
            for frame in decoder.decode(packet):
                if frame.pts in wanted:
                    yield wanted.pop(frame.pts), frame
            if not wanted:
                return

    def _decoder(self) -> Any:
        header = self.header
        decoder = optional("av", "video").CodecContext.create(header.decoder, "r")
        decoder.thread_count = 1  # the feed's own threads each take a video
        decoder.width, decoder.height = header.width, header.height
        decoder.extradata = base64.b64decode(header.extradata) or None
        for name in ("pix_fmt", "codec_tag", "reorder_depth", "bits_per_coded_sample"):
            if header.settings.get(name):
                setattr(decoder, name, header.settings[name])
        return decoder


@functools.cache
def _most_decoded_bytes() -> int:
    return min(_MOST_DECODED_BYTES, memory() // 2)
