"""A "concat" pack of slices, concats and repeats holds nothing for each document."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from tests.helpers import documents

ENDS = st.none() | st.integers(-12, 12)
TREES = st.recursive(
    st.none(),
    lambda inner: (
        st.tuples(st.just("slice"), inner, ENDS, ENDS, st.sampled_from([1, 1, -1, 2]))
        | st.tuples(st.just("repeat"), inner, st.sampled_from([0, 1, 3, 1.5]))
        | st.tuples(st.sampled_from(["concat", "interleave"]), inner, inner)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def corpus(store):
    return store(documents([0, 3, 9, 0, 0, 1, 14, 5, 2, 0]))


def build(tree, corpus):
    if tree is None:
        return corpus
    kind, inner, *rest = tree
    data = build(inner, corpus)
    if kind == "slice":
        return data[slice(*rest)]
    if kind == "repeat":
        return data.repeat(*rest)
    other = build(*rest, corpus)
    return jf.concat([data, other]) if kind == "concat" else jf.interleave({"a": data, "b": other})


@settings(max_examples=150)
@given(TREES, st.none() | st.just(99))
def test_the_rows_are_the_documents_end_to_end(corpus, tree, bos_id):
    data = build(tree, corpus)
    start = [] if bos_id is None else [bos_id]
    expected = [token for row in data for token in [*start, *row["tokens"].tolist()]]
    rows = [row["tokens"].tolist() for row in data.pack(4, bos_id=bos_id)]
    assert sum(rows, []) == expected + [0] * (-len(expected) % 4)


def test_a_worker_gets_nothing_for_each_document(store):
    data = store({"tokens": np.arange(1 + n % 3)} for n in range(20_000))
    packed = jf.concat([data[100:], data[:5000][::-1].repeat(1000)]).pack(8)
    assert len(pickle.dumps(packed)) < 10_000 < len(pickle.dumps(data[::3].pack(8)))
