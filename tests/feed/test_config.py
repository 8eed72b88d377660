import pytest

import jaxfeed as jf
from tests.helpers import assert_same, documents, feed, take

CONFIG = """
data:
  mix:
    all: {path: data, steps: [pack: 8]}
    some:
      concat: [data, {path: data, steps: [slice: {stop: 3}]}]
      steps:
        - filter: {field: tokens, min_length: 3}
        - split: {fractions: {train: 0.5, val: 0.5}, take: val}
        - pack: {length: 8, mode: whole, overlong: split}
  weights: {all: 1e-1, some: 0.3}
batch_size: 4
shuffle: true
seed: 010
"""


@pytest.fixture
def config(tmp_path):
    jf.convert(documents(range(1, 21)), tmp_path / "data")
    return tmp_path / "config.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_makes_the_feed_that_the_code_would(config, encoding):
    config.write_text(CONFIG, encoding, newline="\r\n")
    data = jf.load(config.with_name("data"))
    some = jf.concat([data, data[:3]]).filter(lambda row: len(row["tokens"]) >= 3)
    some = some.split({"train": 0.5, "val": 0.5})["val"].pack(8, mode="whole", overlong="split")
    expected = feed(
        jf.mix({"all": data.pack(8), "some": some}, {"all": 1, "some": 3}), 6, shuffle=True, seed=10
    )
    found = jf.Feed.from_config(config, batch_size=6, host=(0, 1))
    assert found.get_state() == expected.get_state()
    assert_same(take(found, 9), take(expected, 9))


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("shuffle:", "shufle:", "no key 'shufle'. Did you mean 'shuffle'"),
        ("overlong:", "overlog:", r"data.mix.some.steps\[2\].*Did you mean 'overlong'"),
        ("weights:", "wieghts:", "Did you mean 'weights'"),
        ("batch_size: 4", "", "'batch_size' is missing"),
        ("batch_size: 4", "batch_size: four", "batch_size must be an integer"),
        ("seed: 010", "shuffle: false", "line 14.*appears twice"),
        ("path: data, steps: [pack", "path: dta, steps: [pack", "data.mix.all.*does not exist"),
        ("seed: 010", "seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("seed: 010", "seed: " + "[" * 100 + "]" * 100, "limit"),
    ],
)
def test_a_mistake_is_named_with_its_place(config, right, wrong, words):
    config.write_text(CONFIG.replace(right, wrong))
    with pytest.raises(jf.InputError, match=words):
        jf.Feed.from_config(config, host=(0, 1))


def test_a_filter_takes_class_names_and_refuses_a_value_of_another_kind(tmp_path):
    rows = [{"label": "cat", "language": "no"}, {"label": "dog", "language": "de"}]
    rows += [{"label": number, "language": f"x{number}"} for number in (2, 3)]
    schema = {"label": jf.fields.Label(["cat", "dog", "crane", "crane"])}
    jf.convert(rows, tmp_path / "data", schema=schema)

    def languages(field, values):
        step = f"filter: {{field: {field}, values: {values}}}"
        (tmp_path / "run.yaml").write_text(f"data: {{path: data, steps: [{step}]}}")
        return [b["language"][0] for b in jf.Feed.from_config(tmp_path / "run.yaml", batch_size=1)]

    assert languages("label", "[dog]") == languages("label", "[1]") == ["de"]
    assert languages("label", "[crane]") == ["x2", "x3"]
    assert languages("language", '["no", de]') == ["no", "de"]
    for field, values in (("language", "[no, de]"), ("label", "[dog, eel]")):
        with pytest.raises(jf.InputError, match=f"cannot be a value of '{field}'"):
            languages(field, values)
