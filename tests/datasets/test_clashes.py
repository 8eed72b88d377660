"""Joining datasets whose fields do not agree."""

import numpy as np
import pytest

import jaxfeed as jf
from tests.conversion.trees import write

JOINS = [lambda parts: jf.concat(parts.values()), jf.mix, jf.interleave, jf.buckets]


@pytest.mark.parametrize("join", JOINS)
def test_classes_that_are_numbered_differently_get_a_warning(tmp_path, store, caplog, join):
    write(tmp_path, "a/no/0.png a/yes/0.png b/go/0.png b/no/0.png b/yes/0.png")
    join({name: store(tmp_path / name) for name in "ab"})
    assert "0 is 'no' in one dataset and 'go' in another" in caplog.text
    caplog.clear()
    schema = {"label": jf.fields.Label(["no", "yes", "go"])}
    alike = {name: store(tmp_path / name, schema=schema) for name in "ab"}
    join(alike)
    assert jf.concat(alike.values()).column("label").tolist() == [0, 1, 2, 0, 1]
    assert not caplog.text


def test_further_classes_get_none(tmp_path, store, caplog):
    write(tmp_path, "a/cat/0.png a/dog/0.png b/cat/0.png b/dog/0.png b/owl/0.png")
    assert len(jf.concat([store(tmp_path / name) for name in "ab"])) == 5 and not caplog.text


@pytest.mark.parametrize(("dtype", "warns"), [("int64", True), ("int32", False)])
def test_numbers_that_fit_no_one_dtype_get_a_warning(store, caplog, dtype, warns):
    parts = [store([{"in": {"v": np.ones(2, each)}}]) for each in (dtype, "float32")]
    jf.concat(parts)
    assert ("'in/v' is int64 or float32" in caplog.text) == warns
