"""Examples of what a run may change at a restore, and of what it is told when it may not."""

import json
import logging
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.feed.sampling import stages
from jaxfeed.order.blend import whole_weights
from tests.helpers import Counting, assert_same, documents, feed, joined, numbered, real, take

GO_ON = {"shuffle": True, "repeat": True, "on_change": "continue"}


def restored(data, earlier, batch_size=4, **options):
    later = feed(data, batch_size, **GO_ON | options)
    later.set_state(json.loads(json.dumps(earlier.get_state())))
    return later


def started(data, steps, batch_size=4, **options):
    batches = feed(data, batch_size, **GO_ON | options)
    batches.seek(steps)
    return batches


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """A dataset before and after an append."""
    folder = tmp_path_factory.mktemp("grown")
    rows = [row | {"id": n} for n, row in enumerate(documents([7, 3, 12, 5] * 15))]
    return jf.convert(rows[:40], folder), jf.convert(rows[40:], folder, mode="append")


@pytest.mark.parametrize("ending", [{"repeat": True}, {"remainder": "pad"}, {"remainder": "drop"}])
def test_a_schedule_cuts_the_same_rows_into_other_batches(hundred, ending):
    found = take(feed(hundred, {0: 4, 3: 8, 6: 16}, shuffle=True, **ending), 10)
    assert [len(batch["id"]) for batch in found] == [4] * 3 + [8] * 3 + [16] * 4
    assert real(found) == real(feed(hundred, 1, shuffle=True))
    with pytest.raises(TypeError, match="length"):
        len(feed(hundred, {0: 4, 3: 8}, **ending))


def test_at_a_restore_a_schedule_governs_only_the_steps_to_come(hundred):
    first = feed(hundred, {0: 4, 3: 8, 50: 2}, **GO_ON)
    before = take(first, 5)
    later = restored(hundred, first, {0: 1, 2: 3, 7: 6}, on_change="raise")
    after = take(later, 60)
    assert [len(batch["id"]) for batch in after] == [3] * 2 + [6] * 58
    assert_same([later.batch_at(step) for step in range(5)], before)
    assert real(before + after) == real(take(feed(hundred, 1, **GO_ON), 382))


def test_each_change_is_logged_in_one_line(grown, hundred, caplog):
    old, new = grown
    earlier = started(jf.mix({"web": old.pack(4), "wiki": old.pack(4, bos_id=0)}), 3)
    with caplog.at_level(logging.INFO, "jaxfeed"):
        restored(jf.mix({"web": new.pack(8), "books": old.pack(8, bos_id=0)}), earlier)
    books, web = (record.getMessage() for record in caplog.records)
    assert "'books' goes on where source 'wiki' was" in books
    assert "grown from 270 to 405 tokens, and has rows of 8 tokens instead of 4" in web
    assert "keeps its unit of 4" in web


def test_a_new_name_for_data_that_stays_starts_anew_with_a_warning(hundred, caplog):
    earlier = started(jf.mix({"a": hundred}), 5, shuffle=False)
    later = restored(jf.mix({"a": hundred, "b": hundred}), earlier, shuffle=False)
    assert real(take(later, 1)) == [20, 0, 21, 1]
    assert "'b' is new and starts from its beginning" in caplog.text


@pytest.mark.parametrize(
    "view",
    [
        lambda data: data.split({"a": 0.5, "b": 0.5})["a"],
        lambda data: data.repeat(2),
        lambda data: jf.interleave({"a": data}),
        lambda data: jf.mix({"outer": jf.mix({"inner": data})}),
        lambda data: data.pack(16, mode="whole"),
    ],
)
def test_growth_that_would_shift_rows_is_refused(grown, view):
    with pytest.raises(jf.StateMismatchError, match="whose rows would shift"):
        restored(view(grown[1]), started(view(grown[0]), 3))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda d: {"a": d}, lambda d: {"b": jf.mix({"a": d})}),
        (lambda d: {"b": jf.mix({"a": d})}, lambda d: {"a": d}),
        (lambda d: {"a": d}, lambda d: {"b": d[1:].repeat(2)}),
        (lambda d: {"a": d.pack(4, targets=True)}, lambda d: {"b": d[1:].pack(4, bos_id=0)}),
    ],
)
def test_data_that_leaves_and_would_start_again_is_refused(grown, hundred, before, after, caplog):
    old, new = before(grown[0]), after(grown[0])
    earlier = started(jf.mix(old), 3)
    restored(jf.mix({"other": hundred}), earlier)
    assert not caplog.text
    with pytest.raises(jf.StateMismatchError, match="those rows again.*weight of 0"):
        restored(jf.mix(new), earlier)
    if "targets" not in (next(iter(old.values())).schema or {}):
        restored(jf.mix(old | new, dict.fromkeys(old, 0) | dict.fromkeys(new, 1)), earlier)
        assert "rows will come again" in caplog.text


