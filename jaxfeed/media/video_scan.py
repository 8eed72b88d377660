"""Goes through a video file once, when converting, to make the index that reads rely on."""

from __future__ import annotations

import base64
import contextlib
import io
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from jaxfeed.media import images
from jaxfeed.media.errors import DecodeError
from jaxfeed.media.videos import FRAME, PACKET, IndexedVideo, VideoFile, VideoHeader, table_of
from jaxfeed.support.arrays import starts_of
from jaxfeed.support.checks import optional
from jaxfeed.support.hashing import Ints

# FFmpeg also opens playlists, which name other files and URLs.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,flv,ogg,asf,gif"}
_BLOCK_HEADER = 64  # the most bytes between where a container says a packet is, and its data
_JPEG_QUALITY = 95


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[tuple[Any, Any]]:
    """The container, and its main video stream."""
    av = optional("av", "video")
    try:
        with av.open(file, container_options=_CONTAINERS, metadata_errors="ignore") as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise DecodeError("the file holds no video that FFmpeg can decode")
            yield container, stream
    except av.FFmpegError as error:
        raise DecodeError(f"the file is damaged, or is no video ({error.strerror})") from None


def scanned(file: bytes) -> VideoFile:
    """The file with its index. Every frame is decoded, so damage shows now and not in a run."""
    if isinstance(file, VideoFile) and file.table:
        return file
    if not file:
        raise DecodeError("the file is empty")
    with _opened(io.BytesIO(file)) as (container, stream):
        _check_not_cut_short(file, stream)
        scan = _VideoScan(file, stream)
        for packet in container.demux(stream):
            scan.take(packet)
        header, frames, rest, last_frame = scan.finished()
    # One seek shows whether the keyframes can be trusted. If not, every read starts at the start.
    for _ in range(2):
        indexed = VideoFile.of(file, table_of(header, frames, rest))
        with contextlib.suppress(DecodeError):
            found = IndexedVideo.in_memory(indexed).decode(np.array([len(frames) - 1]))[0]
            if np.array_equal(found, header.upright(last_frame)):
                return indexed
        frames["start"] = 0
    raise DecodeError("its packets do not decode without their container. Encode it again")


def _check_not_cut_short(file: bytes, stream: Any) -> None:
    """A demuxer takes the end of a file that is cut short for the end of the video."""
    stated = max((entry.pos + entry.size for entry in stream.index_entries), default=0)
    if file.startswith(b"RIFF") and file[4:8] != b"\xff" * 4:
        stated = max(stated, int.from_bytes(file[4:8], "little"))
    if file.startswith(b"\x1a\x45\xdf\xa3") and (at := file.find(b"\x18\x53\x80\x67", 0, 256)) > 0:
        width = 9 - file[at + 4].bit_length()  # of the size of Matroska's segment
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(file[at + 4 : at + 4 + width]) & unknown
        stated = 0 if size == unknown else at + 4 + width + size
    if stated > len(file):
        raise DecodeError(f"the file is cut short: it has {len(file):,} of {stated:,} bytes")


