"""The share of a training step that waits for tokens, JPEGs and video, beside Grain.

It makes its own data, and runs on JAX's default devices. The share is the time that a loop takes
beyond that of the same steps on one batch which stays on the devices.
"""

import argparse
import contextlib
import functools
import io
import itertools
import pathlib
import tempfile
import time

import av
import grain
import jax
import jax.numpy as jnp
import numpy as np
from absl import flags
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image

import jaxfeed as jf
from benchmarks import decoders, video
from benchmarks.timing import table
from jaxfeed.support.machine import cores

LENGTH, VOCABULARY, PATCH, HEAD = 1024, 8192, 16, 64


def _pictures(count, size):
    """Smooth colours with some noise, which drift sideways."""
    rng = np.random.default_rng(0)
    smooth = np.asarray(
        Image.fromarray(rng.integers(224, size=(24, 32, 3), dtype="u1")).resize(size)
    )
    pixels = smooth + rng.integers(32, size=smooth.shape, dtype="u1")
    return (np.roll(pixels, number, axis=1) for number in range(count))


def _grains_source(records, folder):
    writer = ArrayRecordWriter(path := f"{folder}/grain.array_record", "group_size:1,uncompressed")
    for record in records:
        writer.write(record)
    writer.close()
    return grain.MapDataset.source(grain.sources.ArrayRecordDataSource(path)).shuffle(0).repeat()


def _in_turn(rows):
    return rows.to_iter_dataset(grain.ReadOptions(0, 0))


def tokens(folder):
    """jaxfeed's rows and Grain's, as for the other kinds of work."""
    rng = np.random.default_rng(0)
    documents = [rng.integers(VOCABULARY, size=n, dtype="i4") for n in rng.geometric(1 / 500, 4000)]
    ours = jf.convert([{"tokens": each} for each in documents], folder / "data").pack(LENGTH)
    theirs = _grains_source(map(bytes, documents), folder)
    theirs = _in_turn(theirs.map(lambda record: {"tokens": np.frombuffer(record, "i4")}))
    return ours, grain.experimental.ConcatThenSplitIterDataset(
        theirs, length_struct={"tokens": LENGTH}
    )


def jpegs(folder):
    files = []
    for pixels in _pictures(64, (500, 375)):
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=92)
        files += [file.getvalue()] * 4
    rows = [{"image": file} for file in files]
    ours = jf.convert(rows, folder / "data", schema={"image": jf.fields.Image()})
    theirs = _grains_source(files, folder).map(lambda file: {"image": decoders.crop(file)})
    return ours.random_map(jf.image.random_resized_crop(224)), _in_turn(theirs)


def videos(folder):
    path, frames = str(folder / "clip.mp4"), 120
    with av.open(path, "w") as out:
        stream = out.add_stream("libx264", 30, options={"g": "60", "preset": "fast"})
        stream.width, stream.height, stream.pix_fmt = 340, 256, "yuv420p"
        for pixels in _pictures(frames, (340, 256)):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        out.mux(stream.encode())
    jf.convert([{"video": path}] * 8, folder / "data", schema={"video": jf.fields.Video()})

    def clip(path, rng):
        start = int(rng.integers(frames - video.FRAMES + 1))
        return video.CROP({"video": video.read_with_pyav(path, start)}, rng)

    theirs = grain.MapDataset.source([path]).repeat().random_map(clip, seed=0)
    return video.clips_of(folder), _in_turn(theirs)


# The field that the model reads, and the rows for each device.
WORK = {
    "Tokens": (tokens, "tokens", 16),
    "JPEGs": (jpegs, "image", 128),
    "Video": (videos, "video", 8),
}


def _init(width, layers):
    shapes = {
        "embed": (VOCABULARY, width),
        "patch": (PATCH * PATCH * 3, width),
        "attend": (layers, width, 3 * width),
        "up": (layers, width, 4 * width),
        "down": (layers, 4 * width, width),
    }
    return {name: 0.02 * jax.random.normal(jax.random.key(0), s) for name, s in shapes.items()}


