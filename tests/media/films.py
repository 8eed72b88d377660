"""Small video files for tests, and the plain way to decode them."""

import fractions
import functools

import av
import numpy as np

_BITS = 12


@functools.cache
def _texture(height, width):
    coarse = np.random.default_rng(0).integers(0, 256, (height // 4, width // 4, 3), "u1")
    return coarse.repeat(4, 0).repeat(4, 1)


def picture(number, height=64, width=96):
    """A moving texture under a bar that shows the number in binary."""
    pixels = np.roll(_texture(height, width), number, axis=1)
    bits = (number >> np.arange(_BITS) & 1) * 255
    pixels[:16, : 8 * _BITS] = bits.repeat(8)[:, None]
    return pixels


def numbers_in(frames):
    bits = np.asarray(frames)[..., 8, 4 : 8 * _BITS : 8, 1] > 127
    return (bits << np.arange(_BITS)).sum(axis=-1).tolist()


def write(
    path,
    count,
    codec="libx264",
    *,
    first=0,
    ticks=None,
    rotation=0,
    hflip=False,
    rate=30,
    **options,
):
    """`ticks` has each frame's time, in units of one over `rate`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if codec == "libx265":
        options["x265-params"] = "log-level=none:" + options.get("x265-params", "")
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options=options)
        stream.height, stream.width, stream.pix_fmt = 64, 96, "yuv420p"
        if rotation or hflip:
            stream.set_display_rotation(rotation, hflip=hflip)
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(picture(first + number), "rgb24")
            frame.pts = number if ticks is None else int(ticks[number])
            frame.time_base = fractions.Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def joined(parts, path, early=0):
    """Copies the packets of files in turn. An edit list hides the `early` first frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as out:
        own = None
        for part in parts:
            with av.open(str(part)) as container:
                stream = container.streams.video[0]
                if own is None:
                    own = out.add_stream_from_template(stream, opaque=True)
                    offset = -int(early / stream.average_rate / stream.time_base)
                for packet in container.demux(stream):
                    if packet.dts is not None:
                        packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                        packet.stream = own
                        out.mux(packet)
                offset += stream.duration
    return path


def decoded(path):
    """Every upright frame from the start, and their times."""
    with av.open(str(path)) as container:
        frames = list(container.decode(container.streams.best("video")))
    pixels = [np.rot90(f.to_ndarray(format="rgb24"), round(f.rotation / 90)) for f in frames]
    return np.stack(pixels), np.array([frame.time for frame in frames])
