import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxfeed.order.packing import Chunks, WholePlan


def whole_plan(lengths, width):
    return WholePlan.of(Chunks(lengths, width), [lengths], [width], None)


def rows_of_best_fit_decreasing(lengths, width):
    rooms = []
    for length in sorted(filter(None, lengths), reverse=True):
        room = min((room for room in rooms if room >= length), default=None)
        if room is not None:
            rooms.remove(room)
        rooms.append((room or width) - length)
    return len(rooms)


@given(st.lists(st.integers(0, 16), max_size=80))
def test_the_histogram_fit_needs_as_few_rows_as_best_fit_decreasing(lengths):
    plan = whole_plan(np.array(lengths, np.int64), 16)
    assert plan.rows == rows_of_best_fit_decreasing(lengths, 16)


def test_rows_do_not_come_sorted_by_length():
    plan = whole_plan(np.random.default_rng(0).integers(1, 200, 5000), 200)
    pieces = plan.pieces(np.arange(plan.rows), None)
    longest = pieces.size[np.flatnonzero(np.diff(pieces.row, prepend=-1))]
    assert abs(np.corrcoef(longest, np.arange(plan.rows))[0, 1]) < 0.1
