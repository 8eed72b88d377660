"""Our own parsers give a jaxfeed error or a right value, whatever bytes they get."""

import contextlib
import io
import json
import pathlib
import random

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.conversion.formats.tfrecord import frames
from jaxfeed.conversion.reading.base import BadRow
from jaxfeed.storage.format import manifest
from jaxfeed.storage.format.codec import Codec
from tests.helpers import feed, numbered


def mutations(original, count):
    rng = random.Random(0)
    for _ in range(count):
        data, at = bytearray(original), rng.randrange(len(original))
        data[at : at + rng.choice([0, 1, 1, 1, 4, 40, len(data)])] = rng.choice(
            [
                b"",
                rng.randbytes(1),
                rng.randbytes(4),
                b"\xff" * 4,
                b"\0",
                b"9",
                b"[" * 3000,
                b"null",
            ]
        )
        yield bytes(data)


def test_the_record_codec(store):
    row = {
        "fixed": np.arange(3),
        "ragged": np.arange(4, dtype="u2"),
        "grid": np.ones((2, 3), "f4"),
        "text": "héllo",
        "json": [{"a": b"x", "b": {1: np.arange(2)}}, "text"],
        "inner": {"text": "x", "number": 1},
    }
    data = store(
        [row, row | {"ragged": row["ragged"][:1], "grid": np.ones((1, 1), "f4"), "inner": None}]
    )
    codec, refused = Codec(data._node.manifest.columns), 0
    for record in mutations(data._node.reader.open().read(np.array([0]))[0].tobytes(), 3000):
        try:
            found = codec.decode(
                np.frombuffer(record, "u1"), np.array([len(record)]), codec.columns
            )
            assert found.keys() == row.keys()  # the checksum, not the codec, guards the values
        except jf.CorruptDataError:
            refused += 1
    assert refused > 1500


def test_the_manifest(hundred):
    original = pathlib.Path(f"{hundred}/manifest.json").read_bytes()
    for text in mutations(original, 3000):
        with contextlib.suppress(jf.CorruptDataError, jf.InputError):
            assert manifest.parse(text, "manifest.json") == [hundred._node.manifest]


def test_the_state(hundred):
    mixed = feed(jf.mix({"a": hundred, "b": hundred}), 4, shuffle=True)
    mixed.seek(17)
    original = mixed.get_state()
    for text in mutations(json.dumps(original).encode(), 3000):
        try:
            state = json.loads(text)
        except (ValueError, RecursionError):
            continue
        with contextlib.suppress(jf.StateMismatchError):
            mixed.set_state(state)
        assert mixed.get_state() == original


def test_tfrecord_framing(shared):
    original = (shared / "tfrecord/sequence_example.tfrecord").read_bytes()
    expected = [record for _, record, _ in frames(io.BytesIO(original), "file")]
    assert len(expected) == 4
    for content in mutations(original, 3000):
        with contextlib.suppress(jf.InputError):
            for number, record, _ in frames(io.BytesIO(content), "file"):
                assert isinstance(record, BadRow) or record == expected[number]


def test_a_newer_format_version_asks_for_an_upgrade(tmp_path):
    jf.convert(numbered(3), tmp_path)
    path = tmp_path / "train/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 4}))
    with pytest.raises(jf.InputError, match="version 4.*Upgrade"):
        jf.load(tmp_path)
