"""Control groups are trees of files that the tests write."""

import os

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.files.local.mapping import Mapping
from jaxfeed.support import machine
from tests import helpers

VERSION_2 = "30 20 0:26 {root} {mount} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
VERSION_1 = (
    "31 20 0:27 {root} {mount}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 20 0:28 {root} {mount}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 20 0:29 {root} {mount}/memory rw - cgroup cgroup rw,memory\n"
    "34 20 0:30 {root} {mount}/unified rw - cgroup2 cgroup2 rw\n"
)


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Puts this process in a group of a machine with 64 cores."""

    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def enter(version, group, files, root="/"):
        mount = str(tmp_path / "my groups").replace(" ", r"\040")
        mounts = VERSION_2 if version == 2 else VERSION_1
        write(tmp_path / "proc/self/mountinfo", mounts.format(root=root, mount=mount))
        lines = "0::{0}\n" if version == 2 else "4:cpuset:/\n3:memory:{0}\n2:cpu,cpuacct:{0}\n0::/"
        write(tmp_path / "proc/self/cgroup", lines.format(group))
        for name, text in files.items():
            write(tmp_path / "my groups" / name, f"{text}\n")
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
        monkeypatch.setattr(machine, "_PROC", tmp_path / "proc")

    return enter


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("version", "group", "root", "files", "expected"),
    [
        (2, "/", "/", {"cpu.max": "400000 100000"}, 4),
        (2, "/", "/", {"cpu.max": "max 100000"}, 64),
        (2, "/", "/", {"cpu.max": "125000 50000"}, 3),
        (2, "/", "/", {"cpu.max": "10000 100000"}, 1),
        (2, "/", "/", {"cpu.max": "12800000 100000"}, 64),
        (2, "/a/b:c", "/", {"a/cpu.max": "200000 100000", "a/b:c/cpu.max": "800000 100000"}, 2),
        (2, "/a", "/", {"other/cpu.max": "200000 100000"}, 64),
        (1, "/docker/a", "/docker/a", quota("cpu", 300_000), 3),
        (1, "/pod/a", "/", quota("cpu/pod", 500_000) | quota("cpu/pod/a", -1), 5),
        (1, "/", "/", quota("cpu", -1), 64),
    ],
)
def test_cores_follow_the_tightest_quota(container, version, group, root, files, expected):
    container(version, group, files, root)
    assert machine.cores() == expected


@pytest.mark.parametrize(
    ("version", "files"),
    [
        (2, {"a/memory.max": 4096, "a/b/memory.max": "max"}),
        (2, {"a/b/memory.max": 8192, "a/b/memory.high": 4096}),
        (1, {"memory/a/memory.limit_in_bytes": 4096, "memory/a/b/memory.limit_in_bytes": 2**63}),
    ],
)
def test_data_beyond_a_containers_memory_is_not_mapped(container, hundred, version, files):
    container(version, "/a/b", files)
    assert machine.memory() == 4096
    shard = helpers.shards_of(hundred)[0]
    assert Mapping.create([str(shard)], [shard.stat().st_size]) is None


def test_default_threads_follow_the_quota(container, tmp_path):
    rows, schema = [{"image": np.zeros((8, 8, 3), np.uint8)}] * 8, {"image": jf.fields.Image()}
    images = jf.convert(rows, tmp_path / "images", schema=schema)
    container(2, "/", {"cpu.max": "300000 100000"})
    with jf.Feed(images, 4, host=(0, 1)) as feed:
        assert feed.stats()["threads"] == 3


def test_without_control_groups_the_whole_machine_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "_PROC", tmp_path)
    assert machine.cores() == len(os.sched_getaffinity(0))
    assert machine.memory() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_asking_imports_no_jax():
    code = "import sys; from jaxfeed.support.machine import cores; cores(); print(*sys.modules)"
    assert "jax" not in helpers.python("-c", code).stdout.split()
