"""Raises `KeyboardInterrupt` at random moments inside a feed's `next`."""

import random
import signal
import threading

import numpy as np


def interrupted(feed, rows, count):
    """Gives the interrupts, the batches, and how many of those were not that of `feed.step`.

    The feed repeats the ids from 0 to `rows` in order.
    """
    rng, batches, is_armed = random.Random(0), iter(feed), False
    size = len(next(batches)["id"])

    def interrupt(number, frame):
        if is_armed:
            raise KeyboardInterrupt

    assert threading.current_thread() is threading.main_thread()
    earlier = signal.signal(signal.SIGALRM, interrupt)
    interrupts = given = wrong = 0
    try:
        while interrupts < count:
            step = feed.step
            try:
                is_armed = True
                signal.setitimer(signal.ITIMER_REAL, 10 ** rng.uniform(-6, -3.5))
                batch = next(batches)
                is_armed = False
            except KeyboardInterrupt:
                is_armed = False
                interrupts += 1
                continue
            expected = np.arange(step * size, (step + 1) * size) % rows
            given += 1
            wrong += feed.step != step + 1 or not np.array_equal(batch["id"], expected)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    return interrupts, given, wrong
