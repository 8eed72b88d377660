import os
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.files.local import mapping
from jaxfeed.storage.foreign import token_reader
from tests.helpers import assert_same, documents, feed, take
from tests.web_server import WebServer


def write_megatron(prefix, sequences, marks=None, dtype="uint16"):
    sizes = np.array([len(each) for each in sequences], "<i4")
    marks = np.array(range(len(sizes) + 1) if marks is None else marks, "<i8")
    offsets = (sizes.cumsum() - sizes).astype("<i8") * np.dtype(dtype).itemsize
    code = {"uint16": 8, "int32": 4}[dtype]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sizes), len(marks))
    prefix.with_suffix(".idx").write_bytes(b"".join([header, sizes, offsets, marks]))
    np.concatenate([[], *sequences]).astype(dtype).tofile(prefix.with_suffix(".bin"))


def write_llm_c(path, tokens, magic=20240520, version=1):
    header = np.zeros(256, "<i4")
    header[:3] = magic, version, len(tokens)
    path.write_bytes(header.tobytes() + tokens.tobytes())


def tokens_of(lengths, first=1):
    return [row["tokens"] for row in documents(lengths, first)]


def listed(data):
    return [row["tokens"].tolist() for row in data]


SENTENCES = st.lists(st.integers(0, 6), max_size=3)


@settings(max_examples=30)
@given(st.lists(st.lists(SENTENCES, max_size=9), min_size=1, max_size=3), st.booleans())
def test_megatron_files_pack_as_their_documents_do(tmp_path_factory, files, is_large):
    folder, rows = tmp_path_factory.mktemp("megatron"), []
    for number, file in enumerate([*files, [[2]]]):
        sequences = tokens_of([size for each in file for size in each], 1 + 1000 * number)
        marks = np.cumsum([0, *map(len, file)])
        write_megatron(folder / f"part-{number + 8}", sequences, marks)
        for start, end in zip(marks, marks[1:], strict=False):
            rows.append({"tokens": np.concatenate([[], *sequences[start:end]]).astype("u2")})
    with pytest.MonkeyPatch.context() as patch:
        if is_large:
            patch.setattr(token_reader, "_MOST_LISTED", 0)
            patch.setattr(token_reader, "_SIGNPOSTS", 2)
        data, model = jf.load_tokens(folder / "part-*"), jf.from_source(rows, "model")
        assert_same(list(data), rows)
        assert data.lengths("tokens").tolist() == [len(row["tokens"]) for row in rows]
        for options in ({}, {"mode": "whole", "overlong": "split"}):
            found, expected = (each.pack(5, targets=True, **options) for each in (data, model))
            assert_same(list(found), list(expected))


def test_megatron_files_by_any_of_their_names(tmp_path):
    write_megatron(tmp_path / "web", [[1, 70_000], [3]], marks=[0], dtype="int32")
    for name in ("web", "web.idx", "web.bin", "*.idx", "*.bin", "*"):
        assert listed(jf.load_tokens(tmp_path / name)) == [[1, 70_000], [3]]


