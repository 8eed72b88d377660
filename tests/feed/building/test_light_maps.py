"""Light maps share jobs and reads, and still give the batches of steps that are built alone."""

import itertools
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.datasets.core import batches
from jaxfeed.datasets.core.batches import stack_as_they_come
from jaxfeed.datasets.sources.stored import Stored
from jaxfeed.feed.runtime import prefetch
from tests.helpers import assert_same, documents, feed, take

VALUES = [
    *(np.arange(6).astype(kind).reshape(2, 3) for kind in ("u1", "f4", ">i4", "M8[s]")),
    np.arange(6, dtype="u1").reshape(3, 2).T,
    np.ones(3, "u1"),
    np.array(2, "u1"),
    [[1, 2, 3], [4, 5, 6]],
    {"inner": np.ones(2)},
    *(1, 0.5, 2**53 + 1, "text", None),
]


@pytest.fixture
def all_light(monkeypatch):
    """However busy the machine is."""
    monkeypatch.setattr(prefetch, "_MAPPED_JOB_SECONDS", 1000)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.sampled_from(VALUES)] * 2), min_size=1, max_size=3), st.booleans())
def test_rows_that_are_stacked_as_they_come_give_the_usual_batch(pairs, twice):
    rows = [{"a": a, "b": b} for a, b in pairs for _ in range(1 + twice)]
    assert_same(stack_as_they_come(iter(rows), len(rows), None), batches.collate(rows))


@pytest.mark.parametrize("other", [{"a": 1}, {"a": 1, "c": 1}, {"a": 1, "b": 1, "c": 1}])
def test_rows_with_other_fields_are_refused(other):
    with pytest.raises(jf.InputError, match="Some rows have the fields 'a', 'b' and others"):
        stack_as_they_come(iter([{"a": 1, "b": np.ones(1)}, other]), 2, None)


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_steps_that_share_a_job_are_what_they_would_be_alone(store, all_light, shuffle):
    def in_place(row, rng):
        row["tokens"] += 1
        return row | {"noise": rng.random(), "form": 1 if row["tokens"][0] % 3 else 0.5}

    plain = store(documents([3, 9, 4, 7, 5] * 6))
    mapped = plain.random_map(in_place)
    for data in [
        mapped,
        mapped.pad("tokens", 9).keep("tokens", "form"),
        plain.select([0, 0, 1] * 7).random_map(in_place),
        plain.pack(8, targets=True).random_map(in_place),
        plain.pad("tokens", 9).map(lambda some: some | {"size": [len(some["tokens"])] * 4}, True),
        jf.concat([mapped, mapped]),
        jf.mix({"a": mapped, "b": mapped[::2]}),
    ]:
        alone = take(feed(data, 4, shuffle=shuffle, prefetch=0, threads=0), 30)
        assert_same(take(feed(data, 4, shuffle=shuffle, threads=0), 30), alone)


def test_light_steps_share_reads_and_read_nothing_twice(hundred, all_light, monkeypatch):
    reads, read = [], Stored.read_undecoded
    monkeypatch.setattr(
        Stored, "read_undecoded", lambda s, request: reads.append(request.keys) or read(s, request)
    )
    list(feed(hundred.map(dict), 1, threads=0))
    assert np.concatenate(reads).tolist() == list(range(100)) and len(reads) < 15


@pytest.mark.parametrize(
    ("seconds", "options", "ahead"),
    [(0.015, {}, 2), (0, {"prefetch": 0}, 0), (0, {"timeout": 60}, 2), (0, {}, 3 * 16)],
)
def test_prefetch_bounds_how_far_ahead_a_map_runs(hundred, seconds, options, ahead):
    seen = []
    data = hundred.map(lambda row: seen.append(row["id"]) or time.sleep(seconds) or row)
    with feed(data, 1, threads=1, **options) as steps:
        for batch in itertools.islice(steps, 10 if seconds else 40):
            time.sleep(2 * seconds)
            assert max(seen) <= batch["id"][0] + ahead


def test_a_failure_within_a_job_comes_at_its_own_step_and_is_not_tried_again(hundred, all_light):
    failures = [ValueError("once")]

    def fail_once(row):
        if row["id"] == 41 and failures:
            raise failures.pop()
        return row

    steps = feed(hundred.map(fail_once), 2, threads=0)
    with pytest.raises(jf.RecordError, match="record 41"):
        list(steps)
    assert steps.step == 20
