"""The datasets and runs that `tests/fixtures/format-3.tar.xz` pins.

`python -m tests.project.format_3_cases` makes that archive. Never run it once format 3 is released.
"""

import json
import pathlib
import tarfile
import tempfile

import numpy as np

import jaxfeed as jf
from tests import helpers
from tests.conversion import lerobot_folders
from tests.media import films
from tests.project.format_2_cases import anonymous, digest, next_batches

ARCHIVE = helpers.ROOT / "tests/fixtures/format-3.tar.xz"
STORED = ["videos", "robot", "chats"]
VIEWS = ["budgets-view", "index-view"]
BUDGETS = {"inputs": 24, "targets": 8}


def _write_datasets(folder, scratch):
    # A transport stream scatters its packets, so they are stored apart.
    files = [films.write(scratch / name, 12, g="5", crf="35") for name in ("a.mp4", "b.ts")]
    jf.convert(
        [{"video": f} for f in files], folder / "videos", schema={"video": jf.fields.Video()}
    )
    jf.convert(
        lerobot_folders.write(scratch / "robot", "v3.0", [3, 4], "libx264"), folder / "robot"
    )
    chats = [
        {"tokens": [n] * (1 + n % 5), "images": [np.full((2, 2, 3), n, "u1")] * (n % 3)}
        for n in range(12)
    ]
    jf.convert(chats, folder / "chats", schema={"images": jf.fields.Images()})
    rows = [
        {"id": n, "label": "ab"[n % 2], "inputs": [n] * (1 + n % 11), "targets": [n] * (1 + n % 4)}
        for n in range(60)
    ]
    pairs = jf.convert(rows, folder / "pairs", schema={"label": jf.fields.Label("a b".split())})
    jf.convert(rows, folder / "swapped", schema={"label": jf.fields.Label("b a".split())})
    packed = pairs.pack(BUDGETS, mode="whole", max_segments=4, carry=["id"])
    packed.save_view(folder / "budgets-view")
    pairs.split({"train": 0.7, "val": 0.3})["val"].with_index().save_view(folder / "index-view")


def plain(row):
    """A film's frames as the numbers that they show, which no build of a decoder changes."""
    if isinstance(row, dict):
        return {name: plain(value) for name, value in row.items()}
    return films.numbers_in(row) if getattr(row, "shape", ())[-3:] == (64, 96, 3) else row


def runs(folder):
    """The feed of each run, as a program makes it."""
    pairs, swapped = jf.load(folder / "pairs"), jf.load(folder / "swapped")
    ids, shares = pairs.keep("id"), {"train": 0.7, "val": 0.3}
    chats = jf.load(folder / "chats").map(
        lambda row: row | {"images": np.array(row["images"], "u1").reshape(-1, 2, 2, 3)}
    )
    ramp = {0: {"a": 9, "b": 1}, 7: {"a": 1, "b": 2}, 25: {"a": 5, "b": 1}}
    data = {
        "steered": jf.mix({"a": ids, "b": ids[::2]}, ramp),
        "joined classes": jf.concat([pairs, swapped]).keep("id", "label"),
        "split": ids.split(shares)["val"],
        "split by": pairs.split(shares, by="id")["val"].keep("id"),
        "stratified": pairs.split(shares, stratify="label")["val"].keep("id"),
        "sample": ids.sample(np.arange(60)),
        "budgets": pairs.pack(BUDGETS, mode="whole"),
        "images": chats.pack({"tokens": 12, "images": 4}, mode="whole"),
        "clips": jf.load(folder / "videos")
        .random_map(jf.video.random_clip(3, stride=2))
        .map(plain),
        "arrays": jf.from_arrays({"id": np.arange(100)}),
        **{name: jf.load(folder / name) for name in VIEWS},
    }
    return {name: helpers.feed(each, 4, shuffle=True, repeat=True) for name, each in data.items()}


def _expected(folder):
    expected = {"datasets": {}, "runs": {}}
    for name in STORED + VIEWS:
        data = jf.load(folder / name)
        expected["datasets"][name] = [data.fingerprint, [digest(plain(row)) for row in data]]
    for name, feed in runs(folder).items():
        feed.seek(3)
        if name == "steered":
            feed.set_weights({"a": 2, "b": 5})
            feed.skip(2)
        expected["runs"][name] = {"state": feed.get_state(), "batches": next_batches(feed)}
    return expected


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(kept)
        _write_datasets(folder, pathlib.Path(scratch))
        (folder / "expected.json").write_text(json.dumps(_expected(folder)))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=anonymous)
