"""The cache under several writers, and where it cannot be used."""

import errno
import fcntl
import os
import signal
import tempfile
import threading

import pytest
from array_record.python.array_record_module import ArrayRecordWriter

import jaxfeed as jf
from jaxfeed.files.remote import cache as caching
from jaxfeed.files.remote.cache import Cache
from tests import helpers
from tests.helpers import feed, real
from tests.web_server import WebServer


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    jf.convert([{"id": number, "data": bytes(500)} for number in range(256)], folder / "data")
    writer = ArrayRecordWriter(str(folder / "plain.array_record"), "group_size:1")
    for number in range(5):
        writer.write(bytes([number]))
    writer.close()
    with WebServer(folder) as server:
        yield server


def key(number):
    return f"{number:02x}" * 16


def stored_bytes(cache):
    return sum(
        os.path.getsize(f"{folder}/{name}")
        for folder, _, names in os.walk(cache.folder)
        for name in names
        if name != "usage"
    )


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("fault", ["unwritable", "no flock", "full", "no temporary folder"])
def test_reads_go_on_without_a_cache_with_one_warning(served, tmp_path, monkeypatch, caplog, fault):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    if fault == "no flock":
        monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    elif fault == "full":
        monkeypatch.setattr(os, "replace", failing(errno.ENOSPC))
    else:
        (tmp_path / "home").touch()  # not even root can make a folder in a file
    if fault == "no temporary folder":
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "home"))
    data = jf.load(f"{served.url}/data")
    for shuffle in (True, "blocks"):
        assert sorted(real(feed(data, 64, shuffle=shuffle))) == list(range(256))
    plain = jf.load(f"{served.url}/plain.array_record")
    assert [bytes(*row.values()) for row in plain] == [bytes([number]) for number in range(5)]
    (warning,) = caplog.messages
    assert f"Cannot use the cache {tmp_path}/home" in warning


def test_workers_give_one_warning_together(served, tmp_path, caplog, capfd):
    (tmp_path / "home").touch()
    data = jf.load(f"{served.url}/data", cache_dir=tmp_path / "home")
    with feed(data, 32, shuffle=True, workers=2) as batches:
        assert sorted(real(batches)) == list(range(256))
    assert (caplog.text + capfd.readouterr().err).count("Cannot use the cache") == 1


def test_a_read_only_cache_is_still_read(served, tmp_path, monkeypatch):
    rows = list(jf.load(f"{served.url}/data", cache_dir=tmp_path))
    for name in ("utime", "open"):
        monkeypatch.setattr(os, name, failing(errno.EROFS))
    served.requests = 0
    assert list(jf.load(f"{served.url}/data", cache_dir=tmp_path)) == rows
    assert served.requests == 0


def test_a_disk_that_fills_during_a_download_costs_only_the_cached_copy(tmp_path):
    def download(file):
        file.write(b"abc")
        if "jaxfeed-cache" in str(file.name):
            failing(errno.ENOSPC)()

    cache = Cache.create(tmp_path)
    with cache.open(key(1), 3, download) as file:
        assert file.read() == b"abc"
    assert stored_bytes(cache) == 0


def test_a_cache_is_tried_again_after_a_rest(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    cache = Cache.create(tmp_path / "home")
    cache.put({key(1): b"a"})
    (tmp_path / "home").unlink()
    monkeypatch.setattr(caching, "_REST_SECONDS", 0)
    cache.put({key(1): b"a"})
    assert cache.get(key(1)) == b"a"


def test_a_process_that_is_stuck_with_the_locks_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(caching.TimeLimits, "stall_seconds", 0.05)
    cache = Cache.create(tmp_path)
    with cache.lock(key(1), 3), open(f"{cache.folder}/usage", "w") as usage:
        fcntl.flock(usage, fcntl.LOCK_EX)
        with cache.open(key(1), 3, lambda file: file.write(b"abc")) as file:
            assert file.read() == b"abc"


def test_bytes_that_are_promised_but_not_yet_written_count_against_the_limit(tmp_path):
    cache = Cache.create(tmp_path, 1000)

    def download(file):
        for number in range(2, 12):  # meanwhile others fill the cache, and count it afresh
            cache.put({key(number): bytes(200)})
        file.write(bytes(500))

    cache.open(key(1), 500, download).close()
    assert cache.has(key(1)) and cache.has(key(11)) and stored_bytes(cache) <= 1000


def test_many_writers_keep_the_limit(tmp_path):
    cache, together, totals = Cache.create(tmp_path, 1000), threading.Barrier(6), []

    def write(writer):  # each opens the locks anew, as a process does
        for turn in range(30):
            cache.put({key(40 * writer + turn): bytes(150), key(40 * writer + 39): bytes(150)})
            if together.wait() == 0:
                totals.append(stored_bytes(cache))
            together.wait()

    threads = [threading.Thread(target=write, args=[writer]) for writer in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(totals) == 30 and 0 < max(totals) <= 1000


def test_the_room_of_a_killed_writer_is_taken_back(tmp_path):
    code = f"""if True:
        import os
        from jaxfeed.files.remote.cache import Cache

        def download(file):
            os.write(file.fileno(), bytes(800))
            os.kill(os.getpid(), 9)

        Cache.create({str(tmp_path)!r}, 1000).open({key(1)!r}, 900, download)
    """
    assert helpers.python("-c", code, check=False).returncode == -signal.SIGKILL
    cache = Cache.create(tmp_path, 1000)
    cache.put({key(2): bytes(700)})
    assert cache.has(key(2)) and stored_bytes(cache) == 700