@pytest.mark.parametrize("can_map", [True, False])
def test_files_of_several_kinds_in_one_glob(tmp_path, monkeypatch, can_map):
    monkeypatch.setattr(token_reader, "_MOST_LISTED", 0)
    monkeypatch.setattr(token_reader, "_SIGNPOSTS", 1)
    if not can_map:
        monkeypatch.setattr(mapping, "_libc", lambda: None)
    write_megatron(tmp_path / "a", [[1], [2, 3]], marks=[0])
    write_llm_c(tmp_path / "b.bin", np.array([4, 5], "u2"))
    write_megatron(tmp_path / "c", [[6], [7], [8]], marks=[0, 2, 3])
    data = jf.load_tokens(tmp_path / "*.bin")
    assert listed(data) == [[1], [2, 3], [4, 5], [6, 7], [8]]
    assert listed(data.pack(2)) == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_flat_files_of_each_kind_are_the_same_data(tmp_path):
    tokens = np.arange(5001) % 999 + 9
    write_llm_c(tmp_path / "gpt2.bin", tokens.astype("<u2"))
    write_llm_c(tmp_path / "llama.bin", tokens.astype("<u4"), 20240801, 7)
    np.save(tmp_path / "big_endian.npy", tokens.astype(">i4"))
    tokens.astype("u2").tofile(tmp_path / "headerless.npy")
    every = [jf.load_tokens(tmp_path / n) for n in ("gpt2.bin", "llama.bin", "big_endian.npy")]
    every.append(jf.load_tokens(tmp_path / "headerless.npy", dtype=np.uint16))
    assert [data[0]["tokens"].dtype for data in every] == ["u2", "u4", "i4", "u2"]
    assert all(listed(data) == [tokens.tolist()] for data in every)
    assert len({data.fingerprint for data in every}) == 1
    assert jf.load_tokens(tmp_path / "gpt2.bin", eos_id=9).fingerprint != every[0].fingerprint
    tokens[-1] += 1
    np.save(tmp_path / "other.npy", tokens)
    assert jf.load_tokens(tmp_path / "other.npy").fingerprint != every[0].fingerprint


def test_a_flat_file_with_an_eos_id_packs_as_its_documents_do(tmp_path):
    rows = [{"tokens": np.append(each, 0)} for each in tokens_of([3, 0, 9, 4, 1, 12])]
    np.concatenate([row["tokens"] for row in rows]).astype("u2").tofile(tmp_path / "train.bin")
    config = "data: {tokens: train.bin, dtype: uint16, eos_id: 0, steps: [pack: 4]}\nbatch_size: 2"
    (tmp_path / "feed.yaml").write_text(config)
    found = jf.Feed.from_config(tmp_path / "feed.yaml", host=(0, 1))
    assert_same(list(found), list(feed(jf.from_source(rows, "model").pack(4), 2)))


def test_the_rows_of_a_matrix_are_documents(tmp_path):
    np.save(tmp_path / "a.npy", matrix := np.arange(12).reshape(4, 3))
    assert_same(feed(jf.load_tokens(tmp_path / "a.npy"), 4).batch_at(0)["tokens"], matrix)
    np.save(tmp_path / "b.npy", np.arange(0))
    np.save(tmp_path / "c.npy", np.arange(2))
    assert listed(jf.load_tokens(tmp_path / "*.npy")) == [*matrix.tolist(), [], [0, 1]]


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_stores_give_what_a_disk_gives(tmp_path, bucket, shuffle):
    for number in range(2):
        write_megatron(tmp_path / f"part{number}", tokens_of([900, 7, 5000, 40], 9000 * number))
    for file in list(tmp_path.iterdir()):
        bucket.objects[f"tokens/{file.name}"] = file.read_bytes()

    def batches(data):
        packed = pickle.loads(pickle.dumps(data.pack(700, targets=True)))
        return data.fingerprint, take(feed(packed, 4, shuffle=shuffle, threads=0), 5)

    expected = batches(jf.load_tokens(tmp_path / "*.idx"))
    assert_same(batches(jf.load_tokens("s3://bucket/tokens/*.idx")), expected)
    with WebServer(tmp_path) as server:
        data = jf.load_tokens(f"{server.url}/part{{0..1}}.bin", cache_dir=tmp_path / "cache")
        assert_same(batches(data), expected)


def test_opening_and_packing_read_only_a_sample(tmp_path):
    # The server counts the bytes of files with such a name.
    np.arange(2_000_000).astype("u2").tofile(tmp_path / "a.array_record.bin")
    with WebServer(tmp_path) as server:
        data = jf.load_tokens(f"{server.url}/a.array_record.bin", dtype="uint16").pack(1000)
        assert len(data) == 2000 and data.fingerprint and 0 < server.bytes < 8000
        before = server.bytes
        assert data[50]["tokens"].tolist() == list(range(50_000, 51_000))
        assert server.bytes - before == 2000
        os.truncate(tmp_path / "a.array_record.bin", 101_000)
        with pytest.raises(jf.StorageError, match="has been replaced"):
            data[50]


