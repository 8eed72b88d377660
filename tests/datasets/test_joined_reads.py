"""Sources that are stored alike are read in one pass, which must change no batch."""

import itertools
import pickle

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.datasets.dataset import node_of
from jaxfeed.datasets.sources.stored import Stored


def documents(seed, count, dtype="uint16"):
    rng = np.random.default_rng(seed)
    for size in rng.integers(0, 40, count):
        tokens = rng.integers(1, 999, size).astype(dtype)
        yield {"tokens": tokens, "learn": tokens % 2 == 0, "id": seed}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    folders = [root / "a", root / "deep/b", root / "c"]
    for seed, folder in enumerate(folders):
        jf.convert(documents(seed, 20 + 9 * seed), folder)
    jf.convert(documents(9, 7), folders[1], mode="append")
    return [*folders, folders[0]]


def named(parts):
    return {f"s{number}": part for number, part in enumerate(parts)}


def packed(length=32, **options):
    return lambda parts: jf.mix(named(part.pack(length, **options) for part in parts))


JOINED = {
    "rows": lambda parts: jf.mix(named(parts)),
    "kept fields": lambda parts: jf.mix(named(parts)).keep("id"),
    "concat": jf.concat,
    "nested concat": lambda parts: jf.concat([jf.concat(parts[:2]), jf.concat(parts[2:])]),
    "interleave": lambda parts: jf.interleave(named(parts)),
    "packs": packed(),
    "targets": packed(targets=True, mask="learn", bos_id=1000, pad_id=7),
    "packs of concats": lambda parts: packed()([jf.concat(parts[:2]), jf.concat(parts[1:])]),
    "exclusions": lambda parts: packed()([parts[0], parts[1].exclude([2, 31]), parts[2]]),
}
OTHERS = {
    "pack of a concat": lambda parts: jf.concat(parts).pack(32, mode="whole", overlong="split"),
    "map of a concat": lambda parts: jf.concat(parts).map(dict),
    "packs of interleaves": lambda parts: packed()([jf.interleave(named(parts))] * 2),
    "concat of an interleave": lambda parts: jf.concat([parts[0], jf.interleave(named(parts))]),
    "whole documents": packed(64, mode="whole"),
    "small units": packed(unit=8),
    "other options": lambda parts: jf.mix(named(p.pack(32, pad_id=n) for n, p in enumerate(parts))),
}


def take(feed, steps=24):
    return [
        {name: [np.asarray(row).tolist() for row in rows] for name, rows in batch.items()}
        for batch in itertools.islice(feed, steps)
    ]


def feed_of(dataset, **options):
    return jf.Feed(dataset, 8, shuffle=True, repeat=True, host=(0, 1), **options)


@pytest.mark.parametrize("name", JOINED | OTHERS)
def test_batches_are_those_of_reading_each_source(name, folders, monkeypatch):
    make = (JOINED | OTHERS)[name]
    dataset = make(list(map(jf.load, folders)))
    assert (node_of(dataset).joined is not None) == (name in JOINED)
    found = take(feed_of(pickle.loads(pickle.dumps(dataset))))
    monkeypatch.setattr(Stored, "joined_with", lambda *_: None)
    assert found == take(feed_of(make(list(map(jf.load, folders)))))


def test_sources_that_are_stored_differently_keep_their_values(tmp_path):
    parts = [jf.convert(documents(0, 9, dtype), tmp_path / dtype) for dtype in ("uint16", "int32")]
    rows = [row["tokens"].tolist() for row in jf.concat(parts)]
    assert rows == [row["tokens"].tolist() for row in documents(0, 9)] * 2


def test_a_run_goes_on_alike_after_an_append(tmp_path, monkeypatch):
    def mixed():
        return packed()([jf.load(tmp_path / name) for name in "ab"])

    for seed, name in enumerate("ab"):
        jf.convert(documents(seed, 60), tmp_path / name)
    early = take(feed := feed_of(mixed()), 3)
    jf.convert(documents(5, 30), tmp_path / "a", mode="append")

    def restored():
        later = feed_of(mixed(), on_change="continue")
        later.set_state(feed.get_state())
        steps = take(later, 40)
        assert take(map(later.batch_at, range(3))) == early
        return steps

    found = restored()
    monkeypatch.setattr(Stored, "joined_with", lambda *_: None)
    assert found == restored()


def test_damage_is_named_in_its_own_source(tmp_path):
    for name in "ab":
        jf.convert([{"text": f"{name} number {n};"} for n in range(9)], tmp_path / name)
    (shard,) = (tmp_path / "b").rglob("*.array_record*")
    shard.write_bytes(shard.read_bytes().replace(b"number 4;", b"number 4!"))
    both = jf.concat([jf.load(tmp_path / name) for name in "ab"])
    assert node_of(both).joined is not None
    with pytest.raises(jf.CorruptDataError, match=f"Record 4 in {tmp_path}/b/"):
        take(feed_of(both))
