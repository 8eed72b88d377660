"""What a forked child inherits. Each case forks in a process of its own, away from JAX."""

import jaxfeed as jf
from tests import helpers
from tests.web_server import WebServer

PRELUDE = """
import contextlib, faulthandler, os, signal, sys, threading
import jaxfeed as jf

@contextlib.contextmanager
def held_by_another_thread(*locks):
    has_them, done = threading.Event(), threading.Event()

    def hold():
        with contextlib.ExitStack() as stack:
            for lock in locks:
                stack.enter_context(lock)
            has_them.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    has_them.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()

def in_a_fork(function):
    if not (pid := os.fork()):
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(100)
        try:
            print(function(), flush=True)
        except jf.StorageError as error:
            print(error, flush=True)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
"""


def run(source, *arguments):
    return helpers.python("-c", PRELUDE + source, *arguments).stdout.splitlines()


REMOTE = """
from jaxfeed.files.remote import clients

in_a_fork(lambda: jf.load(sys.argv[1])[1]["id"])
data = jf.load(sys.argv[1], cache_dir=sys.argv[2])
data[0]
with held_by_another_thread(clients._lock.held):
    in_a_fork(lambda: data[0]["id"])
    in_a_fork(lambda: data[9]["id"])
    in_a_fork(lambda: jf.load(sys.argv[1]))
print(data[9]["id"])
"""


def test_a_remote_dataset_works_in_a_fork_or_raises_at_once(tmp_path):
    jf.convert([{"id": number, "data": bytes(99_000)} for number in range(10)], tmp_path / "data")
    with WebServer(tmp_path) as server:
        unused, cached, *refused, parent = run(REMOTE, f"{server.url}/data", tmp_path / "cache")
    assert (unused, cached, parent) == ("1", "0", "9")
    assert len(refused) == 2 and all('"spawn"' in line for line in refused)


LOCAL = """
from pathlib import Path
import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter
from jaxfeed.storage.foreign.array_records import ArrayRecords
from jaxfeed.files.listing import find_file
from jaxfeed.files.local import mapping
from jaxfeed.files.local.shards import OPEN_FILES
from jaxfeed.files.remote.cache import Cache

stored = jf.load(sys.argv[1])
stored[0]
path, rng = sys.argv[2] + "/plain.array_record", np.random.default_rng(0)
records = [rng.bytes(3000) for _ in range(300)]
writer = ArrayRecordWriter(path, "group_size:1")
for record in records:
    writer.write(record)
writer.close()
plain = ArrayRecords([find_file(path)], Cache.create())

def is_right(numbers):
    return plain.read(np.array(numbers)) == [records[number] for number in numbers]

is_right([0]), is_right(range(1, 200))
# ArrayRecord has just started threads of its own, whose locks we cannot renew in a child.
while sum(") R " in each.read_text() for each in Path("/proc/self/task").glob("*/stat")) > 1:
    os.sched_yield()
locks = [OPEN_FILES._lock, OPEN_FILES.get(plain, 0, None)._lock]
locks += [each._files._lock for each in mapping._live]
with held_by_another_thread(*(lock.held for lock in locks)):
    in_a_fork(lambda: (int(stored[99]["id"]), is_right([290, 7]), is_right(range(50, 250))))
print(all(is_right([number]) for number in range(200, 300)))
"""


def test_local_files_are_read_in_a_fork_whatever_the_parent_was_doing(tmp_path):
    jf.convert(helpers.numbered(100), tmp_path / "data", shard_records=30)
    assert run(LOCAL, tmp_path / "data", tmp_path) == ["(99, True, True)", "True"]


FILE_LOCKS = """
from jaxfeed.files.stores import open_store

store, (wait, wake) = open_store(sys.argv[1]), os.pipe()
if not (holder := os.fork()):
    with held_by_another_thread(store.lock(shared=False)):
        started, has_started = os.pipe()
        if not os.fork():  # outlives the holder, which dies with the lock
            os.close(wake)
            os.write(has_started, b"x")
            os.read(wait, 1)
        else:
            os.read(started, 1)
        os._exit(0)
os.waitpid(holder, 0)
with store.lock(shared=False):
    print("locked")
"""


def test_a_fork_does_not_keep_its_parents_lock_on_a_folder(tmp_path):
    assert run(FILE_LOCKS, tmp_path) == ["locked"]
