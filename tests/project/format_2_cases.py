"""The datasets and runs that `tests/fixtures/format-2.tar.xz` pins.

`python -m tests.project.format_2_cases` makes that archive. Never run it once format 2 is released.
"""

import hashlib
import io
import json
import pathlib
import shutil
import tarfile
import tempfile

import numpy as np
import soundfile

import jaxfeed as jf
from tests import helpers
from tests.project.test_format_1 import plain

ARCHIVE = helpers.ROOT / "tests/fixtures/format-2.tar.xz"
STORED = ["episodes", "zstd", "recordings", "documents", "upgraded"]
VIEWS = ["subset-view", "pack-view", "bucket-view"]
STEPS = 8


def digest(value):
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


def _episode(number, length):
    def ramp(dtype, *shape):
        return (np.arange(np.prod(shape)) % 251 + number).astype(dtype).reshape(shape)

    return {
        "id": number,
        "mask": ramp("u2", 4, 4) * 200,
        "note": None if number % 2 else [f"episode {number}"],
        "steps": {
            "action": ramp("f4", length, 7),
            "depth": ramp("u1", length, 40, 40),
            "eye": ramp("u1", length, 4, 4, 3),
            "points": ramp("i2", length, number + 1),
            "words": [f"step {step}" for step in range(length)],
        },
    }


def _recording(number):
    file, samples = io.BytesIO(), (np.arange(80_000) % (200 + number)).astype("i2")
    soundfile.write(file, samples, 8000, format="WAV")
    return {"id": number, "audio": file.getvalue()}


def _write_datasets(folder):
    schema = {"steps/eye": jf.fields.Frames(), "mask": jf.fields.Image(raw=True)}
    episodes = [_episode(number, length) for number, length in enumerate([9, 1, 12, 7, 2, 3])]
    jf.convert(episodes[:4], folder / "episodes", schema=schema, shard_records=3)
    jf.convert(episodes[4:], folder / "episodes", mode="append")  # too small to have sectors
    jf.convert(episodes, folder / "zstd", schema=schema, compression="zstd")
    jf.convert(
        map(_recording, range(3)), folder / "recordings", schema={"audio": jf.fields.Audio()}
    )
    documents = helpers.documents([3, 40, 1, 17, 2000, 9, 25, 6] * 3)
    for part in (documents[:12], documents[12:18], documents[18:]):
        jf.convert(part, folder / "documents", mode="append")
    with tarfile.open(helpers.ROOT / "tests/fixtures/format-1.tar.xz") as archive:
        archive.extractall(folder / "format-1", filter="data")
    (folder / "format-1/data").rename(folder / "upgraded")
    shutil.rmtree(folder / "format-1")
    jf.convert(jf.load(folder / "upgraded")[:5], folder / "upgraded", mode="append")
    stored = jf.load(folder / "documents")
    short = stored.filter(lambda row: len(row["tokens"]) < 64)
    short.save_view(folder / "subset-view")
    stored.pack(32, mode="whole", overlong="split").save_view(folder / "pack-view")
    short.bucket("tokens", [8, 64]).save_view(folder / "bucket-view")


def _feed(data, size=4, **options):
    return helpers.feed(data, size, **{"shuffle": True, "repeat": True} | options)


def runs(folder):
    """For each run, the feeds that follow each other in it. Each goes on from the one before."""
    episodes, first = jf.load(folder / "episodes"), jf.load(folder / "documents", version=1)
    documents = jf.load(folder / "documents")
    offsets = {"steps/eye": range(-1, 1), "steps/action": range(3)}
    recordings = jf.load(folder / "recordings").random_map(jf.audio.random_crop(seconds=0.01))
    ids = episodes.keep("id")
    many = {f"source {number}": ids for number in range(64)}

    def packs(length, **sources):
        return jf.mix({name: d.pack(length) for name, d in sources.items()}, order="shuffled")

    return {
        "windows": [lambda: _feed(episodes.windows(offsets))],
        "windows under blocks": [lambda: _feed(episodes.windows(offsets), shuffle="blocks")],
        "windows over records": [lambda: _feed(ids.windows({"id": range(2)}, over="records"))],
        "zip": [lambda: _feed(ids.zip(episodes.keep("steps/action")))],
        "crops": [lambda: _feed(recordings)],
        "buckets": [lambda: _feed(documents.bucket("tokens", [8, 32], overlong="truncate"), 2)],
        "buckets under blocks": [
            lambda: _feed(documents.bucket("tokens", [8, 32], overlong="drop"), 2, shuffle="blocks")
        ],
        "a budget": [
            lambda: _feed(
                documents.exclude([1]).pack(16, unit=40, bos_id=0).repeat(1.5), {0: 2, 5: 4}
            )
        ],
        "half of a pack that regroups": [lambda: _feed(documents.pack(16, unit=40).repeat(0.5))],
        "upgraded": [
            lambda: _feed(jf.load(folder / "upgraded").pack(16, targets=True, mask="mask"))
        ],
        **{name: [lambda name=name: _feed(jf.load(folder / name))] for name in VIEWS},
        "grown, renamed and lengthened": [
            lambda: _feed(packs(16, a=first, b=documents[:4])),
            lambda: _feed(packs(16, a=documents, b=documents[:4]), on_change="continue"),
            lambda: _feed(packs(32, a=documents, c=documents[:4]), 2, on_change="continue"),
        ],
        "a long history": [
            lambda n=n: _feed(
                jf.mix(many, dict.fromkeys(many, 1) | {"source 3": n}), on_change="continue"
            )
            for n in range(1, 37)
        ],
    }


def iterators(folder):
    """Those whose states a feed does not write."""
    ids = jf.load(folder / "episodes").keep("id")
    return {
        "epochs": lambda: iter(_feed(ids, 2, repeat=False).to_iter_dataset(epochs=3)),
        "data loader": lambda: iter(jf.Sampler(ids, 2, shuffle=True).data_loader()),
    }


def last_feed(feeds):
    """The last feed of a run, after three steps of each."""
    state = None
    for make in feeds:
        feed = make()
        if state:
            feed.set_state(state)
        feed.seek(feed.step + 3)
        state = feed.get_state()
    return feed


def next_batches(feed):
    return [digest(feed.batch_at(step)) for step in range(feed.step, feed.step + STEPS)]


def _expected(folder):
    expected = {"datasets": {}, "runs": {}, "iterators": {}}
    for name in STORED + VIEWS[:2]:
        data = jf.load(folder / name)
        expected["datasets"][name] = [data.fingerprint, list(map(digest, data))]
    for name, feeds in runs(folder).items():
        feed = last_feed(feeds)
        expected["runs"][name] = {"state": feed.get_state(), "batches": next_batches(feed)}
    for name, make in iterators(folder).items():
        next(batches := make())
        expected["iterators"][name] = {
            "state": batches.get_state(),
            "batches": list(map(digest, batches)),
        }
    return expected


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        _write_datasets(folder)
        (folder / "expected.json").write_text(json.dumps(_expected(folder)))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=anonymous)
