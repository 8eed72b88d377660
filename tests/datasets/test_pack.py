import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from tests.helpers import assert_same, documents, feed, joined


def pieces_of(rows):
    """The tokens of each piece, checking segment ids, positions and padding on the way."""
    for tokens, segments, positions in zip(
        rows["tokens"], rows["segment_ids"], rows["positions"], strict=True
    ):
        used = np.count_nonzero(segments)
        assert not segments[used:].any() and not tokens[used:].any() and not positions[used:].any()
        assert set(np.diff(segments[:used], prepend=0)) <= {0, 1}
        for segment in range(1, segments.max() + 1):
            assert positions[segments == segment].tolist() == list(
                range((segments == segment).sum())
            )
            yield tokens[segments == segment].tolist()


@settings(max_examples=100)
@given(
    lengths=st.lists(st.integers(0, 30) | st.just(2500), min_size=1, max_size=20).filter(any),
    width=st.sampled_from([1, 2, 7, 8, 30, 1100]),
    mode=st.sampled_from(["concat", "whole", "single"]),
    form=st.sampled_from(["stored", "zstd", "in memory", "two parts"]),
    masked=st.booleans(),
)
def test_every_token_and_every_target_comes_once_per_epoch(
    store, lengths, width, mode, form, masked
):
    lengths = lengths if width > 8 else np.minimum(lengths, 50)
    rows = [r | {"mask": r["tokens"] % 3 > 0, "half": r["tokens"] / 2} for r in documents(lengths)]
    if form == "in memory":
        data = jf.from_source(rows, "rows")
    else:
        data = store(rows, shard_records=7, compression="zstd" if form == "zstd" else None)
        data = jf.concat([data[:3], data[3:]]) if form == "two parts" else data
    mask = "mask" if masked else None
    packed = data.pack(width, mode=mode, targets=True, mask=mask, extra=["half"], overlong="split")
    whole = [row["tokens"].tolist() for row in rows]
    pairs = [(a, a + 1) for doc in whole for a in doc[:-1] if not masked or (a + 1) % 3]
    owner = {token: number for number, doc in enumerate(whole) for token in doc}
    epochs = feed(packed, max(3, len(packed) // 4), shuffle=True)
    for _ in range(2):
        found = joined(list(epochs))
        assert sorted(found["tokens"][found["loss_mask"]]) == [a for a, _ in pairs]
        assert (found["targets"] == found["tokens"] + 1)[found["loss_mask"]].all()
        assert np.array_equal(found["half"], found["tokens"] / 2)
        pieces = list(pieces_of({name: values[found["_mask"]] for name, values in found.items()}))
        assert sorted(token for piece in pieces for token in piece) == sorted(owner)
        assert all(owner[piece[0]] == owner[piece[-1]] for piece in pieces)
        assert mode == "concat" or all(doc in pieces for doc in whole if 0 < len(doc) <= width)


def test_concat_keeps_all_77_tokens_in_10_rows(store):
    rows = store(documents([3, 8, 9, 17, 40])).pack(8)
    assert len(rows) == 10
    assert np.concatenate([row["tokens"] for row in rows]).tolist() == [*range(1, 78), 0, 0, 0]
    assert_same(rows[1]["segment_ids"], np.array([1, 1, 1, 2, 2, 2, 2, 2], np.int32))
    assert_same(rows[1]["positions"], np.array([0, 1, 2, 0, 1, 2, 3, 4], np.int32))


@pytest.mark.parametrize(("overlong", "kept"), [("split", 1010), ("truncate", 138), ("drop", 10)])
def test_an_overlong_document_is_kept_or_its_loss_is_told(store, caplog, overlong, kept):
    rows = store(documents([1000, 10])).pack(128, mode="whole", overlong=overlong)
    assert sum(np.count_nonzero(row["segment_ids"]) for row in rows) == rows.tokens == kept
    assert rows.tokens_lost == 1010 - kept and rows.fill == kept / (128 * len(rows))
    assert (f"loses {1010 - kept} of 1010 tokens" in caplog.text) == (overlong != "split")


def test_masks_do_not_come_from_the_pad_id(store):
    row = store([{"tokens": [7, 7, 7]}]).pack(5, targets=True, pad_id=7)[0]
    assert row["tokens"].tolist() == [7] * 5
    assert row["segment_ids"].tolist() == [1, 1, 1, 0, 0]
    assert row["loss_mask"].tolist() == [True, True, False, False, False]


def test_whole_regroups_in_each_shuffled_epoch(store):
    epochs = feed(store(documents([3, 5] * 50)).pack(8, mode="whole"), 10, shuffle=True)
    rows = collections.Counter(tuple(r) for _ in range(2) for b in epochs for r in b["tokens"])
    assert rows.total() == 100 and len(rows) > 90


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda data: data.pad("tokens", 9).pack(8), "padding"),
        (lambda data: jf.mix({"a": data}).pack(8), "Pack each source, then mix"),
        (lambda data: data.pack(16, mode="whole")[:1], "split the documents"),
        (lambda data: data.pack(8, extra=["positions"]), "two fields named 'positions'"),
        (lambda data: data.pack(8, mask="short"), "needs targets=True"),
        (lambda data: data.pack(8, mode="whole"), "document 1, with 9, which is record 1"),
        (lambda data: data.pack(8, "text"), "tokenizer="),
        (lambda data: data.pack(8, extra=["short"])[0], "differ in length"),
    ],
)
def test_what_cannot_be_packed_is_refused_with_a_remedy(store, mistake, remedy):
    rows = [row | {"text": "a", "short": row["tokens"][:4]} for row in documents([3, 9])]
    with pytest.raises(jf.InputError, match=remedy):
        mistake(store(rows))


@pytest.mark.parametrize("mode", ["whole", "single"])
@pytest.mark.parametrize("bos_id", [None, 0])
def test_truncation_drops_what_has_nothing_left_to_learn(store, caplog, mode, bos_id):
    data = store({"tokens": np.full(20, n), "learn": np.arange(20) >= n} for n in (7, 8, 9, 19))
    options = {"mode": mode, "targets": True, "mask": "learn", "overlong": "truncate"}
    packed, kept = data.pack(8, bos_id=bos_id, **options), [7, 8] if bos_id is None else [7]
    assert sorted(row["tokens"][1] for row in packed if row["loss_mask"].any()) == kept
    assert len(packed) == len(kept) and packed.tokens_lost == 80 + 4 * (bos_id == 0) - 8 * len(kept)
    assert f"It drops {4 - len(kept)} of them" in caplog.text
    assert data.exclude([0]).pack(8, bos_id=bos_id, **options).fingerprint == packed.fingerprint
