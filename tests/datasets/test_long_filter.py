"""A long filter runs in workers, and gives what one process gives."""

import os
import random
import threading

import pytest

import jaxfeed as jf
from jaxfeed.datasets import filtering


@pytest.fixture(autouse=True)
def _every_filter_is_long(monkeypatch):
    monkeypatch.setattr(filtering, "_TRIAL_SECONDS", 0)
    monkeypatch.setattr(filtering, "_LONG_SECONDS", 0)
    monkeypatch.setattr(filtering, "cores", lambda: 2)


def test_workers_do_most_rows_and_the_log_names_save_view(hundred, caplog):
    parent = os.getpid()
    kept = hundred.filter(lambda row: row["id"] % 2 and (row["id"] < 16 or os.getpid() != parent))
    assert kept.column("id").tolist() == list(range(1, 100, 2))
    assert "save_view" in caplog.text and "one process" not in caplog.text


def test_a_function_that_remembers_rows_sees_them_all_in_order(hundred, caplog):
    seen = set()

    def is_new(row):
        key = int(row["id"]) if row["id"] < 50 else int(row["id"]) % 7 + 100
        return key not in seen and not seen.add(key)

    assert hundred.filter(is_new).column("id").tolist() == list(range(57))
    assert len(seen) == 57 and "one process" in caplog.text


def test_seeded_global_draws_stay_those_of_one_process(hundred):
    random.seed(0)
    kept = hundred.filter(lambda row: row["id"] < 16 or random.random() < 0.5)
    random.seed(0)
    assert kept.column("id").tolist() == [n for n in range(100) if n < 16 or random.random() < 0.5]


def test_a_function_that_cannot_be_copied_runs_here(hundred, caplog):
    lock = threading.Lock()
    assert len(hundred.filter(lambda row: not lock.locked() and row["id"] < 70)) == 70
    assert "cannot be copied" in caplog.text


def test_a_failure_in_a_worker_names_its_record(hundred):
    with pytest.raises(jf.RecordError, match="record 77") as caught:
        hundred.filter(lambda row: 1 / (int(row["id"]) - 77))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
