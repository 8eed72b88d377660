import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxfeed.support import bulk


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 3)), max_size=12))
def test_runs_are_laid_out_as_numpy_would(runs):
    sizes, values = np.array(runs, np.int64).reshape(-1, 2).T
    assert bulk.repeat_until(values, sizes.cumsum()).tolist() == values.repeat(sizes).tolist()
    counted = [place if value else 0 for size, value in runs for place in range(size)]
    assert bulk.count_up(sizes, values == 0).tolist() == counted
