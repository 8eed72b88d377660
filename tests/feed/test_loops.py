"""Loops that interrupt a feed, share it, fork it or copy it."""

import copy
import json
import pickle
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import jaxfeed as jf
from jaxfeed.feed.sampling.streams import Mixture
from tests import helpers
from tests.helpers import assert_same, feed, real, take

INTERRUPTS = """
    import json, sys
    import jaxfeed as jf
    from benchmarks.interrupts import interrupted

    data = jf.load(sys.argv[1])
    ways = [(data, {}), (data, {"threads": 0}), (data.map(dict), {}), (data, {"workers": 1})]
    feeds = [jf.Feed(rows, 4, repeat=True, host=(0, 1), **more) for rows, more in ways]
    print(json.dumps([interrupted(feed, len(data), 400) for feed in feeds]))
"""

FORKS = """
    import os, sys
    import jaxfeed as jf

    def in_a_child(feed):
        if not (pid := os.fork()):
            try:
                print(next(iter(feed))["id"][0], flush=True)
            except jf.WorkerError as error:
                print("refused" if "forked" in str(error) else error, flush=True)
            feed.close()
            os._exit(0)
        os.waitpid(pid, 0)

    for options in ({"threads": 2}, {"workers": 1}, {"threads": 0}):
        feed = jf.Feed(jf.load(sys.argv[1]), 4, host=(0, 1), **options)
        next(iter(feed))
        in_a_child(feed)
        print(len(list(feed)), flush=True)
        feed.close()
        in_a_child(feed)
"""


def test_after_an_interrupt_the_batch_is_still_that_of_the_step(hundred):
    source = textwrap.dedent(INTERRUPTS)
    printed = helpers.python("-c", source, f"{hundred}/..", cwd=helpers.ROOT).stdout
    for interrupts, _, wrong in json.loads(printed):
        assert (interrupts, wrong) == (400, 0)
    assert sum(given for _, given, _ in json.loads(printed)) > 100


def test_a_batch_of_another_step_is_an_error(hundred, monkeypatch):
    batches = feed(hundred, 4)
    prefetcher = batches._cursor._prefetcher
    monkeypatch.setattr(prefetcher, "take", lambda step, end: prefetcher.build_one(step + 1))
    with pytest.raises(AssertionError, match="stands at step 0, but has built step 1"):
        next(iter(batches))
    assert batches.step == 0


@pytest.mark.parametrize("repeat", [False, True])
def test_threads_that_share_an_iterator_get_each_step_once(repeat):
    class Numbers:
        def __len__(self):
            return 4000

        def __getitem__(self, index):
            return {"id": index}

    shared = iter(feed(jf.from_source(Numbers(), "numbers"), 1, repeat=repeat))

    def consume(_):
        batches = (next(shared, None) for _ in range(1000 if repeat else 4000))
        return [int(batch["id"][0]) for batch in batches if batch]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(sum(pool.map(consume, range(4)), [])) == list(range(4000))


def test_closing_from_another_thread_ends_the_wait(hundred):
    started, release = threading.Event(), threading.Event()
    batches = feed(hundred.map(lambda row: started.set() or release.wait() and row), 4)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(next, iter(batches))
        started.wait()
        helpers.wait_for(lambda: batches._cursor._prefetcher._tasks)
        batches.close()
        assert "closed" in str(waiting.exception())
    release.set()
    assert real(batches) == list(range(100))


def test_a_second_iterator_leaves_an_endless_loop_running(hundred, caplog):
    batches, found = feed(hundred, 10, repeat=True), []
    for batch in batches:
        found.append(batch)
        if batches.step == 2:
            found.append(next(iter(batches)))
        if batches.step == 10:
            batches.close()
    assert real(found) == list(range(100)) and not caplog.text


def test_a_second_iterator_ends_a_finite_loop_with_a_warning(hundred, caplog):
    batches = feed(hundred, 10)
    finished = iter(batches)
    assert len(list(finished)) == 10
    for _ in batches:
        next(iter(batches))
    assert batches.step == 12 and list(finished) == []
    assert caplog.text.count("ends early, at step 12") == len(caplog.records) == 1


def test_a_forked_child_is_told_at_once_and_leaves_its_parent_alone(hundred, tmp_path):
    printed = helpers.python(helpers.script(tmp_path, FORKS), f"{hundred}/..").stdout
    assert printed.split() == ["refused", "24", "0"] * 2 + ["4", "24", "0"]


@pytest.mark.parametrize("options", [{}, {"workers": 1}])
def test_a_started_feed_pickles_and_copies_with_a_position_of_its_own(hundred, options):
    with feed(hundred.map(dict), 4, shuffle=True, **options) as batches:
        take(batches, 3)
        twins = [pickle.loads(pickle.dumps(batches)), copy.copy(batches), copy.deepcopy(batches)]
        expected = list(batches)
    for twin in twins:
        with twin:
            assert_same(list(twin), expected)


def test_blocks_plan_as_little_after_many_changes_of_weights_as_after_few(hundred, monkeypatch):
    draws, draw_from = [], Mixture.draw_from
    monkeypatch.setattr(Mixture, "draw_from", lambda *a: draws.append(1) or draw_from(*a))
    sources, state, costs = {"a": hundred[:50], "b": hundred[50:]}, None, []
    for change in range(60):
        mixed = jf.mix(sources, {"a": 2 + change % 2, "b": 2})
        batches = feed(mixed, 4, shuffle="blocks", on_change="continue", threads=0)
        batches.set_state(state or batches.get_state())
        draws.clear()
        take(batches, 10)
        costs.append(len(draws))
        state = batches.get_state()
    assert max(costs[40:]) <= max(costs[:20]) <= 32
