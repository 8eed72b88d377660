"""The default number of threads follows the time that jobs take, and changes no batch."""

import collections
import itertools
import threading
import time

import pytest

from jaxfeed.feed import feed as feed_module
from jaxfeed.workers.tuning import ThreadChoice, Timing
from tests.helpers import feed, wait_for


def simulate(choice, speed, seconds, busy_cores=1):
    """The mean speed of a pool that does `speed[threads]` jobs a second."""
    jobs = spent = 0
    while spent < seconds:
        each = 1 / speed[choice.allowed]
        choice.add(Timing(1, 1, each, each * min(busy_cores, choice.allowed)))
        jobs, spent = jobs + 1, spent + each
    return jobs / spent


@pytest.mark.parametrize(
    ("speed", "best"),
    [
        ({16: 100, 8: 100, 4: 102, 2: 110, 1: 300}, 1),
        ({16: 150, 8: 200, 4: 300, 2: 200, 1: 100}, 4),
        ({16: 16, 8: 8, 4: 4, 2: 2, 1: 1}, 16),
        ({16: 100, 8: 101, 4: 99, 2: 102, 1: 100}, 16),
    ],
)
def test_it_settles_on_the_fastest_and_its_trials_cost_little(speed, best):
    choice = ThreadChoice(16)
    assert simulate(choice, speed, 100) > 0.97 * speed[best]
    assert choice.best == best


def test_it_follows_work_that_changes():
    choice = ThreadChoice(2)
    for speed, best in [({2: 100, 1: 200}, 1), ({2: 200, 1: 100}, 2), ({2: 100, 1: 200}, 1)]:
        simulate(choice, speed, 30)
        assert choice.best == best


def test_a_choice_that_turns_out_slow_is_soon_made_again():
    choice = ThreadChoice(2)
    simulate(choice, {2: 100, 1: 100}, 0.3)
    assert choice.best == 2
    simulate(choice, {2: 30, 1: 100}, 0.6)
    assert choice.best == 1


def test_threads_that_all_compute_are_never_held_back():
    assert simulate(ThreadChoice(4), {4: 64}, 30, busy_cores=4) == 64


def slow_in_company():
    running = collections.deque()

    def function(row):
        running.append(None)
        time.sleep(0.001)
        time.sleep(0.05 if len(running) > 1 else 0)
        running.pop()
        return row

    return function


@pytest.mark.parametrize("workers", [0, 1])
def test_a_feed_drops_threads_that_slow_it_down_and_says_so(hundred, monkeypatch, workers):
    monkeypatch.setattr(feed_module, "pick_threads", lambda spec, workers: 2)
    data, before = hundred.map(slow_in_company()), set(threading.enumerate())
    with feed(data, 2, repeat=True, workers=workers) as batches:
        assert batches.stats()["threads"] == 2
        for step, batch in enumerate(itertools.islice(batches, 2000)):
            assert batch["id"].tolist() == [2 * step % 100, (2 * step + 1) % 100]
            if batches.stats()["threads"] == 1:
                break
    assert batches.stats()["threads"] == 1
    wait_for(lambda: set(threading.enumerate()) <= before)


def test_threads_that_the_user_has_set_all_stay_in_use(hundred):
    with feed(hundred.map(slow_in_company()), 1, threads=2, repeat=True) as batches:
        assert {batches.stats()["threads"] for _ in itertools.islice(batches, 40)} == {2}
