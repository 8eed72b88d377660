"""Windows against a slow, obvious model, and then what the model does not cover."""

import io
import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import jaxfeed as jf
from jaxfeed.cli.main import main
from jaxfeed.datasets.core import batches
from jaxfeed.media import images
from tests.helpers import assert_same, feed, joined, take

LENGTHS = [3, 1, 7, 0, 4, 12]


def episode(number):
    time = np.arange(LENGTHS[number], dtype=np.int32) + 100 * number
    seen = {"state": np.stack([time, -time], 1).astype("f4"), "words": [f"w{t}" for t in time]}
    ragged = np.ones((len(time), 1 + number % 2), "u1") * time[:, None].astype("u1")
    steps = {"action": time, "seen": seen, "ragged": ragged}
    return {"id": np.int32(number), "name": f"e{number}", "goal": time[:2], "steps": steps}


EPISODES = list(map(episode, range(len(LENGTHS))))
SERIES = [
    {"id": f"e{e}", "t": np.int32(100 * e + t), "d": {"x": np.float32([e, t]), "s": "s" * t}}
    for e, length in enumerate(LENGTHS)
    for t in range(length)
]
OFFSETS = st.lists(st.integers(-5, 5), min_size=1, max_size=4)
OPTIONS = st.fixed_dictionaries(
    {"stride": st.integers(1, 4), "edges": st.sampled_from(["repeat", "drop"])}
)
KINDS = st.sampled_from(["stored", "concat", "objects", "mapped", "declared"])


@pytest.fixture(scope="module")
def kinds(store):
    def of(rows):
        stored = store(rows, shard_records=4)
        return {
            "stored": stored,
            "concat": jf.concat([stored[:2], stored[2:].repeat(1)]),
            "objects": jf.from_source(rows, "rows"),
            "mapped": stored.map(dict),
            "declared": stored.map(dict, schema=stored.schema),
        }

    return {"field": of(EPISODES), "records": of(SERIES)}


def flat(row):
    return {"/".join(path): value for path, value in batches.flatten(row)}


def times(length, offsets, stride, edges):
    """Each window's time step, with the steps of each field and which of them are real."""
    for time in range(0, length, stride):
        steps = {name: [time + offset for offset in each] for name, each in offsets.items()}
        valid = {name: np.array([0 <= t < length for t in each]) for name, each in steps.items()}
        if edges == "repeat" or all(map(all, valid.values())):
            yield time, {n: np.clip(each, 0, length - 1) for n, each in steps.items()}, valid


def picked(values, steps):
    entries = [values[step] for step in steps]
    return entries if isinstance(entries[0], str) else np.array(entries)


def listed_for(name, offsets):
    return next((each for each in offsets if f"{name}/".startswith(f"{each}/")), None)


def model_of_episodes(offsets, stride, edges):
    for number, stored in enumerate(map(flat, EPISODES)):
        for time, steps, valid in times(LENGTHS[number], offsets, stride, edges):
            row = {f"{name}_valid": flags for name, flags in valid.items()}
            for name, value in stored.items():
                if listed := listed_for(name, offsets):
                    row[name] = picked(value, steps[listed])
                else:
                    row[name] = value[time] if name.startswith("steps/") else value
            yield row, [number], time


def model_of_series(offsets, stride, edges, by):
    runs = itertools.groupby(range(len(SERIES)), lambda record: by and SERIES[record][by])
    for records in [list(run) for _, run in runs]:
        stored = [flat(SERIES[record]) for record in records]
        for time, steps, valid in times(len(records), offsets, stride, edges):
            row = stored[time] | {f"{name}_valid": flags for name, flags in valid.items()}
            for name in stored[time]:
                if listed := listed_for(name, offsets):
                    row[name] = picked([each[name] for each in stored], steps[listed])
            others = sorted({records[t] for each in steps.values() for t in each} - {records[time]})
            yield row, [records[time], *others], time


def check(make, source, expected, offsets, draw):
    data = make(source)
    assert_same(list(map(flat, data)), [row for row, _, _ in expected])
    if not expected:
        return
    names = draw(st.lists(st.sampled_from(sorted(expected[0][0])), min_size=1, max_size=3))
    kept = {*names, *(f"{listed_for(name, offsets)}_valid" for name in names)}
    bad, sought = (draw(st.integers(0, len(source) - 1)) for _ in range(2))
    if all(bad in records for _, records, _ in expected):
        return
    narrow = make(source).keep(*names).exclude([bad])
    assert narrow.fingerprint == data.fingerprint
    shuffled, seen, places = feed(narrow, 4, shuffle=True, threads=0), [], []
    by_origin = {(*records, time): row for row, records, time in expected}
    for step, batch in enumerate(shuffled):
        for slot, (row, origin) in enumerate(
            zip(batches.each(batch, 4), shuffled.explain(step), strict=True)
        ):
            assert row.pop("_mask") == bool(origin.records)
            if origin.records:
                seen.append((*origin.records, origin.time_step))
                whole = by_origin[seen[-1]]
                assert_same(flat(row), {name: whole[name] for name in whole if name in kept})
                places += [(step, slot)] * (sought in origin.records)
    assert sorted(seen) == sorted(origin for origin in by_origin if bad not in origin[:-1])
    assert shuffled.find(sought, steps=step + 1) == places


