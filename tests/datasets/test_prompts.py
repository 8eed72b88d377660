"""What prompts and their answers need: padding on the left, known lengths, fields on the host."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxfeed as jf
from tests.helpers import assert_same, documents, feed


@pytest.fixture(scope="module")
def prompts(store):
    tokens = [[1, 2, 3, 4, 5], [], [60_000]]
    return store(
        {"tokens": np.array(each, "u2"), "answer": f"a{n}", "meta": {"id": 2**40 + n, "n": n}}
        for n, each in enumerate(tokens)
    )


@pytest.mark.parametrize("has_schema", [True, False])
def test_padding_on_the_left_keeps_the_end_of_a_prompt(prompts, has_schema):
    data = prompts if has_schema else prompts.map(dict)
    padded = data.pad("tokens", 3, -100, truncate=True, side="left", dtype="int32")
    batch = feed(padded, 3).batch_at(0)
    assert_same(batch["tokens"], np.array([[3, 4, 5], [-100] * 3, [-100, -100, 60_000]], "i4"))
    assert batch["tokens_length"].tolist() == [3, 0, 1]
    assert padded[1]["tokens"].dtype == "i4" and padded.fingerprint == prompts.fingerprint


def test_no_value_wraps_in_the_dtype_of_a_pad(prompts):
    with pytest.raises(jf.InputError, match='dtype="int32"'):
        prompts.pad("tokens", 5, -100)
    with pytest.raises(jf.InputError, match="cannot hold the padding"):
        prompts.map(dict).pad("tokens", 5, -100, dtype="uint32")
    narrow = prompts.pad("tokens", 5, dtype="int16")
    assert narrow[0]["tokens"].tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(jf.RecordError, match="record 2.*60000"):
        narrow[2]
    for options in ({"side": "both"}, {"dtype": "text"}, {"dtype": str}):
        with pytest.raises(jf.InputError, match="must be"):
            prompts.pad("tokens", 5, **options)


class Watched(list):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)


@pytest.mark.parametrize("mode", ["concat", "whole"])
def test_given_lengths_spare_the_scan(mode):
    lengths = [3, 0, 5, 2, 4]
    rows = Watched(documents(lengths))
    packed = jf.from_source(rows, "a", lengths={"tokens": lengths})[1:].pack(5, mode=mode)
    assert len(packed) == 3 and rows.reads == 0
    scanned = jf.from_source(rows, "a")[1:].pack(5, mode=mode)
    assert packed.fingerprint == scanned.fingerprint
    assert_same(list(packed), list(scanned))


def test_wrong_lengths_are_refused():
    rows = documents([3, 5])
    for lengths in ([3, 5], {"tokens": [3]}, {"tokens": [3, -5]}, {"tokens": [3.0, 5.5]}):
        with pytest.raises(jf.InputError, match="lengths"):
            jf.from_source(rows, "a", lengths=lengths)
    with pytest.raises(jf.InputError, match="record 1 .* length 5, but lengths says 4"):
        list(jf.from_source(rows, "a", lengths={"tokens": [3, 4]}).pack(4))
    with pytest.raises(jf.InputError, match="Did you mean 'tokens'"):
        jf.from_source(rows, "a", lengths={"token": [3, 5]})[0]


@pytest.mark.parametrize("has_schema", [True, False])
def test_fields_stay_on_the_host(prompts, tmp_path, has_schema):
    prompts = prompts if has_schema else prompts.map(dict)
    rows = NamedSharding(Mesh(jax.devices()[:1], ("data",)), P("data"))
    (tmp_path / "feed.yaml").write_text("batch_size: 2\non_host: [answer, tokens, meta/id]")
    placed = jf.Feed.from_config(tmp_path / "feed.yaml", data=prompts, sharding=rows)
    for batch, plain in zip(placed, feed(prompts, 2, on_host=["answer"]), strict=True):
        assert isinstance(batch["meta"]["n"], jax.Array) and isinstance(batch["_mask"], jax.Array)
        assert type(batch["meta"]["id"]) is np.ndarray
        assert_same(batch["meta"]["id"], plain["meta"]["id"])
        assert_same([batch["answer"], batch["tokens"]], [plain["answer"], plain["tokens"]])
    with pytest.raises(jf.InputError, match="'answer' cannot go onto devices.*on_host"):
        list(jf.Feed(prompts, 2, sharding=rows, on_host=["tokens"]))
    with pytest.raises(jf.InputError, match="Did you mean 'answer'"):
        list(jf.Feed(prompts, 2, sharding=rows, on_host=["answer", "tokens", "meta", "anwser"]))
    with pytest.raises(jf.InputError, match="Choose one"):
        jf.Feed(prompts, 2, sharding={"tokens": rows}, on_host=["tokens"])
