"""Joining datasets whose fields do not agree."""

import pytest

import jaxfeed as jf
from tests.conversion.trees import write
from tests.helpers import feed, take

JOINS = [lambda parts: jf.concat(parts.values()), jf.mix, jf.interleave, jf.buckets]


@pytest.fixture(scope="module")
def labelled(store):
    def make(names):
        rows = [
            {"name": name, "label": n, "in": {"tags": [n, -1]}, "maybe": n if n else None}
            for n, name in enumerate(names)
        ]
        tags = jf.fields.Array("int8", (None,), names=names)
        label = jf.fields.Label(names)
        return store(rows, schema={"label": label, "in/tags": tags, "maybe": label})

    lists = {"pets": "cat dog", "birds": "emu dog", "all": "dog emu cat", "twice": "cat cat"}
    return {name: make(names.split()) for name, names in lists.items()}


def assert_true_to_names(data):
    names = data.schema["label"].names
    assert data.schema["in"]["tags"].names == data.schema["maybe"].names == names
    for batch in take(feed(data, 2, shuffle=True), 4):
        numbers = [names.index(name) for name in batch["name"]]
        assert batch["label"].tolist() == numbers
        assert [tags.tolist() for tags in batch["in"]["tags"]] == [[n, -1] for n in numbers]
        assert all(found in (None, n) for found, n in zip(batch["maybe"], numbers, strict=True))
    return names


@pytest.mark.parametrize("join", JOINS)
def test_classes_are_joined_by_name_in_any_order(labelled, caplog, join):
    pets, birds, every, _ = labelled.values()
    for a, b in ((pets, birds), (birds, pets[::-1])):
        assert assert_true_to_names(join({"a": a, "b": b})) == ["cat", "dog", "emu"]
    assert assert_true_to_names(join({"a": pets, "b": every})) == ["dog", "emu", "cat"]
    assert not caplog.text


def test_joins_nest_and_are_saved(labelled, tmp_path):
    pets, birds, every, _ = labelled.values()
    assert_true_to_names(jf.mix({"a": jf.mix({"x": pets, "y": birds}), "b": every}))
    nested = jf.concat([jf.concat([birds, pets]), every, birds])
    nested.select([0, 1, 2, 3, 5, 8]).save_view(tmp_path / "view")
    assert assert_true_to_names(jf.load(tmp_path / "view")) == assert_true_to_names(nested)
    assert nested.keep("label").column("label").tolist() == [2, 1, 0, 1, 1, 2, 0, 2, 1]


def test_class_folders_are_joined_under_a_crop(tmp_path, store):
    write(
        tmp_path, "a/no/0.png a/yes/0.png b/go/0.png b/no/0.png b/yes/0.png c/go/0.png c/no/0.png"
    )
    a, b, c = (store(tmp_path / name) for name in "abc")
    assert jf.concat([a, b]).map(jf.image.resize(2)).column("label").tolist() == [1, 2, 0, 1, 2]
    assert jf.concat([c, b]).schema["label"] == b.schema["label"]


@pytest.mark.parametrize("join", JOINS)
def test_what_is_not_certain_is_refused(labelled, join):
    pets, birds, _, twice = (data.keep("label") for data in labelled.values())
    numbers = pets.map(dict, schema={"label": jf.fields.Array("int64")})
    for parts, reason in [
        ([pets, birds.map(dict)], "without a schema"),
        ([birds, twice], "two classes of one name"),
        ([pets, birds, numbers], "no numbers of named classes"),
    ]:
        with pytest.raises(jf.InputError, match=f"cannot be joined by name.*{reason}"):
            join(dict(zip("abc", parts, strict=False)))
    join({"a": pets.map(dict), "b": numbers})
    join({name: d.map(lambda row: {"x": 1}) for name, d in (("a", pets), ("b", birds))})


def test_a_restore_never_gives_a_class_another_number(labelled):
    pets, birds, every, _ = labelled.values()

    def restore(before, after):
        later = feed(jf.mix(after), 2, on_change="continue")
        later.set_state(feed(jf.mix(before), 2).get_state())

    restore({"a": pets, "b": birds}, {"a": pets, "b": birds})
    restore({"a": pets}, {"a": pets, "b": birds})
    for before, after in [
        ({"a": pets, "b": birds}, {"b": birds}),
        ({"a": pets}, {"a": pets, "c": every}),
    ]:
        with pytest.raises(jf.StateMismatchError, match="field 'label'.*other numbers"):
            restore(before, after)


def test_a_concat_in_a_loop_is_fed_or_refused(hundred):
    data = hundred[:1]
    with pytest.raises(jf.InputError, match="100 steps deep.*one list to concat"):
        for _ in range(400):
            data = jf.concat([data, hundred[:1]])
    with feed(data, 100, workers=1) as batches:
        assert batches.batch_at(0)["_mask"].all() and len(batches.find(0, steps=1)) == 100


@pytest.mark.parametrize(
    "view", [lambda data: data.pad("tag", 2), lambda data: data.pack(2, extra=["tag"])]
)
def test_padded_and_packed_labels_are_joined_by_name(store, view):
    schemas = [{"tag": jf.fields.Array("int32", (None,), names=["O", n])} for n in ("PER", "LOC")]
    parts = [view(store([{"tokens": [5, 6], "tag": [0, 1]}], schema=each)) for each in schemas]
    joined = jf.concat(parts)
    assert [joined.schema["tag"].names[row["tag"][1]] for row in joined] == ["PER", "LOC"]


def test_a_state_from_before_labels_were_joined_goes_on_only_when_told(labelled, monkeypatch):
    data = jf.concat([labelled["pets"], labelled["birds"]])
    with monkeypatch.context() as as_released:
        as_released.setattr("jaxfeed.feed.sampling.state.renumbering_hashes", lambda node: {})
        state = feed(data, 2, repeat=True).get_state()
    with pytest.raises(jf.StateMismatchError, match="now joined by the names"):
        feed(data, 2, repeat=True).set_state(state)
    feed(data, 2, repeat=True, on_change="continue").set_state(state)
