import numpy as np
import pytest

import jaxfeed as jf


@pytest.mark.parametrize("names", [{"cat", "dog"}, {"dog": 1, "cat": 0}])
def test_classes_need_an_order_that_is_their_numbers(names):
    with pytest.raises(jf.InputError, match="Pass a list"):
        jf.fields.Label(names)
    assert jf.fields.Label({"dog": 0, "cat": 1}).names == ["dog", "cat"]


def test_a_map_may_round_a_time_but_not_overflow_it():
    def declared(time, dtype):
        schema = {"t": jf.fields.Array(dtype)}
        data = jf.from_arrays({"x": np.arange(1)})
        return data.map(lambda _: {"t": np.datetime64(time)}, schema=schema)[0]["t"]

    assert declared("2020-01-01T00:00:00.5", "M8[s]") == np.datetime64("2020-01-01")
    for dtype in ("M8[ns]", "m8[D]"):
        with pytest.raises(jf.RecordError, match="declared as"):
            declared("9999-12-31", dtype)
