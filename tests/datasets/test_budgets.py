"""Packs with several budgets, against a plain model of a row."""

import collections
import json
import pathlib

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.media import resizing
from jaxfeed.order.budgets import rows_for
from tests import helpers
from tests.helpers import assert_same
from tests.media.pictures import file_of

IMAGE, PATCHES, COUNT = 1, 4, 60


def tokens(number, length):
    return np.arange(length, dtype="int32") + 1000 * (number + 1)


def plain_row(documents, budgets, field="tokens", carry=(), segments=None):
    """What a row of these documents holds, made with loops."""

    def padded(parts, width):
        joined = np.concatenate(parts)
        assert len(joined) <= width
        return np.concatenate(
            [joined, np.zeros((width - len(joined), *joined.shape[1:]), joined.dtype)]
        )

    row = {name: padded([[each[name]] for each in documents], segments) for name in carry}
    for name, width in budgets.items():
        parts, prefix = [each[name] for each in documents], "" if name == field else f"{name}_"
        row[name] = padded(parts, width)
        ids = [np.full(len(part), number, "int32") for number, part in enumerate(parts, 1)]
        row[f"{prefix}segment_ids"] = padded(ids, width)
        row[f"{prefix}positions"] = padded([np.arange(len(p), dtype="int32") for p in parts], width)
    return row


def across_hosts(data, steps):
    """The batches of one host, which 2 hosts and then 3 after a restore must give too."""
    options = {"shuffle": True, "repeat": True}
    batches, _ = helpers.on_hosts(data, 6, 1, steps, **options)
    before, state = helpers.on_hosts(data, 6, 2, 2, **options)
    assert_same(before + helpers.on_hosts(data, 6, 3, steps - 2, state, **options)[0], batches)
    feed = jf.Feed(data, 6, **options)
    specs = {name: spec.shape for name, spec in feed.batch_specs()[0].items()}
    assert specs == {name: values.shape for name, values in batches[0].items()}
    origins = [origin for step in range(steps) for origin in feed.explain(step)]
    rows = helpers.joined(batches)
    return [(origin, {n: rows[n][at] for n in rows}) for at, origin in enumerate(origins)], feed


