"""Crops, windows and small fields of large records: the bytes that they read, and their speed."""

import contextlib
import functools
import io
import itertools
import os
import pathlib
import tempfile

import grain  # noqa: F401 (its import takes seconds, whatever the store)
import numpy as np
import soundfile
from PIL import Image

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import apart, in_turn, rate, ratio, short, spread, table
from jaxfeed.files.local.shards import LocalShards
from tests.web_server import WebServer

RATE, BATCH, COUNTED_STEPS = 16_000, 8, 40
EPISODES, STEPS = 16, 2000
WINDOW = {"steps/image": range(-1, 1), "steps/action": range(8)}


def _speech(options):
    """All mono speech at 16 kHz in the folder, end to end."""
    if not options.audio:
        raise data.Missing("name a folder of WAV or FLAC files with --audio.")
    paths = sorted(
        p for p in pathlib.Path(options.audio).rglob("*") if p.suffix in (".wav", ".flac")
    )
    clips = (soundfile.read(path, dtype="int16") for path in paths)
    return np.concatenate([clip for clip, own in clips if own == RATE and clip.ndim == 1])


def recordings(options, format, seconds, count):
    def make(folder):
        speech, rng = _speech(options), np.random.default_rng(0)

        def row(number):
            samples = np.resize(np.roll(speech, rng.integers(len(speech))), seconds * RATE)
            # As in a real recording, the bytes of a second of FLAC vary from minute to minute.
            gains = 2 ** -rng.uniform(0, 4, -(-seconds // 60)).astype("float32")
            samples = (samples * gains.repeat(60 * RATE)[: len(samples)]).astype("int16")
            soundfile.write(file := io.BytesIO(), samples, RATE, format=format)
            return {"audio": file.getvalue(), "id": number}

        jf.convert(map(row, range(count)), folder, schema={"audio": jf.fields.Audio()}, workers=0)

    return data.made(f"{format}-{seconds}s", make)


def _episodes(folder):
    """A camera of JPEGs, a depth map as an array, a state and an action at each step."""
    rng = np.random.default_rng(0)

    def jpeg():
        coarse = Image.fromarray(rng.integers(0, 256, (16, 16, 3), "uint8"))
        coarse.resize((128, 128)).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    def episode(number):
        steps = {
            "image": [jpeg() for _ in range(STEPS)],
            "depth": rng.integers(0, 2**16, (STEPS, 32, 32), "uint16"),
            "state": rng.random((STEPS, 14), "float32"),
            "action": rng.random((STEPS, 7), "float32"),
        }
        return {"steps": steps, "id": number}

    schema = {"steps": {"image": jf.fields.Frames()}}
    jf.convert(map(episode, range(EPISODES)), folder, schema=schema, workers=0)


def _feed(location, shape, **options):
    return jf.Feed(
        shape(jf.load(location)), BATCH, shuffle=True, repeat=True, host=(0, 1), **options
    )


def _count_on_disk(folder, shape):
    """The bytes that are asked of the shards, for each row. The kernel reads whole pages."""
    sizes, read = [], LocalShards.read

    def counting(*arguments, **options):
        sizes.append(len(found := read(*arguments, **options)))
        return found

    LocalShards.read = counting  # this process ends with the measurement
    _read_steps(folder, shape)
    return sum(sizes) / (COUNTED_STEPS * BATCH)


def _read_steps(location, shape, steps=COUNTED_STEPS):
    with _own_cache():
        feed = _feed(location, shape, threads=0, prefetch=0)
        for step in range(steps):
            feed.batch_at(step)


def _count_over_http(server, shape, steps=COUNTED_STEPS):
    """Bytes and requests for each row, those for the index included."""
    before = server.bytes + server.index_bytes, server.requests + server.index_requests
    apart(_read_steps, server.url, shape, steps)
    after = server.bytes + server.index_bytes, server.requests + server.index_requests
    return (np.array(after) - before) / (steps * BATCH)


@contextlib.contextmanager
def _own_cache():
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        yield


def _speed(location, shape, seconds):
    with _own_cache():
        return BATCH * rate(iter(_feed(location, shape)), seconds, warm_up=seconds)


def _measure(cases, options):
    """For each store and each case of a folder and a view: bytes, requests and speeds."""
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(WebServer(folder)) for name, (folder, _) in cases.items()
        }
        for store in ("Disk", "HTTP"):
            counts, measures = {}, {}
            for name, (folder, shape) in cases.items():
                if store == "Disk":
                    counts[name] = apart(_count_on_disk, folder, shape), None
                else:
                    counts[name] = _count_over_http(servers[name], shape)
                location = folder if store == "Disk" else servers[name].url
                measures[name] = functools.partial(_speed, location, shape, options.seconds)
            yield store, counts, in_turn(measures, options.rounds)


def _cells(count):
    return short(count[0]), "" if count[1] is None else f"{count[1]:.1f}"


def crops(options):
    def crop(stored):
        return stored.random_map(jf.audio.random_crop(seconds=2))

    lines = []
    for format in ("WAV", "FLAC"):
        cases = {
            "10 s": (recordings(options, format, 10, 200), crop),
            "1 h": (recordings(options, format, 3600, BATCH), crop),
        }
        for store, counts, speeds in _measure(cases, options):
            for name in cases:
                against = f"{ratio(speeds[name], speeds['10 s']):.2f}x"
                cells = *_cells(counts[name]), spread(speeds[name]), against
                lines.append([format, store, name, *cells])
    header = ["Format", "Store", "Recording", "Bytes", "Requests", "Crops/s", "Against 10 s"]
    table("Crops of 2 s", header, lines)
    lines = []
    for format in ("WAV", "FLAC"):
        with WebServer(recordings(options, format, 3600, BATCH)) as server:
            lines.append([format, *_cells(_count_over_http(server, crop, steps=1))])
    table("The first crop of each recording, over HTTP", ["Format", "Bytes", "Requests"], lines)


def windows(options):
    folder = data.made("episodes", _episodes)
    files = jf.load(folder, decode=False)[:2].column("steps/image")
    frame = np.mean([len(file) for file in itertools.chain(*files)])
    shapes = {
        "Windows": lambda stored: stored.windows(WINDOW),
        "Windows, actions only": lambda stored: stored.windows(WINDOW).keep("steps/action"),
        "An episode's actions": lambda stored: stored.keep("steps/action"),
        "An episode's id": lambda stored: stored.keep("id"),
    }
    needed = dict(zip(shapes, [2 * frame + 2048 + 56 + 224 + 8, 224, 28 * STEPS, 8], strict=True))
    cases = {name: (folder, shape) for name, shape in shapes.items()}
    lines = [
        [name, store, short(needed[name]), *_cells(counts[name]), spread(speeds[name])]
        for store, counts, speeds in _measure(cases, options)
        for name in cases
    ]
    size = short(sum(path.stat().st_size for path in folder.rglob("*.array_record")) / EPISODES)
    header = ["Row", "Store", "Its bytes", "Bytes read", "Requests", "Rows/s"]
    table(f"Episodes of {STEPS:,} steps and {size}B", header, lines)