class _VideoScan:
    """Takes a stream's packets. Each gets its number as its time, which its frame then shows."""

    def __init__(self, file: bytes, stream: Any) -> None:
        self._file, self._stream, self._decoder = file, stream, stream.codec_context
        self._decoder.thread_count = 1
        self._decoder.options = {"err_detect": "explode"}
        # Of each packet.
        self._places: list[tuple[int, int]] = []
        self._times: list[tuple[int, int]] = []  # its own, and its duration
        self._scattered: dict[int, bytes] = {}  # those that the file does not hold in one piece
        self._keys: set[int] = set()
        # Of each frame.
        self._frames: list[tuple[int, int]] = []  # its packet, and where to start for it
        self._first: Any = None
        self._last: Any = None
        self._is_interlaced = False

    def take(self, packet: Any) -> None:
        if packet.size:
            self._note(packet)
        elif packet.dts is not None:  # a frame that only repeats the one before
            return
        for frame in packet.decode():
            if self._first is None:
                self._first = frame
                images.check_size(frame.height, frame.width)
            number = len(self._frames)
            if frame.is_corrupt or frame.pts is None:
                raise DecodeError(f"frame {number} is damaged")
            if (frame.height, frame.width) != (self._first.height, self._first.width):
                raise DecodeError(f"the size changes at frame {number}. Encode it at one size")
            # The frames that are shown before a keyframe may need the one before that.
            is_start = number and frame.pts in self._keys and frame.key_frame
            start = frame.pts if is_start else self._frames[-1][1] if number else 0
            self._frames.append((frame.pts, min(start, frame.pts)))
            self._last, self._is_interlaced = frame, self._is_interlaced or frame.interlaced_frame

    def _note(self, packet: Any) -> None:
        number, data, at = len(self._places), bytes(packet), packet.pos
        if packet.is_corrupt:
            raise DecodeError(f"packet {number} is damaged")
        at = -1 if at is None else self._file.find(data, at, at + len(data) + _BLOCK_HEADER)
        if at < 0:
            self._scattered[number] = data
        self._places.append((at, len(data)))
        time = packet.dts if packet.pts is None else packet.pts
        if time is None:  # it follows the one before
            time = sum(self._times[-1]) if number else 0
        self._times.append((time, packet.duration or 0))
        if packet.is_keyframe:
            self._keys.add(number)
        packet.pts = number

    def finished(self) -> tuple[VideoHeader, Any, bytes, Any]:
        """The header, the table of frames, what follows that, and the last frame's pixels."""
        if not self._frames:
            raise DecodeError("the video has no frames")
        frames = np.zeros(len(self._frames), FRAME)
        frames["packet"], frames["start"] = np.array(self._frames).T
        times, durations = np.array(self._times)[frames["packet"]].T
        base = self._stream.time_base
        frames["time"] = np.sort(times) * base.numerator / base.denominator
        last = float(durations[-1] * base) or float(np.diff(frames["time"][-2:]).sum())
        packets, copies = np.array(self._places), b""
        if self._scattered:
            copies = b"".join(
                self._scattered.get(number) or self._file[at : at + size]
                for number, (at, size) in enumerate(self._places)
            )
            packets[:, 0] = starts_of(packets[:, 1])
        decoder, first = self._decoder, self._first
        settings = {"pix_fmt": first.format.name, "reorder_depth": decoder.reorder_depth}
        settings["bits_per_coded_sample"] = decoder.bits_per_coded_sample
        with contextlib.suppress(UnicodeError):
            settings["codec_tag"] = decoder.codec_tag if decoder.codec_tag.isalnum() else ""
        header = VideoHeader(
            frames=len(frames),
            packets=len(packets),
            file_bytes=len(self._file),
            end=float(frames["time"][-1]) + last,
            decoder=decoder.name,
            extradata=base64.b64encode(decoder.extradata or b"").decode(),
            settings=settings,
            colours=[int(first.colorspace), int(first.color_range)],
            height=first.height,
            width=first.width,
            turns=round(first.rotation / 90) % 4,
            is_interlaced=bool(self._is_interlaced),
            is_mirrored=_is_mirrored(first),
        )
        rest = packets.astype(PACKET["size"]).tobytes() + copies
        return header, frames, rest, self._last.to_ndarray(format="rgb24")


def _is_mirrored(frame: Any) -> bool:
    """As a phone's front camera may say. The angle alone would turn such a frame upside down."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return bool(a * d < b * c)


def with_only(file: VideoFile, numbers: Ints) -> VideoFile:
    """The same file, as a video of just these frames, which are in order."""
    video = IndexedVideo.in_memory(file)
    frames = np.array([video.frame(number) for number in numbers.tolist()], FRAME)
    following = int(numbers[-1]) + 1
    end = video.time_of(following) if following < len(video) else video.header.end
    header, rest = video.header._replace(end=end), file.table[video.packets_at :]
    return VideoFile.of(file, table_of(header, frames, rest))


def excerpt(file: BinaryIO, start: float, end: float) -> tuple[VideoFile, float]:
    """An MP4 with the packets that these seconds need, and the time in `file` of its first frame.

    The packets are copied, and nothing is encoded.
    """
    av, copied, first = optional("av", "video"), io.BytesIO(), None
    with _opened(file) as (container, stream), av.open(copied, "w", format="mp4") as out:
        own = out.add_stream_from_template(stream, opaque=True)
        container.seek(max(0, round(start / stream.time_base)), stream=stream)
        for packet in container.demux(stream):
            if packet.dts is None or packet.dts * stream.time_base >= end:
                break
            first = packet.pts if first is None else first
            if packet.pts >= first:  # the others need the keyframe before this one
                packet.pts, packet.dts, packet.stream = packet.pts - first, packet.dts - first, own
                out.mux(packet)
        if first is None:
            raise DecodeError(f"the video has no frames from {start:.3f} to {end:.3f} s")
        first_time = float(first * stream.time_base)
    return scanned(copied.getvalue()), first_time


def as_jpegs(file: bytes) -> list[bytes]:
    """Each frame, upright."""
    video = IndexedVideo.in_memory(scanned(file))
    encode = optional("simplejpeg", "image").encode_jpeg
    files = [b""] * len(video)
    for places, frame in video.each_frame(np.arange(len(video))):
        for place in places:
            files[place] = encode(np.ascontiguousarray(frame), _JPEG_QUALITY)
    return files