def test_several_sources_are_renamed_at_once(hundred):
    parts = hundred[:30], hundred[30:]
    earlier = started(jf.mix(dict(zip("ab", parts, strict=True))), 3)
    later = restored(jf.mix(dict(zip("zy", parts, strict=True))), earlier)
    assert_same(take(later, 40), take(earlier, 40))
    twins = started(jf.mix({"a": hundred, "b": hundred}), 3)
    with pytest.raises(jf.StateMismatchError, match="source 'a' or source 'b'.*one such name"):
        restored(jf.mix({"c": hundred, "d": hundred}), twins)


def test_all_sources_change_their_length_together(grown):
    earlier = started(jf.mix({"a": grown[0].pack(4), "b": grown[1].pack(4)}), 3)
    with pytest.raises(jf.StateMismatchError, match="different lengths"):
        restored(jf.mix({"a": grown[0].pack(8), "b": grown[1].pack(4)}), earlier)


def test_other_refusals_give_their_reason(grown):
    old, new = grown
    with pytest.raises(jf.StateMismatchError, match='version=1.*on_change="continue"'):
        restored(new, started(old, 3), on_change="raise")
    with pytest.raises(jf.StateMismatchError, match="only an endless feed"):
        restored(new, started(old, 3, repeat=False), repeat=False)
    with pytest.raises(jf.StateMismatchError, match="only between windows"):
        restored(new, started(old, 3, shuffle="blocks"), shuffle="blocks")
    with pytest.raises(jf.InputError, match="cannot follow a schedule"):
        feed(old, {0: 4, 5: 8}, shuffle="blocks")
    with pytest.raises(jf.InputError, match="starts at step 0"):
        feed(old, {5: 8})


def test_under_blocks_a_source_grows_between_windows(tmp_path):
    old = jf.convert(numbered(700), tmp_path)
    new = jf.convert(numbered(324, 700), tmp_path, mode="append")
    earlier = started(old, 0, shuffle="blocks")
    seen = take(earlier, 128)
    seen += take(restored(new, earlier, shuffle="blocks"), 128)
    assert sorted(real(seen)) == list(range(1024))


def test_passes_per_source_count_the_whole_run(grown, hundred):
    old, new = (data.keep("id") for data in grown)
    earlier = started(jf.mix({"a": old, "b": hundred}), 25)
    assert earlier.stats()["passes_per_source"] == {"a": 1.25, "b": 0.5}
    later = restored(jf.mix({"a": new, "c": hundred}), earlier)
    later.seek(50)
    assert later.stats()["passes_per_source"] == {"a": 2.0, "c": 1.0}
    assert later.stats()["rows_per_source"] == {"a": 0, "c": 0}


@given(st.lists(st.floats(0, 1e6) | st.integers(0, 99), min_size=1, max_size=6).filter(any))
def test_whole_weights_are_the_shares_rounded_at_most_once(weights):
    exact = [Fraction(str(weight)) for weight in weights]
    shares = [each / sum(exact) for each in exact]
    scale = min(math.lcm(*(share.denominator for share in shares)), 2**59)
    assert whole_weights(weights) == [max(1, round(s * scale)) if s else 0 for s in shares]


CHANGES = st.tuples(
    st.dictionaries(st.sampled_from("abcdef"), st.none() | st.floats(0.01, 9), max_size=2),
    st.sampled_from([4, 4, 8, {0: 4, 9: 8, 14: 2}]),
    st.integers(-4, 7),
)