def check(packed, documents, budgets, **model):
    rows, feed = across_hosts(packed, len(packed) // 3 + 3)
    for origin, row in rows:
        assert_same(row, plain_row([documents[n] for n in origin.records], budgets, **model))
    for epoch in (rows[: len(packed)], rows[len(packed) : 2 * len(packed)]):
        assert sorted(n for origin, _ in epoch for n in origin.records) == [*range(len(documents))]
    places = [divmod(at, 6) for at, (origin, _) in enumerate(rows) if 7 in origin.records]
    assert feed.find(7, steps=len(rows) // 6) == places
    fills = [sum(len(d[name]) for d in documents) / width for name, width in budgets.items()]
    assert packed.fill == pytest.approx(max(fills) / len(packed))


@pytest.fixture(scope="module")
def translations():
    lengths = np.random.default_rng(0).integers(1, [20, 9], (COUNT, 2))
    return [
        {"inputs": tokens(n, a), "targets": -tokens(n, b), "score": np.float32(n)}
        for n, (a, b) in enumerate(lengths)
    ]


def test_inputs_and_targets(store, translations):
    budgets = {"inputs": 48, "targets": 16}
    check(store(translations).pack(budgets, mode="whole"), translations, budgets)


def test_chosen_and_rejected_answers_with_a_score_for_each_pair(store, translations):
    pairs = [
        {"chosen": t["inputs"], "rejected": t["targets"], "score": t["score"]} for t in translations
    ]
    budgets = {"chosen": 48, "rejected": 48}
    packed = store(pairs).pack(budgets, "chosen", mode="whole", max_segments=4, carry=["score"])
    check(packed, pairs, budgets, field="chosen", carry=["score"], segments=4)


def test_graphs(store):
    rng = np.random.default_rng(0)
    graphs = [
        {
            "nodes": rng.random((n, 3), "float32"),
            "edges": rng.integers(n, size=(3 * n - 3, 2)),
            "y": n,
        }
        for n in rng.integers(1, 12, COUNT)
    ]
    budgets = {"nodes": 32, "edges": 80}
    packed = store(graphs).pack(budgets, mode="whole", max_segments=8, carry=["y"])
    check(packed, graphs, budgets, carry=["y"], segments=8)


def expand(row):
    return row | {"tokens": row["tokens"].repeat(np.where(row["tokens"] == IMAGE, PATCHES, 1))}


def colour(number, place):
    return number, place + 1, 200


@pytest.fixture(scope="module")
def chats(store):
    def chat(n):
        images = [np.full((5 + n % 7, 9 + at, 3), colour(n, at), "uint8") for at in range(n % 6)]
        return {
            "tokens": np.append(np.full(n % 6, IMAGE, "int32"), tokens(n, 2 + n % 11)),
            "images": images,
        }

    return store(map(chat, range(COUNT)), schema={"images": jf.fields.Images()})


def with_images(chats, side):
    more = (PATCHES - 1) * chats.lengths("images")
    resized = chats.map(jf.image.resize(side, "images"))
    return resized.map(expand, lengths={"tokens": lambda n: n + more})


def expanded(chats, side):
    def pixels(n):
        colours = np.array([colour(n, at) for at in range(n % 6)], "uint8").reshape(-1, 1, 1, 3)
        return np.tile(colours, (1, side, side, 1))

    return [expand(row) | {"images": pixels(n)} for n, row in enumerate(chats.keep("tokens"))]


@pytest.mark.parametrize("side", [4, 6])
def test_chats_with_images_at_any_resolution(chats, side):
    budgets = {"tokens": 64, "images": 8}
    check(with_images(chats, side).pack(budgets, mode="whole"), expanded(chats, side), budgets)


def test_chats_with_images_mix_with_those_without(chats, store):
    plain = [
        {"tokens": tokens(n, 3 + n % 9), "images": np.zeros((0, 4, 4, 3), "uint8")}
        for n in range(40)
    ]
    budgets, documents = {"tokens": 64, "images": 8}, {"seen": expanded(chats, 4), "read": plain}
    texts = store([row | {"images": []} for row in plain], schema={"images": jf.fields.Images()})
    sources = {"seen": with_images(chats, 4), "read": with_images(texts, 4)}
    rows, _ = across_hosts(
        jf.mix({n: s.pack(budgets, mode="whole") for n, s in sources.items()}), 6
    )
    assert collections.Counter(origin.source for origin, _ in rows) == {"seen": 18, "read": 18}
    for origin, row in rows:
        assert_same(row, plain_row([documents[origin.source][n] for n in origin.records], budgets))

    together = jf.concat(list(sources.values())).pack(budgets, mode="whole")
    assert sum(row["segment_ids"].max() for row in together) == COUNT + 40


def test_a_row_decodes_only_its_own_images(chats, monkeypatch):
    packed = with_images(chats, 4).pack({"tokens": 64, "images": 8}, mode="whole")
    opened, real = [], resizing.Picture
    monkeypatch.setattr(resizing, "Picture", lambda *given: opened.append(1) or real(*given))
    assert np.count_nonzero(packed[3]["images_segment_ids"]) == len(opened) > 0


@pytest.mark.parametrize("mode", ["concat", "whole"])
def test_fill_in_the_middle_cuts_anew_in_each_epoch(store, mode):
    def reorder(row, rng):
        prefix, middle, suffix = np.split(
            row["tokens"], np.sort(rng.integers(len(row["tokens"]), size=2))
        )
        return {"tokens": np.concatenate([[1], prefix, [2], suffix, [3], middle])}

    originals = [tokens(n, 10 + n % 15) for n in range(COUNT)]
    data = store([{"tokens": each} for each in originals])
    packed = data.random_map(reorder, lengths={"tokens": lambda n: n + 3}).pack(32, mode=mode)
    across_hosts(packed, 5)
    epochs = []
    for batch in helpers.take(jf.Feed(packed, len(packed)), 2):
        stream = batch["tokens"][batch["segment_ids"] > 0]
        documents = sorted(
            (each.tolist() for each in np.split(stream, np.flatnonzero(stream == 1))[1:]), key=max
        )
        for found, original in zip(documents, originals, strict=True):
            second, third = found.index(2), found.index(3)
            assert (
                found[1:second] + found[third + 1 :] + found[second + 1 : third]
                == original.tolist()
            )
        epochs.append(documents)
    assert sum(one != other for one, other in zip(*epochs, strict=True)) > COUNT * 0.8


def test_targets_and_a_mask_follow_the_named_field(store, translations):
    rows = [t | {"tokens": t["inputs"], "odd": t["inputs"] % 2 == 1} for t in translations]
    data = store([{"other": row.pop("targets"), **row} for row in rows])
    packed = data.pack(
        {"tokens": 48, "other": 16}, mode="whole", targets=True, mask="odd", pad_id=7
    )
    for row in packed:
        is_followed = np.append(np.diff(row["positions"]) == 1, False)
        assert_same(row["targets"], np.where(is_followed, row["tokens"] + 1, 7))
        assert_same(row["loss_mask"], is_followed & (row["targets"] % 2 == 1))
        assert not row["other"][row["other_segment_ids"] == 0].any()


def test_one_budget_in_a_dict_gives_the_rows_of_a_number(store, translations):
    data = store(translations)
    packs = [data.pack(length, "inputs", mode="whole") for length in (48, {"inputs": 48})]
    assert_same(*(list(jf.Feed(each, 4, shuffle=True)) for each in packs))
    bounded = data.pack(48, "inputs", mode="whole", max_segments=3)
    assert len(bounded) == 20 and {row["segment_ids"].max() for row in bounded} == {3}


def test_exclusions_saved_views_configs_and_previews(store, translations, chats, tmp_path):
    data, budgets = store(translations), {"inputs": 48, "targets": 16}
    options = {"mode": "whole", "max_segments": 6, "carry": ["score"]}
    packed = data.pack(budgets, **options)
    batch = jf.Feed(packed, len(packed), shuffle=True).batch_at(0)

    packed.save_view(tmp_path / "view")
    steps = [{"pack": {"length": budgets, **options}}]
    config = {
        "data": {"path": str(pathlib.Path(str(data)).parent), "steps": steps},
        "shuffle": True,
    }
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    assert_same(
        jf.Feed.from_config(tmp_path / "run.yaml", batch_size=len(packed)).batch_at(0), batch
    )
    assert_same(jf.Feed(jf.load(tmp_path / "view"), len(packed), shuffle=True).batch_at(0), batch)
    assert jf.load(tmp_path / "view").fingerprint == packed.fingerprint

    without = jf.Feed(data.exclude([7]).pack(budgets, **options), len(packed), shuffle=True)
    for name in budgets:
        for each in (f"{name}_segment_ids", f"{name}_positions", name):
            batch[each][abs(batch[name]) // 1000 == 8] = 0
    batch["score"][batch["score"] == 7] = 0
    assert_same(without.batch_at(0), batch)

    seen = with_images(chats, 4).pack({"tokens": 64, "images": 8}, mode="whole")
    assert "<img" in jf.preview(seen, 2)._repr_html_() and "targets" in str(jf.preview(packed, 1))
    with pytest.raises(jf.InputError, match="map"):
        seen.save_view(tmp_path / "other")


def test_errors_name_the_record_and_the_field(store, translations, chats):
    data = store(translations)[5:]
    first = next(n for n in range(5, COUNT) if len(translations[n]["targets"]) > 7)
    with pytest.raises(jf.InputError, match=f"field 'targets'.*record {first} "):
        data.pack({"inputs": 48, "targets": 7}, mode="whole")
    kept = data.pack({"inputs": 48, "targets": 7}, mode="whole", overlong="drop")
    assert sum(r["inputs_segment_ids"].max() for r in kept) == (data.lengths("targets") <= 7).sum()

    for declared in (None, {"tokens": lambda n: n + 3}):
        with pytest.raises(jf.RecordError, match="'tokens' has the length .*lengths=") as raised:
            chats[8:9].map(expand, lengths=declared).pack(64, mode="whole")[0]
        assert raised.value.records == (8,)
    with pytest.raises(jf.InputError, match="no field 'new'.*lengths="):
        chats.map(lambda row: {"new": [1]}).pack(8, "new")
    with pytest.raises(jf.RecordError, match="record 2.*'images'.*cannot stack"):
        chats[2:].pack({"tokens": 64, "images": 8}, mode="whole")[0]


def test_lists_of_images_come_from_paths_bytes_and_arrays(store, tmp_path):
    small, tall = np.full((2, 3, 3), 9, "uint8"), np.full((5, 2, 3), 7, "uint8")
    (tmp_path / "a.png").write_bytes(file_of(small))
    rows = [
        {"images": [str(tmp_path / "a.png"), file_of(tall, orientation=6), tall]},
        {"images": []},
    ]
    data = store(rows, schema={"images": jf.fields.Images()})
    assert_same(list(data), [{"images": [small, tall, tall]}, {"images": []}])
    assert data.lengths("images").tolist() == [3, 0]
    assert [each.tolist() for each in data.image_sizes("images")] == [[[2, 3], [5, 2], [5, 2]], []]
    assert store(data, transform=dict).fingerprint == data.fingerprint


@pytest.mark.parametrize("count", [0, 1, 300, 20_000])
def test_a_plan_keeps_every_budget_and_wastes_little(count):
    rng, budgets = np.random.default_rng(count), [512, 128, 12]
    sizes = [rng.integers(0, 200, count), rng.integers(0, 40, count), np.ones(count, int)]
    rows = rows_for(sizes, budgets)
    loads = [np.bincount(rows, each) / budget for each, budget in zip(sizes, budgets, strict=True)]
    assert all((load <= 1).all() for load in loads) and loads[2].all()
    assert len(loads[0]) <= 1.05 * max(load.sum() for load in loads) + 1


def turned(data):
    """Each document is rotated at random, so that pieces of two draws do not fit together."""
    return data.random_map(lambda row, rng: {"tokens": np.roll(row["tokens"], rng.integers(1, 10))})


def all_tokens(batches):
    return sorted(int(t) for batch in batches for t in batch["tokens"][batch["segment_ids"] > 0])


@pytest.mark.parametrize("options", [{}, {"mode": "whole", "overlong": "split"}])
def test_the_pieces_of_a_document_share_its_draws_under_any_view(store, options):
    one, other = (
        turned(store(helpers.documents([10] * 20, n))).pack(8, **options) for n in (1, 201)
    )
    assert all_tokens(jf.Feed(jf.concat([one, other]), 1, shuffle=True)) == list(range(1, 401))


@pytest.mark.parametrize("change", ["length", "append"])
def test_and_across_a_change_after_which_the_epoch_ends_with_the_pass(tmp_path, change):
    def feed(data, length):
        packed = turned(data).pack(length, unit=16)
        return jf.Feed(packed, 1, shuffle=True, repeat=True, on_change="continue")

    data = jf.convert(helpers.documents([10] * 21), tmp_path)
    batches = helpers.take(before := feed(data, 8), 11)
    if change == "append":
        data = jf.convert(helpers.documents([10] * 20, 211), tmp_path, mode="append")
    after = feed(data, 16 if change == "length" else 8)
    after.set_state(before.get_state())
    while after.epoch == 0:
        batches += helpers.take(after, 1)
    assert all_tokens(batches) == list(range(1, 10 * len(data) + 1))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int64"])
@pytest.mark.parametrize(
    "options",
    [
        {"targets": True, "mask": "odd", "extra": ["odd"]},
        {"targets": True, "pad_id": -1, "unit": 30},
        {"bos_id": 300, "mode": "whole", "overlong": "split", "max_segments": 3},
        {"mode": "single", "overlong": "truncate", "pad_id": 255},
    ],
)
def test_steps_that_are_built_together_equal_those_built_alone(store, dtype, options):
    def packed(dtype):
        every = (np.arange(n % 17, dtype=dtype) + n for n in range(50))
        return store([{"tokens": each, "odd": each % 2 == 1} for each in every]).pack(13, **options)

    for data in (packed(dtype), jf.interleave({"a": packed(dtype), "b": packed("int16")})):
        feed = jf.Feed(data, 3, shuffle=True, threads=0)
        batches = [batch for _ in range(2) for batch in feed]
        assert_same(batches, [feed.batch_at(step) for step in range(len(batches))])
        assert {batch["tokens"].dtype.name for batch in batches} == {"int32"}
