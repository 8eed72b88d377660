"""No window takes steps for neighbours that are apart in time."""

import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from tests.helpers import feed

PAIRS = {"offsets": {"step": [0, 1]}, "over": "records", "edges": "drop"}


@pytest.fixture(scope="module")
def sensors(store):
    """Stored by time, so the two episodes take turns."""
    return store({"sensor": name, "step": step} for step in range(12) for name in "ba")


def pairs(windows):
    return [(row["sensor"], *row["step"].tolist()) for row in windows]


@settings(max_examples=40)
@given(st.permutations(range(24)), st.integers(14, 24))
def test_windows_follow_time_and_stop_at_its_gaps(sensors, order, count):
    data = sensors.select(order[:count])
    rows = [(row["sensor"], int(row["step"])) for row in data]
    windows = data.windows(
        {"step": [-1, 0, 1]}, over="records", by="sensor", time="step", interval=1
    )
    names = list(dict.fromkeys(name for name, _ in rows))
    expected = sorted(rows, key=lambda row: (names.index(row[0]), row[1]))
    origins = feed(windows, count).explain(0)
    for (name, step), row, origin in zip(expected, windows, origins, strict=True):
        is_there = [(name, step + offset) in rows for offset in (-1, 0, 1)]
        assert (row["sensor"], row["step_valid"].tolist()) == (name, is_there)
        assert row["step"].tolist() == [step - is_there[0], step, step + is_there[2]]
        assert origin.records[0] == 2 * step + (name == "a")
        assert origin.time_step == sum(n == name and s < step for n, s in rows)


@pytest.mark.parametrize(
    ("time_of", "interval"),
    [
        (lambda step: np.uint8(3 * step), 3),
        (lambda step: np.float32(round(100 + step / 30, 3)), 1 / 30),
        (lambda step: np.datetime64("2020-02-28T22", "h") + step, datetime.timedelta(hours=1)),
        (lambda step: np.datetime64("2020-01-01", "ms") + 500 * step, 0.5),
        (lambda step: (np.datetime64("2020-01") + step).astype("M8[D]"), np.timedelta64(1, "M")),
        (lambda step: (np.datetime64("2020-02") + step).astype("M8[D]") - 1, 30 * 86400),
        (lambda step: np.datetime64("2020-01-01", "ms") + 60_000 * step + step % 3 * 9, 60),
        (lambda step: round(step * 1000 / 30), 1000 / 30),
    ],
)
def test_times_of_every_kind(store, time_of, interval):
    data = store({"sensor": "a", "step": n, "t": time_of(n)} for n in (6, 0, 1, 2, 5, 3, 9))
    for given_interval in (None, interval):
        found = pairs(data.windows(**PAIRS, time="t", interval=given_interval))
        assert found == [("a", n, n + 1) for n in (0, 1, 2, 5)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": "step"}, "Rows 0 and 1 are of one episode.*by="),
        ({"time": "sensor"}, "number or timestamp"),
        ({"time": "step", "by": "sensor", "interval": 60}, "nearest are 1 apart"),
        ({"time": "step", "by": "sensor", "interval": "1h"}, "a number above 0"),
        ({"interval": 1}, "needs time"),
        ({"time": "step", "over": "field"}, 'time is for over="records"'),
    ],
)
def test_times_that_give_no_order_are_refused(sensors, options, words):
    with pytest.raises(jf.InputError, match=words):
        sensors.windows(**PAIRS | options)


def test_without_time_only_whole_stretches_and_strides_pass(sensors, store):
    steps, by_sensor = sensors.column("step"), np.argsort(sensors.column("sensor"), kind="stable")
    in_order = sensors.select(by_sensor)
    for data, count in [
        (in_order, 22),
        (in_order[3:-2], 17),
        (in_order.select(steps[by_sensor] % 3 == 0), 6),
        (sensors.filter(lambda row: row["sensor"] == "a" and 2 < row["step"] < 9).map(dict), 5),
        (jf.concat([in_order[:4], in_order[4:9]]), 8),
    ]:
        assert len(data.windows(**PAIRS, by="sensor")) == count
    alone = store({"sensor": "a", "step": step} for step in range(9))
    for data, by in [
        (in_order.select(steps[by_sensor] != 4), "sensor"),
        (in_order.filter(lambda row: row["step"] != 4).map(dict), "sensor"),
        (alone.split({"a": 0.7, "b": 0.3})["a"], None),
        (jf.concat([alone[:3], alone[4:]]), None),
        (jf.concat([alone[:3], sensors.keep("sensor", "step")[:3]]), None),
    ]:
        with pytest.raises(jf.InputError, match="middle of an episode.*time="):
            data.windows(**PAIRS, by=by)


def test_a_map_may_parse_the_times(store):
    data = store({"sensor": "a", "step": n, "t": f"2024-03-0{n}T00:00+01:00"} for n in (2, 1, 4))
    parsed = data.map(lambda row: row | {"t": datetime.datetime.fromisoformat(row["t"])})
    assert pairs(parsed.windows(**PAIRS, time="t")) == [("a", 1, 2)]


def test_an_episode_of_another_rate_does_not_vanish(store):
    rates = {"fast": range(60), "slow": range(0, 60, 5)}
    data = store({"sensor": name, "step": step} for name in rates for step in rates[name])
    with pytest.raises(jf.InputError, match="episode of row 60 has other steps"):
        data.windows(**PAIRS, by="sensor", time="step")