def offsets_for(*choices):
    return st.one_of(
        st.dictionaries(st.sampled_from(names), OFFSETS, min_size=1) for names in choices
    )


@settings(max_examples=60)
@given(
    KINDS,
    offsets_for(
        ["steps/action", "steps/seen/state", "steps/seen/words", "steps/ragged"],
        ["steps/action", "steps/seen"],
        ["steps"],
    ),
    OPTIONS,
    st.data(),
)
def test_episodes_follow_the_model(kinds, kind, offsets, options, more):
    expected = list(model_of_episodes(offsets, **options))
    source = kinds["field"][kind]
    check(lambda data: data.windows(offsets, **options), source, expected, offsets, more.draw)


@settings(max_examples=60)
@given(
    KINDS,
    offsets_for(["t", "d/x", "d/s"], ["id", "d"]),
    OPTIONS,
    st.sampled_from([None, "id"]),
    st.data(),
)
def test_series_follow_the_model(kinds, kind, offsets, options, by, more):
    def make(data):
        return data.windows(offsets, over="records", by=by, **options)

    expected = list(model_of_series(offsets, by=by, **options))
    check(make, kinds["records"][kind], expected, offsets, more.draw)


@pytest.mark.parametrize(
    ("over", "offsets", "options", "message"),
    [
        ("field", {"steps/action": 8}, {}, r"such as range\(8\)"),
        ("field", {"steps/action": []}, {}, "from 1 to"),
        ("field", {"steps/action": [0.5]}, {}, "integers"),
        ("field", {"steps/action": range(10**30)}, {}, "from 1 to"),
        ("field", {}, {}, "takes offsets by field"),
        ("field", {"action": [0]}, {}, "no field 'action'. Did you mean 'steps/action'"),
        ("field", {"name": [0]}, {}, 'no axis .* over="records"'),
        ("field", {"steps": [0], "steps/action": [0]}, {}, "the dict that holds it"),
        ("field", {"goal": [0], "steps/action": [0]}, {}, "record 0, .*'goal' has 2 and .* has 3"),
        ("field", {"goal": [0]}, {"by": "id"}, 'by is for over="records"'),
        ("field", {"goal": [0]}, {"stride": 0}, "at least 1"),
        ("records", {"t": [0]}, {"edges": "pad"}, "one of 'repeat', 'drop'"),
        ("records", {"t": [0]}, {"by": "d/x"}, "a number or a text"),
        ("records", {"t": [0]}, {"by": "d/s"}, "starts at row 0 and again at row 3"),
    ],
)
def test_mistakes_are_refused(kinds, over, offsets, options, message):
    with pytest.raises(jf.InputError, match=message):
        kinds[over]["stored"].windows(offsets, over=over, **options)


def test_a_sequence_of_another_length_is_never_cut_to_fit(store):
    rows = [{"steps": {"a": [1, 2], "b": [1, 2, 3], "c": ["x"], "rate": 5}}]
    for data, other in itertools.product([store(rows), jf.from_source(rows, "rows")], "bc"):
        with pytest.raises(jf.JaxfeedError, match=f"'steps/{other}' has"):
            data.keep("steps/a", f"steps/{other}").windows({"steps/a": [0]})[0]
        assert data.keep("steps/a", "steps/rate").windows({"steps/a": [0]})[1]["steps"]["rate"] == 5


def test_none_stays_none(store):
    rows = [{"s": {"a": [1, 2], "b": None}}, {"s": None}, {"s": {"a": [3], "b": [4]}}]
    for data in (store(rows), jf.from_source(rows, "rows")):
        found = [row["s"] for row in data.windows({"s/a": [0, 1]}).keep("s/a", "s/b")]
        assert [(list(s["a"]), s["b"], list(s["a_valid"])) for s in found] == [
            ([1, 2], None, [True, True]),
            ([2, 2], None, [True, False]),
            ([3, 3], 4, [True, False]),
        ]


def test_flags_stay_with_their_field_through_other_views(kinds):
    windows = kinds["field"]["stored"].windows({"steps/action": [0, 1]})
    extra = jf.from_source([{"x": 1}] * len(windows), "x")
    for data in (windows.map(dict), windows.pad("goal", 2), windows.zip(extra), windows.repeat(2)):
        assert list(data.keep("steps/action")[0]["steps"]) == ["action", "action_valid"]


@pytest.mark.parametrize(("over", "name"), [("field", "steps/action"), ("records", "t")])
def test_each_window_has_its_own_draws_and_shares_no_value(kinds, over, name):
    def change(row):
        words = row["steps"]["seen"]["state"] if over == "field" else row["d"]["x"]
        words += 1
        return {"sum": words.sum()}

    noisy = kinds[over]["objects"].random_map(lambda row, rng: row | {"noise": rng.random()})
    windows = noisy.windows({name: [0, 1]}, over=over)
    data = jf.concat([windows, windows]).keep("noise")
    noise = joined(take(feed(data, 9), 12))["noise"]
    assert len(set(noise)) == 108
    assert_same(joined(take(feed(data, 2), 54))["noise"], noise)
    changed = kinds[over]["mapped"].windows({name: [0, 1]}, over=over).map(change)
    assert_same(list(changed), [changed[index] for index in range(len(changed))])


