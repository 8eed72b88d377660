"""A filter runs in this process, in order, unless workers are asked for."""

import os

import pytest

import jaxfeed as jf
from jaxfeed.datasets.views import select


def test_workers_give_what_one_process_gives(hundred):
    parent = os.getpid()
    kept = hundred.filter(lambda row: row["id"] % 2 and os.getpid() != parent, workers=2)
    assert kept.fingerprint == hundred.filter(lambda row: row["id"] % 2).fingerprint


def test_a_long_scan_sees_all_rows_in_order_and_names_save_view(hundred, caplog, monkeypatch):
    monkeypatch.setattr(select, "_LONG_SECONDS", 0)
    seen = set()
    kept = hundred.filter(lambda row: (key := row["id"] % 57) not in seen and not seen.add(key))
    assert kept.column("id").tolist() == list(range(57))
    assert caplog.text.count("save_view") == 1 and "workers=" in caplog.text


def test_a_failure_in_a_worker_names_its_record(hundred):
    with pytest.raises(jf.RecordError, match="record 77") as caught:
        hundred.filter(lambda row: 1 / (int(row["id"]) - 77), workers=1)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