@settings(max_examples=40)
@given(st.lists(CHANGES, max_size=8), st.sampled_from(["even", "shuffled"]), st.booleans())
def test_a_history_of_differences_gives_the_batches_of_a_plain_one(changes, order, blocks):
    def run(most_plain_weights):
        weights, earlier = dict.fromkeys("abcdef", 1), None
        options = {"shuffle": "blocks" if blocks else True}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(stages, "_MOST_PLAIN_WEIGHTS", most_plain_weights)
            for changed, size, steps in [({}, 4, 3), *changes, ({"a": 2}, 4, 9)]:
                weights = {n: w for n, w in (weights | changed).items() if w} or {"a": 1}
                if steps == 9:  # so that every step can be replayed
                    weights = dict.fromkeys("abcdef", 0) | weights
                sources = {name: jf.from_source(Counting(50), name) for name in weights}
                data, size = jf.mix(sources, weights, order=order), 4 if blocks else size
                earlier = restored(data, earlier or started(data, 0, **options), size, **options)
                earlier.seek(max(0, earlier.step + steps))
        last = restored(data, earlier, 4, **options)
        return [[(o.source, o.records) for o in last.explain(n)] for n in range(last.step)]

    assert run(0) == run(10**9)


def test_a_change_of_a_few_among_many_weights_adds_little_to_the_state():
    rng = np.random.default_rng(0)
    sources = {f"source {n}": jf.from_source(Counting(50), "rows") for n in range(1000)}
    weights = dict(zip(sources, rng.random(1000).tolist(), strict=True))
    batches, sizes, seen = started(jf.mix(sources, weights), 1, 16), [], []
    for _ in range(8):
        weights |= {name: rng.random() for name in rng.choice(list(sources), 3).tolist()}
        batches = restored(jf.mix(sources, weights), batches, 16, prefetch=0, threads=0)
        seen.append(batches.sampler.global_plan(batches.step).rows.keys)
        batches.seek(batches.step + 1)
        sizes.append(len(json.dumps(batches.get_state())))
    assert sizes[-1] < 400_000 and sizes[-1] - sizes[-5] < 4 * 400
    replay = restored(jf.mix(sources, weights), batches, 16).sampler
    assert_same([replay.global_plan(step).rows.keys for step in range(1, 9)], seen)


def test_a_shuffled_mix_of_1000_sources_has_other_sources_in_each_batch():
    sources = {str(n): jf.from_source(Counting(100), "rows") for n in range(1000)}

    def sources_by_step(order):
        plan = feed(jf.mix(sources, order=order), 250).sampler.plan(0, np.arange(250))
        return plan.rows.keys // 100, plan.rows.keys % 100

    (even, _), (shuffled, records) = sources_by_step("even"), sources_by_step("shuffled")
    assert len(set(map(frozenset, even[:40].tolist()))) == 4
    assert len(set(map(frozenset, shuffled[:40].tolist()))) == 40
    assert sorted(shuffled.ravel()[:4096]) == sorted(even.ravel()[:4096])
    assert records[shuffled == 7].tolist() == list(range((shuffled == 7).sum()))


def test_a_longer_context_and_an_append_go_through_orbax(grown, tmp_path):
    from orbax.checkpoint import v1 as ocp

    earlier = started(grown[0].pack(4, unit=8), 0)
    seen = [joined(take(earlier, 5))["tokens"].ravel()]
    ocp.save_checkpointables(tmp_path / "saved", {"feed": earlier})
    later = feed(jf.mix({"web": grown[1].pack(8)}), 1, **GO_ON)
    ocp.load_checkpointables(tmp_path / "saved", {"feed": later})
    while later.stats()["passes_per_source"]["web"] < 1:
        seen.append(take(later, 1)[0]["tokens"].ravel())
    tokens = np.concatenate(seen)
    assert sorted(tokens[tokens > 0]) == list(range(1, 406))


def test_data_that_comes_back_grown_and_renamed_goes_on(grown, hundred):
    old, new = (data.keep("id") for data in grown)
    first = started(jf.mix({"web": old, "y": hundred[60:]}), 0)
    seen = take(first, 3)
    seen += take(without := restored(jf.mix({"y": hundred[60:]}), first), 3)
    seen += take(restored(jf.mix({"again": new, "y": hundred[60:]}), without), 27)
    assert sorted(n for n in real(seen) if n < 60) == list(range(60))


def test_find_names_the_version_that_it_reads(grown):
    old, new = grown
    with pytest.raises(jf.InputError, match="version 2"):
        started(new.pack(4), 1).find(0, steps=5, dataset=old)
