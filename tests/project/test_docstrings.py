"""Every public name has a docstring that names its arguments, and whose example runs."""

import doctest
import inspect
import re

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.datasets.dataset import PackedDataset


def public_names():
    for module in (jf, jf.audio, jf.checkpoint, jf.fields, jf.image, jf.video):
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield name, value
    for owner in (jf.Dataset, PackedDataset, jf.Feed, jf.Sampler):
        for name, value in inspect.getmembers(owner):
            if not name.startswith("_") and not (
                owner is PackedDataset and name in dir(jf.Dataset)
            ):
                yield f"{owner.__name__}.{name}", value


PUBLIC = dict(public_names())


def test_docstrings_name_every_argument():
    lacking = {}
    for name, value in PUBLIC.items():
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        is_called = callable(value) and not is_error and value is not jf.Dataset
        arguments = set(inspect.signature(value).parameters if is_called else ()) - {"self"}
        described = set(re.findall(r"^\s+\*{0,2}(\w+): ", value.__doc__ or "", re.MULTILINE))
        if not value.__doc__ or arguments - described:
            lacking[name] = arguments - described
    assert not lacking


def test_every_name_that_a_program_calls_has_an_example():
    """Errors need none. Orbax calls `save` and `load`, and a feed the sampler's other methods."""
    lacking = {name for name, value in PUBLIC.items() if ">>>" not in value.__doc__}
    internal = {name for name in PUBLIC if name.startswith("Sampler.")} - {"Sampler.data_loader"}
    assert {n for n in lacking - internal if not n.endswith("Error")} == {"Feed.save", "Feed.load"}


@pytest.fixture(scope="module")
def names(store):
    """The datasets that examples use without making them. `help(jf)` lists them."""
    texts = [{"title": "first", "tokens": [1, 2, 3]}, {"title": "second", "tokens": [4, 5, 6, 7]}]
    return {
        "jf": jf,
        "np": np,
        "numbers": store([{"x": n} for n in range(10)]),
        "documents": store(texts),
    }


@pytest.mark.parametrize("name", [n for n, v in PUBLIC.items() if ">>>" in (v.__doc__ or "")])
def test_examples_run(name, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert not doctest.DocTestRunner().run(example).failed
