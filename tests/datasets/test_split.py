"""A row's part depends only on the seed, the fractions and its stored record."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.order import splitting
from jaxfeed.support.hashing import key, subkeys
from tests.helpers import documents, feed, numbered

SHARES = {"train": 0.7, "val": 0.2, "test": 0.1}
OPTIONS = [{}, {"by": "patient"}, {"stratify": "label"}]


def visits(first, count):
    return [
        {"id": n, "patient": n * 7 % 61, "label": n * n % 5} for n in range(first, first + count)
    ]


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grown")
    return jf.convert(visits(0, 333), folder), jf.convert(visits(333, 200), folder, mode="append")


def part_of(data, field="id", shares=SHARES, **options):
    """The one part in which each value of a field is."""
    parts = data.split(shares, **options)
    assert sum(map(len, parts.values())) == len(data)
    pairs = {(v, name) for name, part in parts.items() for v in part.column(field).tolist()}
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.mark.parametrize("options", OPTIONS)
def test_no_append_and_no_view_moves_a_row(grown, options):
    old, new = grown
    expected, other = part_of(new, **options), new.map(lambda row: {"other": row["id"]})
    assert set(expected.values()) == set(SHARES)
    for view in [
        old,
        new[::-3],
        new.filter(lambda row: row["id"] % 7 < 3).map(dict),
        old.repeat(2.5),
        old.exclude([4, 5]),
        jf.concat([new[300:], new[:50], new[310:320]]),
        jf.interleave({"a": new[:100], "b": new[50:]}),
        (other.zip(new) if options else new.zip(other))[100:],
    ]:
        assert part_of(view, **options).items() <= expected.items()
    assert part_of(new, seed=1, **options) != expected


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("share", [0.9, 0.5])
def test_held_out_rows_stay_out_under_any_names(grown, options, share):
    def trained(**others):
        return grown[0].split(others | {"train": share}, **options)["train"].fingerprint

    rest = 1 - share
    assert trained(val=rest) == trained(test=rest) == trained(a=rest / 2, z=rest / 2)


def test_a_smaller_held_out_part_lies_within_the_larger(hundred):
    small, large = (hundred.split({"train": 1 - s, "val": s})["val"] for s in (0.1, 0.3))
    assert set(small.column("id")) < set(large.column("id"))


@settings(max_examples=30)
@given(st.lists(st.floats(0.001, 1), min_size=2, max_size=6), st.integers(0, 2**40))
def test_each_part_is_near_its_share_at_every_length(weights, seed):
    shares = np.sort(weights)[::-1] / sum(weights)
    parts = splitting.parts_of_records(np.arange(30_000), shares.tolist(), key(seed))
    classes = subkeys(key(seed), np.arange(6000) % 40)
    in_classes = splitting.parts_in_classes(classes, shares.tolist(), key(seed)).reshape(-1, 40)
    for part, share in enumerate(shares):
        assert np.abs(np.cumsum((parts == part) - share)).max() < 10
        assert np.abs(np.cumsum((in_classes == part) - share, axis=0)).max() < 2


@pytest.mark.parametrize("period", [2, 3, 4, 8, 10, 64])
def test_labels_that_take_turns_land_evenly(period):
    numbers, one_class = np.arange(64_000), np.ones(64_000, np.uint64)
    for shares in ([0.5, 0.5], [0.9, 0.1], [0.875, 0.125]):
        for parts in (
            splitting.parts_of_records(numbers, shares, key(0)),
            splitting.parts_in_classes(one_class, shares, key(0)),
        ):
            found, due = np.bincount(numbers[parts == 1] % period), 64_000 * shares[1] / period
            assert np.abs(found - due).max() < 4.5 * np.sqrt(due)


def test_classes_of_one_row_are_held_out_as_often_as_others():
    classes = subkeys(key(1), np.arange(10_000))
    for share in (0.1, 0.3):
        assert (
            abs(splitting.parts_in_classes(classes, [1 - share, share], key(0)).mean() - share)
            < 0.03
        )


def test_the_parts_are_pinned(grown):
    """Models are evaluated on them, so they must never change."""
    found = [grown[0][:40].split(SHARES, **each)["test"].column("id").tolist() for each in OPTIONS]
    assert found == [[3, 11, 30, 35], [1, 2, 9, 24, 35], [0, 13, 21, 33, 39]]


def test_a_value_has_one_part_in_any_dataset_and_type(grown, store):
    expected = part_of(grown[1], "patient", by="patient")
    names = [str(n) for n in range(60, -1, -1)]
    rows = [{"as": {"text": n, "float": float(n), "label": n}} for n in names]
    other = store(rows, schema={"as/label": jf.fields.Label(names)})
    for data in (other, other.map(dict)):
        for by in ("as/text", "as/float", "as/label"):
            assert part_of(data, "as/float", by=by) == expected


def test_stratify_takes_a_value_that_a_map_makes(hundred):
    data = hundred.map(lambda row: row | {"bin": None if row["id"] < 20 else row["id"] // 40})
    held_out = data.split({"train": 0.75, "val": 0.25}, stratify="bin")["val"].column("id")
    assert np.histogram(held_out, [0, 20, 40, 80, 100])[0].tolist() == [5, 5, 10, 5]


@pytest.mark.parametrize("options", OPTIONS)
def test_a_part_can_be_split_again(grown, tmp_path, options):
    halves = {"train": 0.5, "val": 0.5}
    first = grown[1].split(halves, **options)["train"]
    first.save_view(tmp_path / "view")
    again = part_of(first, shares=halves, **options)
    assert 0.25 < list(again.values()).count("val") / len(first) < 0.75
    assert part_of(jf.load(tmp_path / "view"), shares=halves, **options) == again


def test_all_windows_of_an_episode_land_together(store, grown):
    episodes = store({"id": n, "x": np.arange(2 + n % 5)} for n in range(60))
    windows = episodes.windows({"x": range(2)})
    assert part_of(windows) == part_of(episodes)
    assert part_of(grown[0].keep("label")[: len(windows)].zip(windows)) == part_of(episodes)
    series = store({"id": n, "t": t, "half": t // 3} for n in range(60) for t in range(6))
    windows = series.windows({"t": range(2)}, over="records", by="id")
    assert part_of(windows) == part_of(windows, by="id") == part_of(series, by="id")
    with pytest.raises(jf.InputError, match="of one record or episode, but differ in 'half'"):
        windows.split(SHARES, by="half")


def test_rows_that_share_tokens_or_steps_are_refused(store, hundred):
    packed = store(documents([5] * 20)).pack(4)
    with pytest.raises(jf.InputError, match="Split the documents first"):
        packed.map(dict).split(SHARES)
    with pytest.raises(jf.InputError, match="Split the series first"):
        hundred.windows({"id": range(3)}, over="records").split(SHARES)
    assert len(packed.split({"a": 0.8, "b": 0.2}, stable=False)["b"]) == 5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "id", "stratify": "id"}, "not both"),
        ({"by": "id", "stable": False}, "takes no by"),
        ({"by": ["id"]}, "name of a field"),
        ({"by": "idd"}, "Did you mean 'id'"),
        ({"by": "some"}, "no value in row 1"),
        ({"stratify": "pair"}, "one number or text"),
    ],
)
def test_bad_options_are_named(store, options, words):
    data = store([{"id": n, "some": None if n else 1, "pair": [n, n]} for n in range(4)])
    with pytest.raises(jf.InputError, match=words):
        data.split(SHARES, **options)


def test_a_state_of_the_old_rule_names_it(store):
    data = store(numbered(50))
    state = feed(data.split(SHARES, stable=False)["train"], 5).get_state()
    with pytest.raises(jf.StateMismatchError, match="stable=False"):
        feed(data.split(SHARES)["train"], 5).set_state(state)


@pytest.mark.parametrize("options", [*OPTIONS, {"stable": False}])
def test_a_config_takes_each_option(grown, tmp_path, options):
    step = {"split": {"fractions": SHARES, "take": "val", **options}}
    config = {"data": {"path": f"{grown[1]}/..", "steps": [step]}, "batch_size": 4}
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    expected = feed(grown[1].split(SHARES, **options)["val"], 4).get_state()
    assert jf.Feed.from_config(tmp_path / "run.yaml").get_state() == expected
