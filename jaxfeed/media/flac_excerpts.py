"""Finds the bytes of a stretch of a FLAC file in few reads, and makes a small file of them.

libFLAC's own search takes about five reads in an hour of speech, and learns nothing from them.
Here a "packet" is what FLAC calls a frame, since a frame is one sample of each channel.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable
from typing import NamedTuple

# Gives so many bytes of the file from an offset on, or those up to its end.
ReadBytes = Callable[[int, int], bytes]

_GRID = 512 << 10  # the places that a search looks at lie this far apart
_MARGIN = 16 << 10
_STREAM_INFO = slice(8, 42)


class _Packet(NamedTuple):
    number: int
    start: int  # in the file


class FlacStream:
    """A file whose packets have one length, as encoders write them.

    It remembers what it has found at each place of the grid. The places that a search visits never
    depend on that, so a damaged byte fails the same crops on every host.
    """

    def __init__(self, info: bytes, first: int, sync: bytes, size: int) -> None:
        self._header, self._size, self._sync = b"fLaC\x80\0\0\x22" + info, size, sync
        bits = int.from_bytes(info[10:18], "big")
        self.rate, self.frames = bits >> 44, bits & (2**36 - 1)
        self.channels, depth = (bits >> 41 & 7) + 1, (bits >> 36 & 31) + 1
        self._packet_frames = int.from_bytes(info[2:4], "big")
        unpacked = self._packet_frames * self.channels * (depth + 1) // 8 + 64
        self._packet_bytes = int.from_bytes(info[7:10], "big") or unpacked
        self._first = _Packet(0, first)
        self._end = _Packet(-(-self.frames // self._packet_frames), size)
        self._at_grid: dict[int, _Packet | None] = {}

    @classmethod
    def of(cls, read: ReadBytes, size: int) -> FlacStream | None:
        """None for any other file."""
        head, at, is_last = read(0, _STREAM_INFO.stop), 4, False
        info = head[_STREAM_INFO]
        if not head.startswith(b"fLaC") or info[:2] != info[2:4] or not any(info[:2]):
            return None
        while not is_last and len(block := read(at, 4)) == 4:
            is_last, at = block[0] >= 0x80, at + 4 + int.from_bytes(block[1:], "big")
        stream = cls(info, at, read(at, 3), size)
        return stream if stream._sync[:2] == b"\xff\xf8" and stream._end.number > 2 else None

    def excerpt(self, read: ReadBytes, start: int, frames: int) -> tuple[bytes, int] | None:
        """A file of some packets, and its frames before `start`. None if they are not found."""
        # The last packet is shorter, and so has another kind of header, which is not looked for.
        last = self._end.number - 1
        first = min(start // self._packet_frames, last - 2)
        end = -(-(start + frames) // self._packet_frames)
        end = self._end.number if end >= last else end
        known = self._around(read, first)
        # The last try takes all that lies between the known packets, for an uneven bit rate.
        narrow = _MARGIN + self._packet_bytes
        for margin in (narrow, narrow, self._size) if known else ():
            begin = max(self._first.start, _place_of(first, known, margin, -1))
            latest = _place_of(first, known, margin, 1) + (end - first) * self._packet_bytes
            stop = min(_place_of(end, known, margin, 1), latest) + self._packet_bytes + 16
            data = read(begin, stop - begin)
            found = self._packets(data, begin)
            starts = dict(found) | ({end: self._size} if end == self._end.number else {})
            if first in starts and starts.get(end, self._size + 1) <= begin + len(data):
                packets = data[starts[first] - begin : starts[end] - begin]
                return self._header + packets, start - first * self._packet_frames
            known = sorted({*known, *found})
        return None

    def _around(self, read: ReadBytes, number: int) -> list[_Packet]:
        """Known packets in order, among them those at the grid on both sides of this one."""
        low, high = self._first.start // _GRID, -(-(self._size - 4 * self._packet_bytes) // _GRID)
        before, after, known = self._first, self._end, [self._first, self._end]
        while high - low > 1:
            guess = round(_place_of(number, [before, after], 0, 0) / _GRID)
            if len(known) > 6 and len(known) % 2:  # for a bit rate that is far from even
                guess = (low + high) // 2
            guess = min(max(guess, low + 1), high - 1)
            if guess not in self._at_grid:
                at = guess * _GRID
                found = self._packets(read(at, 2 * self._packet_bytes + 16), at)
                self._at_grid[guess] = found[0] if found else None
            packet = self._at_grid[guess]
            if packet is None or not before.number <= packet.number < after.number:
                return []
            known.append(packet)
            if packet.number <= number:
                low, before = guess, packet
            else:
                high, after = guess, packet
        return sorted(known)

    def _packets(self, data: bytes, offset: int) -> list[_Packet]:
        """Those that start in `data`. A header counts only beside one with the next number."""
        found = []
        for match in re.finditer(re.escape(self._sync), data):
            number = _number_in(data[match.start() : match.start() + 16])
            if number is not None and number < self._end.number:
                found.append(_Packet(number, offset + match.start()))
        pairs = zip(found, found[1:], strict=False)
        return sorted({p for pair in pairs if pair[0].number + 1 == pair[1].number for p in pair})


def _place_of(number: int, known: list[_Packet], margin: int, side: int) -> int:
    """About where a packet starts, with a margin to one side that ends at a known packet."""
    place = min(bisect.bisect_right(known, number, key=lambda p: p.number), len(known) - 1)
    before, after = known[place - 1], known[place]
    share = (number - before.number) / max(1, after.number - before.number)
    guess = before.start + int(share * (after.start - before.start))
    if number == before.number:
        return guess
    return min(max(guess + side * margin, before.start), after.start)


def _number_in(header: bytes) -> int | None:
    """The number in a packet's header, if its checksum is right."""
    if len(header) < 16:
        return None
    leading_ones = 8 - (~header[4] & 0xFF).bit_length()
    if leading_ones in (1, 7, 8):
        return None
    number, end = header[4] & 0x7F >> leading_ones, 4 + max(1, leading_ones)
    for byte in header[5:end]:  # coded as in UTF-8
        number = number << 6 | byte & 0x3F
    end += {6: 1, 7: 2}.get(header[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(header[2] & 15, 0)
    checksum = 0
    for byte in header[:end]:
        checksum = _CRC8[checksum ^ byte]
    return number if checksum == header[end] else None


def _crc8_of(byte: int) -> int:
    for _ in range(8):
        byte = (byte << 1 ^ (0x07 if byte & 0x80 else 0)) & 0xFF
    return byte


_CRC8 = [_crc8_of(byte) for byte in range(256)]
