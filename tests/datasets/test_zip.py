import tracemalloc

import numpy as np
import pytest

import jaxfeed as jf
from tests.helpers import assert_same, documents, feed, joined, numbered, real, take


@pytest.fixture(scope="module")
def squares(store):
    return store([{"square": n * n, "text": str(n)} for n in range(100)], shard_records=7)


def test_rows_stay_paired_under_a_shuffle_and_an_interleave(hundred, squares):
    def turns(data):
        return jf.interleave({"a": data[:30], "b": data[30:]})

    for data in (hundred.zip(squares), turns(hundred).zip(turns(squares)[:])):
        assert set(data.schema) == {"id", "square", "text"}
        rows = joined(list(feed(data, 10, shuffle=True)))
        assert (rows["square"] == rows["id"] ** 2).all()
        assert sorted(rows["id"]) == list(range(100)) != rows["id"].tolist()
    assert turns(hundred).zip(squares).column("id").tolist() == turns(hundred).column("id").tolist()
    assert {row.source for row in feed(turns(hundred).zip(squares), 10).explain(0)} == {"a", "b"}


def test_mistakes_are_refused(hundred, squares, store):
    whole = store(documents([3] * 100)).pack(3, mode="whole")
    for other, message in [
        (squares[1:], "100, 99 rows"),
        (hundred[::-1], "have the fields 'id'"),
        (jf.mix({"a": squares}), "endless"),
        ([squares], "takes one or more datasets"),
        (whole, "Zip the documents"),
    ]:
        with pytest.raises(jf.InputError, match=message):
            hundred.zip(other)
    with pytest.raises(jf.InputError, match="have the fields 'id'"):
        hundred.zip(jf.from_source(numbered(100), "same")).keep("id")[0]


def test_explain_find_and_exclude(hundred, squares):
    data = hundred.zip(squares[::-1].exclude([97]))
    for kept in (data, data.keep("id")):
        assert kept.fingerprint == hundred.zip(squares[::-1]).fingerprint
        batches = feed(kept, 10)
        assert real(batches) == [0, 1, *range(3, 100)]
        origin = batches.explain(1)[2]
        assert (origin.records, list(map(str, origin.datasets))) == (
            [12, 87],
            [str(hundred), str(squares)],
        )
        assert batches.find(87, steps=10, dataset=squares) == [(1, 2)]
        assert batches.find(2, steps=10, dataset=hundred) == []
    with pytest.raises(jf.InputError, match="before you combine"):
        data.exclude([1])


def test_each_side_has_its_own_draws_whatever_is_kept(hundred):
    def noisy(name):
        schema = {name: jf.fields.Array("float64")}
        return hundred.random_map(lambda row, rng: {name: rng.random()}, schema=schema)

    data = noisy("a").zip(noisy("b"))
    rows = joined(take(feed(data, 50), 4))
    assert len({*rows["a"], *rows["b"]}) == 400
    assert_same(joined(take(feed(data.keep("b"), 50), 4))["b"], rows["b"])


def test_a_pack_takes_its_mask_from_the_other_side(store):
    rows = [row | {"m": row["tokens"] % 3 == 0} for row in documents(np.arange(40) % 7 + 1)]
    both, masks = store(rows), [{"m": row["m"]} for row in rows]
    for mode in ("concat", "whole"):
        options = {"mode": mode, "targets": True, "mask": "m"}
        expected = take(feed(both.pack(8, **options), 4, shuffle=True), 9)
        for other in (store(masks), jf.from_source(masks, "masks")):
            packed = both.keep("tokens").zip(other).pack(8, **options)
            assert_same(take(feed(packed, 4, shuffle=True), 9), expected)
    longer = store([{"m": np.append(row["m"], True)} for row in rows])
    with pytest.raises(jf.InputError, match="'tokens', 'm' differ in length"):
        both.keep("tokens").zip(longer).pack(8, targets=True, mask="m")[0]


def test_a_concat_pack_of_it_holds_nothing_for_each_document(tmp_path, store):
    np.save(tmp_path / "tokens.npy", np.ones((200_000, 2), "uint8"))
    np.savez(tmp_path / "masks.npz", m=np.ones((200_000, 2), bool))
    data = store(tmp_path / "masks.npz").zip(jf.load_tokens(tmp_path / "tokens.npy"))
    tracemalloc.start()
    packed = data.pack(16, targets=True, mask="m")
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < 200_000 and packed[-1]["loss_mask"].sum() == 8


def test_a_config(hundred, squares, tmp_path):
    (tmp_path / "feed.yaml").write_text(
        f"data:\n  zip: [{hundred}/.., {{path: {squares}/.., steps: [keep: square]}}]\n"
        "batch_size: 3\n"
    )
    batch = jf.Feed.from_config(tmp_path / "feed.yaml", host=(0, 1)).batch_at(1)
    assert (batch["id"].tolist(), batch["square"].tolist()) == ([3, 4, 5], [9, 16, 25])


@pytest.mark.parametrize("side", [lambda d: d, lambda d: d.map(dict)], ids=["stored", "mapped"])
def test_dicts_of_one_name_are_merged(store, side):
    times = [np.arange(n) + 10 * n for n in (3, 1, 5)]
    one = [{"id": len(t), "steps": {"action": t, "seen": {"a": t + 1}}} for t in times]
    other = [{"steps": {"ret": -t, "seen": {"b": t + 2}}} for t in times]
    both = [
        {"id": len(t), "steps": {"action": t, "seen": {"a": t + 1, "b": t + 2}, "ret": -t}}
        for t in times
    ]
    zipped, whole = store(one).zip(side(store(other))), side(store(both))
    assert zipped.lengths("steps").tolist() == zipped.lengths("steps/ret").tolist() == [3, 1, 5]
    for view in (
        lambda d: d,
        lambda d: d.keep("steps/seen"),
        lambda d: d.keep("steps/ret", "id"),
        lambda d: d.windows({"steps": [-1, 0]}),
        lambda d: d.windows({"steps/action": [0, 1]}).keep("steps/action", "steps/ret"),
    ):
        assert_same(list(feed(view(zipped), 3)), list(feed(view(whole), 3)))
    spans = {"field": "steps/action", "extra": ["steps/ret"]}
    packed = store(one).zip(store(other)).pack(3, **spans)
    assert_same(list(packed), list(store(both).pack(3, **spans)))
    short = store(one).zip(side(store([{"steps": {"ret": t[:2]}} for t in times])))
    with pytest.raises(jf.InputError, match="must have one length"):
        short.lengths("steps")
    for clashing, name in [({"seen": {"a": 1}}, "steps/seen/a"), ({"seen": 1}, "steps/seen")]:
        with pytest.raises(jf.InputError, match=f"have the fields '{name}'"):
            store(one).zip(side(store([{"steps": clashing}] * 3)))[0]
    with pytest.raises(jf.InputError, match="never None"):
        list(store(one).zip(side(store([*other[:2], {"steps": None}]))))
