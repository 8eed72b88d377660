import gc
import io
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import soundfile

import jaxfeed as jf
from jaxfeed.feed.runtime import prefetch
from tests import helpers
from tests.helpers import assert_same, feed, real, take, wait_for

LOOP = """
    import os, signal, sys
    import jaxfeed as jf

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    data = jf.load(sys.argv[1]).map(lambda row: row | {"pid": os.getpid()})
    feed = jf.Feed(data, 4, repeat=True, workers=2, host=(0, 1))
    workers = set()
    for batch in feed:
        workers.add(batch["pid"][0])
        if len(workers) == 2:
            print(*workers, flush=True)
            sys.stdin.readline()
            raise RuntimeError("the loop failed")
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def resources():
    gc.collect()
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("jaxfeed")]
    return len(threads), len(psutil.Process().children()), helpers.descriptors()


@pytest.mark.parametrize(("options", "times"), [({"threads": 4}, 50), ({"workers": 1}, 8)])
def test_abandoned_feeds_leave_nothing(hundred, options, times):
    take(feed(hundred, 4, **options), 2)
    before = resources()
    for _ in range(times):
        assert real(take(feed(hundred, 4, **options), 2)) == list(range(8))
    wait_for(lambda: all(now <= was for now, was in zip(resources(), before, strict=True)))


@pytest.mark.parametrize("ending", ["exception", signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_their_parent(hundred, tmp_path, ending):
    command = [sys.executable, helpers.script(tmp_path, LOOP), f"{hundred}/.."]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as parent:
        workers = list(map(int, parent.stdout.readline().split()))
        assert real(feed(hundred, 10)) == list(range(100))  # two jobs share one dataset
        for pid in workers:  # so there is nothing that could be left behind
            assert not any("/dev/shm" in part.path for part in psutil.Process(pid).memory_maps())
        if ending != "exception":
            parent.send_signal(ending)
            parent.wait(10)
        errors = parent.communicate(timeout=10)[1]
    assert len(workers) == 2
    wait_for(lambda: all(map(is_gone, workers)), 10)
    assert "Warning" not in errors and errors.count("Traceback") == (ending != signal.SIGKILL)


@pytest.mark.parametrize("load", [np.zeros(1000), bytes(2_000_000)], ids=["arrays", "large bytes"])
def test_a_killed_worker_is_an_error_and_no_batch_is_lost(hundred, load):
    data = hundred.map(lambda row: row | {"pid": os.getpid(), "load": load})
    with feed(data, 4, workers=2) as batches:
        found = take(batches, 2)
        os.kill(int(found[0]["pid"][0]), signal.SIGKILL)
        with pytest.raises(jf.WorkerError, match="SIGKILL.*memory"):
            for batch in batches:
                found.append(batch)
        assert batches.step == len(found)
        found += batches
    assert np.concatenate([batch["id"] for batch in found]).tolist() == list(range(100))


def stuck_at_record_9(data, release):
    def nap(row):
        while row["id"] == 9 and not os.path.exists(release):
            time.sleep(0.05)
        return row

    return data.map(nap)


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 2}, {"workers": 1}])
def test_a_timeout_says_which_step_and_stage(hundred, tmp_path, options, request):
    request.addfinalizer((tmp_path / "go").touch)
    with feed(stuck_at_record_9(hundred, tmp_path / "go"), 4, timeout=2, **options) as batches:

        def is_named():  # on a busy machine, a worker's start can time out first
            with pytest.raises(jf.WorkerError, match="waited 2 s") as caught:
                list(batches)
            return "step 2, at stage: map nap" in str(caught.value)

        wait_for(is_named, 60)
        assert batches.step == 2


def test_a_stall_is_warned_of(hundred, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(prefetch, "STALL_SECONDS", 0.3)
    threading.Timer(1.5, (tmp_path / "go").touch).start()
    assert real(feed(stuck_at_record_9(hundred, tmp_path / "go"), 4)) == list(range(100))
    assert "step 2, at stage: map nap" in caplog.text


def test_a_worker_that_uses_jax_stays_off_the_accelerator(hundred, monkeypatch):
    def transform(row):
        import jax.numpy as jnp

        return {"id": np.asarray(jnp.asarray(row["id"]) + 1), "on": os.environ["JAX_PLATFORMS"]}

    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    with feed(hundred.map(transform), 2, workers=1) as batches:
        assert_same(take(batches, 1)[0]["on"], ["cpu", "cpu"])


def test_a_module_that_starts_workers_on_import_is_told_to_add_a_guard(hundred, tmp_path):
    source = f"""
        import jaxfeed as jf

        def transform(row):
            return row

        list(jf.Feed(jf.load("{hundred}/..").map(transform), 4, workers=1, host=(0, 1)))
    """
    helpers.python(helpers.script(tmp_path, source))  # a main script is not run again
    done = helpers.python("-c", "import script", cwd=tmp_path, check=False)
    assert done.returncode and 'if __name__ == "__main__"' in done.stderr


def test_an_error_in_a_worker_keeps_its_traceback(hundred):
    def divide(row):
        return {"id": 1 // int(row["id"] - 5)}

    with feed(hundred.map(divide), 4, workers=1) as batches:
        with pytest.raises(jf.RecordError, match="record 5") as caught:
            list(batches)
        assert batches.step == 1 and caught.value.records == (5,)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert "in divide" in str(caught.value.__cause__.__cause__)


def test_a_transform_that_cannot_travel_is_named(hundred):
    lock = threading.Lock()
    with pytest.raises(jf.InputError, match="workers=0"):
        list(feed(hundred.map(lambda row: lock and row), 4, workers=1))


def test_large_records_come_soon_and_in_memory_that_does_not_grow_with_the_data(store, shared):
    samples, rate = soundfile.read(shared / "audio/codecs/test_audio_44100.wav")
    soundfile.write(flac := io.BytesIO(), samples, rate, format="FLAC")
    schema, memory = dict.fromkeys(("mix", "vocals"), jf.fields.Audio()), []
    for count in (24, 240):
        data = store([dict.fromkeys(schema, flac.getvalue())] * count, schema=schema)
        others = set(psutil.Process().children())
        with feed(data, 8, shuffle=True, repeat=True, workers=4, timeout=30) as batches:
            for _, batch in zip(range(30), batches, strict=False):
                assert batch["vocals"].shape == (8, 202_311, 2)
            workers = set(psutil.Process().children()) - others
            status = [open(f"/proc/{worker.pid}/status").read() for worker in workers]  # noqa: SIM115
            memory.append(max(int(text.split("VmHWM:")[1].split()[0]) for text in status))
    assert len(workers) == 4 and memory[1] < 1.5 * memory[0]


def test_stats_count_what_was_handed_over(hundred):
    batches = feed(jf.interleave({"a": hundred, "b": hundred[:10]}).map(dict), 8)
    list(batches)
    stats = batches.stats()
    assert (stats["batches"], stats["rows_per_source"]) == (14, {"a": 100, "b": 10})
    assert stats["wait_seconds"] > 0 and stats["stage_seconds"].keys() >= {"read", "map dict"}


def test_a_warning_in_a_worker_reaches_the_programs_logger(hundred, caplog, capfd):
    data = hundred.map(lambda row: {"x": 0.5 if row["id"] % 2 else 1})
    with jf.Feed(data, 2, host=(0, 2), workers=1) as batches:
        take(batches, 1)
    assert "had to read all rows" in caplog.text and not capfd.readouterr().err


def test_a_prefetch_past_the_limit_is_refused(hundred):
    with pytest.raises(jf.InputError, match="prefetch must be at most 4096"):
        feed(hundred, 2, prefetch=10**9)
