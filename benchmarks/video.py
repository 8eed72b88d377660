"""Random clips of 16 frames with a crop to 224, beside readers that seek in the files."""

import fractions
import functools
import pathlib
import time

import av
import numpy as np

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import apart, in_turn, rate, ratio, short, spread, table

FRAMES, SIDE, BATCH = 16, 224, 2
CROP = jf.image.random_resized_crop(SIDE, scale=(0.4, 1), field="video")
# The codec, the size and the encoder's options. The last are LeRobot's.
KINDS = {
    "H.264, 480x270": ("libx264", (480, 270), {}),
    "H.264, 1280x720": ("libx264", (1280, 720), {"g": "60"}),
    "AV1, 640x480": ("libsvtav1", (640, 480), {"g": "2", "crf": "30"}),
}


def _encoded(source, name):
    """The first 300 frames of the source, as `clip.mp4` and as the dataset `data`."""
    codec, (width, height), options = KINDS[name]

    def write(folder):
        with av.open(source) as given, av.open(str(folder / "clip.mp4"), "w") as out:
            stream = out.add_stream(codec, 30, options=options)
            stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
            frames = given.decode(given.streams.best("video"))
            for number, frame in zip(range(300), frames, strict=False):
                frame = frame.reformat(width, height, "yuv420p")
                frame.pts, frame.time_base = number, fractions.Fraction(1, 30)
                frame.pict_type = 0  # the encoder places the keyframes
                out.mux(stream.encode(frame))
            out.mux(stream.encode())
        _convert(folder, copies=8)

    return data.made(f"video-{codec}-{height}", write)


def _convert(folder, copies):
    rows = [{"video": folder / "clip.mp4"}] * copies
    jf.convert(rows, folder / "data", schema={"video": jf.fields.Video()}, workers=0)


def _looped(folder, minutes):
    def write(own):
        with av.open(str(folder / "clip.mp4")) as given, av.open(str(own / "clip.mp4"), "w") as out:
            stream = given.streams.video[0]
            copy = out.add_stream_from_template(stream, opaque=True)
            for number in range(6 * minutes):
                given.seek(0)
                for packet in given.demux(stream):
                    if packet.dts is not None:
                        packet.pts += number * stream.duration
                        packet.dts += number * stream.duration
                        packet.stream = copy
                        out.mux(packet)
        _convert(own, copies=1)

    return data.made(f"video-{minutes}-minutes", write)


def read_with_pyav(path, start):
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        first = round(start / stream.average_rate / stream.time_base)
        container.seek(first, stream=stream)
        wanted = (frame for frame in container.decode(stream) if frame.pts >= first)
        convert = av.video.reformatter.VideoReformatter().reformat
        clip = [convert(next(wanted), format="rgb24", threads=1) for _ in range(FRAMES)]
        return [frame.to_ndarray() for frame in clip]


def _decord(path, start):
    import decord

    reader = decord.VideoReader(path, num_threads=1)
    return reader.get_batch(range(start, start + FRAMES)).asnumpy()


def _opencv(path, start):
    import cv2

    reader = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    reader.set(cv2.CAP_PROP_POS_FRAMES, start)
    return [cv2.cvtColor(reader.read()[1], cv2.COLOR_BGR2RGB) for _ in range(FRAMES)]


def _torchcodec(path, start):
    from torchcodec.decoders import VideoDecoder

    reader = VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=1)
    return reader[start : start + FRAMES].numpy()


READERS = {"PyAV": read_with_pyav, "decord": _decord, "OpenCV": _opencv, "TorchCodec": _torchcodec}


def _flaw(read, path):
    """Why the reader is left out. Converters of colours may differ a little."""
    with av.open(path) as container:
        every = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    try:
        clips = {start: read(path, start) for start in (0, 101, 255)}
    except Exception as error:
        return f"fails ({type(error).__name__})"
    errors = [np.abs(np.int16(c) - np.int16(every[s : s + FRAMES])) for s, c in clips.items()]
    return "inexact" if np.mean(errors) > 2 else None


def _theirs(read, path):
    rng = np.random.default_rng(0)
    while True:
        starts = rng.integers(300 - FRAMES + 1, size=BATCH).tolist()
        yield np.stack([CROP({"video": read(path, start)}, rng)["video"] for start in starts])


def clips_of(folder):
    return jf.load(folder / "data").random_map(jf.video.random_clip(FRAMES)).random_map(CROP)


def _ours(folder, threads):
    feed = jf.Feed(clips_of(folder), BATCH, shuffle=True, repeat=True, host=(0, 1), threads=threads)
    return iter(feed)


def _for_each_cpu_second(start):
    """All contenders draw the starts from one distribution, and 60 clips even them out."""
    batches = start()
    next(batches)
    started = time.process_time()
    for _ in range(60 // BATCH):
        next(batches)
    return 60 / (time.process_time() - started)


def _bytes_for_a_clip(folder):
    def read_so_far():
        return int(pathlib.Path("/proc/self/io").read_text().split()[1])

    batches = _ours(folder, 0)
    next(batches)
    before = read_so_far()
    for _ in range(100 // BATCH):
        next(batches)
    return (read_so_far() - before) / 100


def video(options):
    if not options.video:
        raise data.Missing("name a file of at least 300 frames with --video.")
    import grain  # noqa: F401 (once, and not in each timing's process)

    folders, lines = {name: _encoded(options.video, name) for name in KINDS}, []
    for name, folder in folders.items():
        path = str(folder / "clip.mp4")
        flaws = {reader: apart(_flaw, read, path) for reader, read in READERS.items()}
        starts = {"jaxfeed": functools.partial(_ours, folder, 0)}
        starts |= {n: functools.partial(_theirs, READERS[n], path) for n in flaws if not flaws[n]}
        found = in_turn(
            {n: functools.partial(_for_each_cpu_second, start) for n, start in starts.items()}, 3
        )
        ours = found.pop("jaxfeed")
        cells = [flaws[reader] or spread(found[reader]) for reader in READERS]
        against = min(ratio(ours, each) for each in found.values())
        lines.append([name, spread(ours), *cells, f"{against:.2f}x"])
    table("Clips for each CPU second", ["Video", "jaxfeed", *READERS, "Against the best"], lines)

    small = folders["H.264, 480x270"]
    minute, hour = _looped(small, 1), _looped(small, 60)
    pairs = {
        "Two threads, against one": [(small, 2), (small, 1)],
        "An hour, against a minute": [(hour, 1), (minute, 1)],
    }
    lines = []
    for name, cases in pairs.items():
        timed = {case: lambda c=case: rate(_ours(*c), options.seconds) for case in cases}
        found = in_turn(timed, options.rounds).values()
        lines.append([name, *(spread(each, BATCH) for each in found), f"{ratio(*found):.2f}x"])
    sizes = [apart(_bytes_for_a_clip, folder) for folder in (hour, minute)]
    lines.append(["The same, in bytes read", *map(short, sizes), f"{sizes[0] / sizes[1]:.2f}x"])
    table("Clips per second", ["Case", "This", "Base", "Ratio"], lines)