def test_it_holds_nothing_for_each_time_step(store):
    data = store([{"x": np.zeros(10**6, "u1")}] * 2).windows({"x": range(4)})
    assert len(data) == 2 * 10**6 and len(pickle.dumps(data)) < 10_000


@pytest.mark.parametrize("sizes", [(4, 4), (4, 6)])
def test_a_window_decodes_only_its_own_frames(store, monkeypatch, sizes):
    def png(size, value):
        Image.new("L", (size, size), value).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    rows = [{"s": {c: [png(size, t) for t in range(50)] for c in "ab"}} for size in sizes]
    data = store(rows, schema={"s": dict.fromkeys("ab", jf.fields.Frames())})
    decoded, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda file: decoded.append(1) or decode(file))
    windows = data.windows({"s/a": [-20, -1, 0]})
    row = windows[80]["s"]
    assert row["a"].shape == (3, sizes[1], sizes[1], 1) and row["b"].shape == row["a"].shape[1:]
    assert (row["a"][:, 0, 0, 0].tolist(), row["b"].max(), len(decoded)) == ([10, 29, 30], 30, 4)
    assert windows.keep("s/b")[7]["s"]["b"].max() == 7 and len(decoded) == 5
    assert_same(list(windows[45:55]), list(data.map(dict).windows({"s/a": [-20, -1, 0]})[45:55]))


def test_a_config_and_the_command(kinds, tmp_path, capsys):
    (tmp_path / "feed.yaml").write_text(
        f"data:\n  path: {kinds['field']['stored']}/..\n  steps:\n"
        "    - windows: {offsets: {steps/action: [0, 1]}, edges: drop}\n"
        "batch_size: 4\n"
    )
    assert main(["explain", str(tmp_path / "feed.yaml"), "--step=0", "--json"]) == 0
    found = [(*row["records"], row["time_step"]) for row in json.loads(capsys.readouterr().out)]
    assert found == [(0, 0), (0, 1), (2, 0), (2, 1)]


def test_a_random_map_is_drawn_for_each_window_and_must_keep_the_length(store):
    data = store([{"x": np.zeros(30)}])
    noisy = data.random_map(lambda row, rng: {"x": row["x"] + rng.random()}).windows({"x": [0, 1]})
    values = noisy.column("x")
    assert len(set(values[:, 0])) == 30 and (values[:, 0] == values[:, 1]).all()
    cut = data.random_map(lambda row, rng: {"x": row["x"][: rng.integers(10, 30)]})
    with pytest.raises(jf.RecordError, match="random_map before windows is drawn anew"):
        list(cut.windows({"x": [0, 1]}))


def test_padding_never_becomes_time_steps(store):
    data = store([{"steps": {"x": np.ones(n), "y": np.ones(4)}, "goal": [1] * n} for n in (2, 4)])
    padded = data.pad("steps/x", 4)
    for each in (padded, padded.keep("steps/x", "steps/y"), padded.map(dict), padded.repeat(2)):
        for name in ("steps/x", "steps/y", "steps"):
            with pytest.raises(jf.InputError, match="'steps/x' is padded"):
                each.windows({name: [0, 1]})[0]
    assert len(padded.keep("steps/y").windows({"steps": [0, 1]})) == 8
    assert (
        data.keep("steps/y", "goal").pad("goal", 4).windows({"steps": [0]})[0]["goal_length"] == 2
    )
    assert padded.windows({"steps/x": [0, 1]}, over="records")[0]["steps"]["x"].shape == (2, 4)


@pytest.mark.parametrize(
    ("lengths", "schema"),
    [([3, 4], {}), ([4, 4], {"steps/eye/x": jf.fields.Array("float64", (None,))})],
)
def test_stated_sizes_do_not_hide_that_an_outer_dict_holds_steps(store, lengths, schema):
    rows = [{"steps": {"eye": {"x": np.arange(n) / 1}, "reward": np.arange(n)}} for n in lengths]
    rows[1]["steps"]["force"] = np.arange(lengths[1])
    episodes = store(rows, schema=schema)
    for data in (episodes, episodes.map(dict)):
        steps = [row["steps"] for row in data.windows({"steps/eye/x": [-1, 0]})]
        assert [step["reward"] for step in steps] == [*range(lengths[0]), *range(lengths[1])]
        assert [step["force"] for step in steps] == [None] * lengths[0] + [*range(lengths[1])]


def test_a_repeated_series_has_no_windows_over_its_seam(hundred):
    with pytest.raises(jf.InputError, match="windows first"):
        hundred.repeat(2).keep("id").windows({"id": range(2)}, over="records")
