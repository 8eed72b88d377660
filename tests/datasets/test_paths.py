"""Nested fields, named by path, from every kind of source."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image

import jaxfeed as jf
from tests.conversion.chat_templates import template
from tests.conversion.test_chat import write_tokenizer
from tests.helpers import assert_same, feed


def episode(number):
    tokens = np.arange(number + 1, dtype=np.int32) + 10 * number
    steps = {"tokens": tokens, "said": tokens % 2 == 0, "deep": {"x": tokens[:, None] / 2}}
    return {"id": np.int64(number), "steps": steps, "about": {"name": f"e{number}", "n": number}}


EPISODES = [episode(number) for number in range(5)]


@pytest.fixture(scope="module", params=["stored", "objects", "concat"])
def data(request, store):
    if request.param == "objects":
        return jf.from_source(EPISODES, "episodes")
    if request.param == "concat":
        return jf.concat([store(EPISODES[:2]), store(EPISODES[2:])])
    return store(EPISODES)


def test_keep_and_column(data):
    kept = data.keep("steps/deep/x", "about/name", "id")
    expected = {"steps": {"deep": episode(3)["steps"]["deep"]}, "about": {"name": "e3"}, "id": 3}
    assert_same(kept[3], expected)
    assert_same(kept.keep("about")[3], {"about": {"name": "e3"}})
    assert data.column("about/n").tolist() == list(range(5))
    assert data.column("about/name").tolist() == [f"e{number}" for number in range(5)]
    with pytest.raises(jf.InputError, match="no field 'steps/token'. Did you mean 'steps/tokens'"):
        data.keep("steps/token")[0]
    with pytest.raises(jf.InputError, match="no field 'about/n'"):
        kept.keep("about/n")[0]


def test_the_length_of_a_dict_is_the_one_that_its_fields_share(data):
    for name in ("steps", "steps/deep", "steps/deep/x"):
        assert data.lengths(name).tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(jf.InputError, match="'about/n' has no length"):
        data.lengths("about")


def test_fields_of_a_dict_that_differ_have_no_length(store):
    rows = [{"d": {"a": [1] * n, "b": [1, 2], "c": None if n == 2 else [1]}} for n in (2, 3)]
    for data in (store(rows), jf.from_source(rows, "rows")):
        assert data[:1].lengths("d").tolist() == [2]
        with pytest.raises(jf.InputError, match="In record 1, .*'d/b' has 2 and 'd/a' has 3"):
            data.keep("d/a", "d/b").lengths("d")
        assert data.keep("d/a").lengths("d").tolist() == [2, 3]


def test_pad(data):
    batch = feed(data.pad("steps/tokens", 5, -1), 2).batch_at(0)["steps"]
    assert batch["tokens"].tolist() == [[0, -1, -1, -1, -1], [10, 11, -1, -1, -1]]
    assert batch["tokens_length"].tolist() == [1, 2] and len(batch["said"]) == 2


def test_pack(data):
    packed = data.pack(6, "steps/tokens", targets=True, mask="steps/said", extra=["steps/deep/x"])
    row = packed[0]
    assert row["steps"]["tokens"].tolist() == [0, 10, 11, 20, 21, 22]
    assert row["steps"]["deep"]["x"][:, 0].tolist() == [0, 5, 5.5, 10, 10.5, 11]
    assert row["loss_mask"].tolist() == [False, False, False, False, True, False]
    assert packed.schema is None or set(packed.schema["steps"]) == {"tokens", "deep"}


def test_a_dict_that_may_be_none(store):
    data = store([{"d": {"a": [1], "b": 1}}, {"d": None}, {"d": {"a": [2, 3], "b": 2}}])
    assert [row["d"] and list(row["d"]) for row in data.keep("d/a")] == [["a"], None, ["a"]]
    assert data.column("d/b").tolist() == [1, None, 2]
    assert data.lengths("d/a").tolist() == [1, 0, 2]
    assert data[::2].pad("d/a", 2)[0]["d"]["a"].tolist() == [1, 0]


def test_a_field_with_a_slash_in_its_name_wins(store):
    rows = [{"a/b": [1] * n, "a": {"b": [2] * (n + 1), "c": [3] * (n + 1)}} for n in (1, 2)]
    for data in (store(rows), jf.from_source(rows, "rows")):
        assert list(data.keep("a/b")[0]) == ["a/b"]
        assert data.lengths("a/b").tolist() == [1, 2]
        assert data.lengths("a").tolist() == data.keep("a").lengths("a/b").tolist() == [2, 3]
        assert data.pack(3, "a/b")[0]["a/b"].tolist() == [1, 1, 1]
        assert data.keep("a").pack(3, "a/b")[0]["a"]["b"].tolist() == [2, 2, 2]


def test_nested_media_stay_media_and_keep_their_rate(store):
    sound = {"array": np.zeros(9, "float32"), "sampling_rate": 8000}
    rows = [{"d": {"sound": sound, "picture": Image.new("L", (2, 2)), "n": 1}}]
    data = store(rows, schema={"d": {"sound": jf.fields.Audio()}})
    assert list(data.keep("d/sound")[0]["d"]) == ["sound", "sound_rate"]
    assert data.column("d/sound_rate").tolist() == [8000]
    assert store(data.keep("d/picture")).schema == {"d": {"picture": jf.fields.Image()}}


def test_other_nested_fields_are_another_conversion(store, tmp_path):
    data = store(EPISODES)
    jf.convert(data.keep("steps/tokens"), tmp_path)
    assert jf.convert(data.keep("steps/tokens"), tmp_path).version == 1
    for other in ("steps/said", "steps"):
        with pytest.raises(jf.InputError):
            jf.convert(data.keep(other), tmp_path)


def test_a_nested_text_or_conversation_is_tokenized(store, tmp_path):
    write_tokenizer(tmp_path / "tiny", template("chatml with tools"))
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    for option, value in (("text_field", "some text"), ("chat", chat)):
        (flat,) = store([{"x": value}], tokenizer=tmp_path / "tiny", **{option: "x"})
        rows = [{"d": {"n": 1, "e": {"x": value}}}]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
        for source in (rows, tmp_path / "rows.parquet"):
            (nested,) = store(source, tokenizer=tmp_path / "tiny", **{option: "d/e/x"})
            assert_same(nested, flat | {"d": {"n": 1}})


def test_configs_and_given_lengths(store, tmp_path):
    (tmp_path / "feed.yaml").write_text(
        f"data:\n  path: {store(EPISODES)}/..\n  steps:\n"
        "    - filter: {field: about/n, min: 1}\n"
        "    - filter: {field: steps, max_length: 3}\n"
        "    - keep: steps/tokens\n"
        "    - pad: {field: steps/tokens, length: 3}\n"
        "batch_size: 2\n"
    )
    batch = jf.Feed.from_config(tmp_path / "feed.yaml", host=(0, 1)).batch_at(0)
    assert batch["steps"]["tokens"].tolist() == [[10, 11, 0], [20, 21, 22]]
    given = jf.from_source(EPISODES, "episodes", lengths={"steps/tokens": [1, 2, 3, 4, 6]})
    assert given.lengths("steps/tokens")[-1] == 6
    with pytest.raises(jf.InputError, match="has length 5"):
        given[-1]


def test_a_folder_of_shards_with_a_gap_or_of_two_writes_is_refused(tmp_path):
    def write(*names):
        for name in names:
            writer = ArrayRecordWriter(str(tmp_path / f"a.array_record-{name}"), "group_size:1")
            writer.write(name.encode())
            writer.close()

    write("0-of-3", "2-of-3")
    with pytest.raises(jf.InputError, match="1 of 3 shards.*a.array_record-1-of-3"):
        jf.load(tmp_path)
    assert len(jf.load(f"{tmp_path}/*.array_record*")) == 2
    write("1-of-3")
    assert len(jf.load(tmp_path)) == 3
    write("0-of-1")
    with pytest.raises(jf.InputError, match="two different writes"):
        jf.load(tmp_path)