def test_a_file_that_changes_is_noticed_unless_it_was_only_touched(tmp_path):
    path = tmp_path / "a.bin"
    np.arange(9000, dtype="u2").tofile(path)
    data = jf.load_tokens(path, dtype="uint16").pack(100)
    os.utime(path, (1, 1))
    assert data[89]["tokens"][-1] == 8999
    for other in (np.arange(1, 9001), np.arange(10)):
        other.astype("u2").tofile(path)
        with pytest.raises(jf.StorageError, match="a.bin has changed"):
            data[89]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bare.bin", {}, 'dtype="uint16"'),
        ("bare.bin", {"dtype": "uint32"}, "no whole number"),
        ("bare.bin", {"dtype": "float16"}, "type of integers"),
        ("bare.bin", {"dtype": "uint16", "eos_id": 70_000}, "eos_id must be at most 65535"),
        ("bare.bin.gz", {"dtype": "uint16"}, "Decompress"),
        ("bare.*", {"dtype": "uint16"}, "Choose one kind"),
        ("empty.bin", {"dtype": "uint16"}, "holds no tokens"),
        ("cut.bin", {}, "its header describes 5 tokens"),
        ("short", {}, "short.idx describes 3 tokens"),
        ("sound", {"dtype": "int32"}, "Leave dtype out"),
        ("lone.idx", {}, "lone.bin is missing"),
        ("half", {}, "half.idx is damaged"),
        ("floats.npy", {}, "holds float64"),
        ("objects.npy", {}, "holds object"),
        ("columns.npy", {}, "stored by columns"),
        ("wide*.npy", {}, "join them with concat"),
        ("", {}, "is a folder"),
        ("nothing*", {}, "No file matches"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(tmp_path, name, options, message):
    for each in ("bare.bin", "bare.bin.gz"):
        np.arange(5, dtype="u2").tofile(tmp_path / each)
    (tmp_path / "empty.bin").touch()
    write_llm_c(tmp_path / "cut.bin", np.arange(5, dtype="u2"))
    for each in ("short", "sound", "lone", "half"):
        write_megatron(tmp_path / each, [[1, 2], [3]])
    for each, size in (("cut.bin", 1030), ("short.bin", 4), ("half.idx", 52)):
        os.truncate(tmp_path / each, size)
    (tmp_path / "lone.bin").unlink()
    arrays = {"floats": np.ones(2), "objects": [None], "columns": np.ones((2, 3), int).T}
    for each, array in (arrays | {"wide1": np.ones(2, "u2"), "wide2": np.ones(2, "u4")}).items():
        np.save(tmp_path / each, array)
    with pytest.raises(jf.InputError, match=message):
        jf.load_tokens(tmp_path / name, **options)


@pytest.mark.parametrize("listed_up_to", [0, 100])
def test_damage_to_any_entry_of_an_index_is_noticed(tmp_path, monkeypatch, listed_up_to):
    monkeypatch.setattr(token_reader, "_MOST_LISTED", listed_up_to)
    monkeypatch.setattr(token_reader, "_SIGNPOSTS", 1)
    write_megatron(tmp_path / "a", tokens_of([3, 5, 2, 4]))
    sound = (tmp_path / "a.idx").read_bytes()
    for at in range(34, len(sound), 4):
        (tmp_path / "a.idx").write_bytes(sound[:at] + bytes([sound[at] ^ 8]) + sound[at + 1 :])
        with pytest.raises(jf.InputError, match="Copy or write it again"):
            list(jf.load_tokens(tmp_path / "a").pack(4))


def test_a_copy_of_a_flat_file_keeps_its_documents_apart(tmp_path):
    np.array([11, 12, 99, 13, 99, 15], "uint16").tofile(tmp_path / "flat.bin")
    flat = jf.load_tokens(tmp_path / "flat.bin", dtype="uint16", eos_id=99)
    with pytest.raises(jf.InputError, match="bos_id needs.*convert"):
        flat.pack(9, bos_id=7)
    copy = jf.convert(flat, tmp_path / "copy")
    assert_same(copy.pack(8, targets=True)[0], flat.pack(8, targets=True)[0])
    assert copy.pack(9, bos_id=7)[0]["tokens"].tolist() == [7, 11, 12, 99, 7, 13, 99, 7, 15]
    with pytest.raises(jf.InputError, match="would lose the ends"):
        jf.convert(flat.pad("tokens", 9), tmp_path / "padded")


def test_a_glob_joins_held_out_files_only_if_it_names_them(tmp_path):
    folder = tmp_path / "test"
    folder.mkdir()
    for name in ("web_train_0", "web_train_1", "web_val_0", "contest"):
        np.ones(9, "uint16").tofile(folder / f"{name}.bin")
    with pytest.raises(jf.InputError, match="web_val_0.bin.*different splits"):
        jf.load_tokens(f"{folder}/*.bin", dtype="uint16")
    for pattern, count in (("*{train,val}*", 3), ("*val*", 1), ("*{train,contest}*", 3)):
        assert len(jf.load_tokens(f"{folder}/{pattern}.bin", dtype="uint16")) == count


@pytest.mark.parametrize(("written", "given"), [("u4", "u2"), ("u2", "u4"), ("u2", "i2")])
def test_an_unlikely_dtype_is_refused(tmp_path, written, given):
    np.random.default_rng(0).integers(50_000, size=9000).astype(written).tofile(tmp_path / "a.bin")
    with pytest.raises(jf.InputError, match="does not seem to hold.*dtype"):
        jf.load_tokens(tmp_path / "a.bin", dtype=given)
    assert jf.load_tokens(tmp_path / "a.bin", dtype=written).lengths("tokens") == [9000]


def test_a_separator_that_never_occurs_is_refused(tmp_path):
    tokens = np.full(500_000, 9, "u2")
    tokens[123_457] = 1
    np.save(tmp_path / "a.npy", tokens)
    assert len(jf.load_tokens(tmp_path / "a.npy", eos_id=1)) == 1
    for option in ("eos_id", "bos_id"):
        with pytest.raises(jf.InputError, match=f"{option}=2 is not among"):
            jf.load_tokens(tmp_path / "a.npy", **{option: 2})


@pytest.mark.parametrize("length", [1, 3, 4, 7, 64])
def test_a_bos_starts_a_segment_as_a_stored_document_does(tmp_path, store, length):
    documents = [[7, *range(10, 10 + size)] for size in (3, 0, 0, 6, 2, 11, 1)]
    np.save(tmp_path / "a.npy", np.concatenate(documents).astype("u2"))
    flat = jf.load_tokens(tmp_path / "a.npy", bos_id=7)
    assert [row["tokens"].tolist() for row in store(flat)] == documents
    flat.pack(length, targets=True).save_view(tmp_path / "view")
    expected = list(store(flat).pack(length, targets=True))
    for found in (flat.pack(length, targets=True), jf.load(tmp_path / "view")):
        assert_same(list(found), expected)
    assert_same(list(flat.pack(length)), list(store(flat).pack(length)))


def test_indexes_of_fairseq_and_of_several_modes_are_refused(tmp_path):
    write_megatron(tmp_path / "a", [[1, 2], [3]])
    index = (tmp_path / "a.idx").read_bytes()
    for content, words in [(index + b"\0\1", "multimodal"), (index[:26] + index[34:58], "fairseq")]:
        (tmp_path / "a.idx").write_bytes(content)
        with pytest.raises(jf.InputError, match=words):
            jf.load_tokens(tmp_path / "a")