def _loss(params, inputs):
    """A transformer that predicts each next token, or fills in each image's patches."""
    params = jax.tree.map(lambda each: each.astype(jnp.bfloat16), params)
    if inputs.ndim == 2:
        x = params["embed"][inputs]
    else:
        grid = inputs.reshape(-1, 224 // PATCH, PATCH, 224 // PATCH, PATCH * 3).swapaxes(2, 3)
        patches = grid.reshape(len(grid), -1, PATCH * PATCH * 3).astype(jnp.bfloat16) / 255
        x = patches @ params["patch"]
    for attend, up, down in zip(params["attend"], params["up"], params["down"], strict=True):
        heads = (jax.nn.standardize(x) @ attend).reshape(*x.shape[:2], 3, -1, HEAD)
        x += jax.nn.dot_product_attention(*jnp.unstack(heads, axis=2), is_causal=True).reshape(
            x.shape
        )
        x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    if inputs.ndim > 2:
        return jnp.square(x[:, :-1] @ params["patch"].T - patches[:, 1:]).mean()
    scores = jax.nn.log_softmax(jax.nn.standardize(x[:, :-1]) @ params["embed"].T)
    return -jnp.take_along_axis(scores, inputs[:, 1:, None], axis=2).mean()


@jax.jit
def _train_step(params, inputs):
    return jax.tree.map(lambda p, g: p - 1e-4 * g, params, jax.grad(_loss)(params, inputs))


def _seconds_for_a_step(params, batches, field, seconds):
    """One step is under way while the next batch is fetched. The first round empties the queues."""
    params = jax.block_until_ready(_train_step(params, next(batches)[field]))
    for _ in range(2):
        steps, started = 0, time.perf_counter()
        while time.perf_counter() - started < seconds:
            params, earlier = _train_step(params, next(batches)[field]), params
            jax.block_until_ready(earlier)
            steps += 1
        jax.block_until_ready(params)
    return (time.perf_counter() - started) / steps


def _shares(name, folder, options):
    (make, field, rows), mesh = WORK[name], jax.sharding.Mesh(jax.devices(), "data")
    size, sharding = (
        (1 if options.tiny else rows) * mesh.size,
        jax.NamedSharding(mesh, jax.P("data")),
    )
    params = _init(HEAD, 1) if options.tiny else _init(768, 12)
    params = jax.device_put(params, jax.NamedSharding(mesh, jax.P()))
    timed = functools.partial(_seconds_for_a_step, params, field=field, seconds=options.seconds)
    ours, theirs = make(folder)
    with jf.Feed(ours, size, shuffle=True, repeat=True, sharding=sharding) as feed:
        alone, found = timed(itertools.repeat(feed.batch_at(0))), [timed(iter(feed))]
    theirs = theirs.batch(size).mp_prefetch(grain.MultiprocessingOptions(options.workers, 2))
    with contextlib.closing(iter(grain.experimental.device_put(theirs, sharding))) as batches:
        found.append(timed(batches))
    return [name, size, f"{alone * 1000:.0f}", *(f"{1 - alone / each:.0%}" for each in found)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each timing")
    parser.add_argument("--workers", type=int, default=min(cores(), 16), help="Grain's")
    parser.add_argument("--tiny", action="store_true", help="a tiny model; the default on CPUs")
    options = parser.parse_args()
    options.tiny |= jax.default_backend() == "cpu"
    flags.FLAGS.mark_as_parsed()
    lines = []
    for name in WORK:
        with tempfile.TemporaryDirectory() as folder:
            lines.append(_shares(name, pathlib.Path(folder), options))
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}, {cores()} cores"
    table(f"Waiting on {devices}", ["Work", "Batch", "Step (ms)", "jaxfeed", "Grain"], lines)
