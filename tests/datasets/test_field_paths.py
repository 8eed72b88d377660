import pytest

import jaxfeed as jf
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, from_schema, to_schema

ROW = {"a": {"b": 1, "c": {"d": 2}, "e/f": 3, "e": {"f": 4}}, "a/b": 5, "x/y": {"z": 6}, "n": None}


@pytest.mark.parametrize(
    ("name", "value"),
    [("a/b", 5), ("a/c/d", 2), ("a/c", {"d": 2}), ("a/e/f", 3), ("x/y/z", 6), ("n/any", None)],
)
def test_a_name_gives_its_value_and_a_name_with_a_slash_wins(name, value):
    assert field_paths.value_of(name, ROW) == value


@pytest.mark.parametrize("name", ["", "/", "a/", "/a", "a/c/e", "a/b/c", "x", 3, None])
def test_a_missing_field_is_refused(name):
    with pytest.raises(jf.InputError, match="There is no field .*'a/c'"):
        field_paths.path_of(name, ROW)


def test_changes_leave_the_row_as_it_is():
    changed = field_paths.with_value(ROW, ("a", "c", "g"), 7)
    assert (changed["a"]["c"], ROW["a"]["c"]) == ({"d": 2, "g": 7}, {"d": 2})
    paths = [("n", "any"), ("a", "c", "d"), ("x/y",), ("a", "b"), ("x/y", "z")]
    assert field_paths.only(ROW, paths) == {
        "n": None,
        "a": {"c": {"d": 2}, "b": 1},
        "x/y": {"z": 6},
    }


def test_columns_are_trees_too():
    text = jf.fields.Text()
    columns = {"a": Column(from_schema({"b": text, "c": text}), nullable=True)}
    path = field_paths.path_of("a/c", columns)
    assert field_paths.column_at(columns, path) == Column(text, nullable=True)
    assert field_paths.only(columns, [path]) == {"a": Column({"c": Column(text)}, nullable=True)}
    added = field_paths.with_value(columns, ("d", "e"), Column(text))
    assert to_schema(added) == {"a": {"b": text, "c": text}, "d": {"e": text}}
