"""A second run does nothing if it is identical, and never gives a stale dataset if it is not."""

import dataclasses
import functools
import importlib
import os
import sys
import threading

import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordWriter

import jaxfeed as jf
from jaxfeed.storage import manifest
from jaxfeed.storage.stores import LocalStore, open_store
from jaxfeed.support.code_identity.first_walk import FirstWalk
from jaxfeed.support.hashing import digest
from tests.conversion.trees import write

LIBRARY = """
import threading
OFFSET, LOCK = 1, threading.Lock()
def shift(row):
    with LOCK:
        return {"n": row["n"] + OFFSET}
one, two = (lambda row: {"n": 1}), (lambda row: {"n": 2})
class Shift:
    def __call__(self, row):
        return shift(row)
"""


@pytest.fixture
def run(tmp_path):
    rows = write(tmp_path, {"rows.jsonl": '{"n": 1}\n'}) / "rows.jsonl"
    return functools.partial(jf.convert, rows, tmp_path / "out", workers=0)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs and imports a package, as `pip` does into site-packages or with --target."""

    def install(source, folder="site-packages"):
        files = {"cleaning/__init__.py": source, "c-1.dist-info/RECORD": "cleaning/__init__.py,,"}
        monkeypatch.syspath_prepend(write(tmp_path / folder, files))
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        sys.modules.pop("cleaning", None)
        return importlib.import_module("cleaning")

    yield install
    sys.modules.pop("cleaning", None)


def locked(offset=0):
    lock = threading.Lock()
    return lambda row: {"n": row["n"] + offset + lock.locked()}


USES = {
    "function": lambda library: library.shift,
    "object": lambda library: library.Shift(),
    "partial": lambda library: functools.partial(library.shift),
    "called": lambda library: lambda row: library.shift(row),
}


@pytest.mark.parametrize("folder", ["site-packages", "target"])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_an_edit_of_installed_code_is_noticed(run, install, use, folder):
    for _ in range(2):
        assert run(transform=use(install(LIBRARY, folder))).version == 1
    edited = use(install(LIBRARY.replace("+ OFFSET", "- OFFSET"), folder))
    for mode in ("create", "append"):
        with pytest.raises(jf.InputError, match='a library that the transform uses.*"overwrite"'):
            run(transform=edited, mode=mode)
    assert run(transform=edited, mode="overwrite")[0] == {"n": 0}


def test_another_lambda_or_setting_of_an_installed_module_is_noticed(run, install):
    library = install(LIBRARY)
    run(transform=library.one)
    with pytest.raises(jf.InputError, match="what differs: the transform"):
        run(transform=library.two)
    run(transform=library.shift, mode="overwrite")
    library.OFFSET = 5
    with pytest.raises(jf.InputError, match="what differs: the transform"):
        run(transform=library.shift)


def with_attribute(value):
    def transform(row):
        return {"n": transform.value}

    transform.value = value
    return transform


def with_ufunc(value):
    add = np.frompyfunc(lambda n: n + value, 1, 1)
    return lambda row: {"n": add(row["n"])}


def with_mask(value):
    values = np.ma.masked_equal([1, 2], value)
    return lambda row: {"n": values.sum()}


@pytest.mark.parametrize("make", [with_attribute, with_ufunc, with_mask, locked])
def test_a_value_that_is_hard_to_see_is_never_taken_as_the_same(run, make):
    run(transform=make(1))
    with pytest.raises(jf.InputError, match="the transform"):
        run(transform=make(2))


def test_a_refusal_names_the_part_that_differs(run, tmp_path):
    run()
    for options in (
        {"shard_records": 1},
        {"schema": {"n": jf.fields.Text()}},
        {"on_error": "skip"},
    ):
        with pytest.raises(jf.InputError, match=rf"what differs: {next(iter(options))}\)"):
            run(**options)
    before = (rows := tmp_path / "rows.jsonl").stat()
    rows.write_text('{"n": 2}\n')
    os.utime(rows, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(jf.InputError, match="what differs: the input files"):
        run()


def test_the_same_files_with_and_without_classes_differ(tmp_path):
    jf.convert(write(tmp_path / "in", "a/0.png b/0.png") / "*/*.png", tmp_path / "out")
    with pytest.raises(jf.InputError, match="what differs: the classes"):
        jf.convert(tmp_path / "in", tmp_path / "out")


def test_a_file_that_metadata_names_elsewhere_is_an_input_too(tmp_path):
    write(tmp_path, "0.png in/1.png", {"in/metadata.csv": "file_name\n../0.png\n1.png\n"})
    jf.convert(tmp_path / "in", tmp_path / "out")
    os.utime(tmp_path / "0.png", (1, 1))
    with pytest.raises(jf.InputError, match="the input files"):
        jf.convert(tmp_path / "in", tmp_path / "out")


def test_a_file_that_a_declared_field_names_is_an_input_too(tmp_path):
    write(tmp_path, "0.png", {"a.csv": "photo,n\n0.png,1\n"})
    run = functools.partial(
        jf.convert, tmp_path / "a.csv", tmp_path / "out", schema={"photo": jf.fields.Image()}
    )
    assert run().version == run().version == 1
    os.utime(tmp_path / "0.png", (1, 1))
    with pytest.raises(jf.InputError, match="the files that the input names"):
        run()


def test_one_changed_record_of_files_that_are_read_in_place_is_noticed(tmp_path):
    def run(changed=None):
        if changed is not None:
            writer = ArrayRecordWriter(str(tmp_path / "a.array_record"), "group_size:1")
            for number in range(500):
                writer.write(b"new" if number == changed else b"old")
            writer.close()
        return jf.convert(jf.load(tmp_path / "a.array_record")[1:], tmp_path / "out", workers=0)

    assert run(changed=-1).fingerprint == run().fingerprint
    with pytest.raises(jf.InputError, match="reads in place"):
        run(changed=3)


def test_transform_version_stands_for_the_transform(run, caplog):
    with pytest.raises(jf.InputError, match='cannot be compared.*lock.*transform_version="1"'):
        run(transform=locked(), engine="part:0/1")
    run(transform=locked(), transform_version="1", engine="part:0/1")
    run(transform=locked(), transform_version="1", engine="commit")
    for mode in ("create", "append"):
        assert list(run(transform=locked(5), transform_version="1", mode=mode)) == [{"n": 1}]
    with pytest.raises(jf.InputError, match="what differs: transform_version"):
        run(transform=locked(5), transform_version="2")
    assert len(run(transform=locked(5), transform_version="2", mode="append")) == 2
    assert "holds already" in caplog.text
    for options in ({"transform_version": "1"}, {"transform": dict, "transform_version": ""}):
        with pytest.raises(jf.InputError, match="transform_version"):
            run(**options)


def test_the_same_files_are_never_appended_in_doubt(run, tmp_path):
    run(transform=locked(), mode="append")
    for options in ({"transform": locked()}, {"transform": locked(), "transform_version": "1"}, {}):
        with pytest.raises(jf.InputError, match="same files.*cannot be compared"):
            run(mode="append", **options)
    more = write(tmp_path, {"more.jsonl": '{"n": 1}\n'}) / "more.jsonl"
    assert len(jf.convert(more, tmp_path / "out", transform=locked(), mode="append")) == 2
    for mode in ("overwrite", "append"):
        assert len(run(transform=locked(), transform_version="1", mode=mode)) == 1


def test_an_identical_run_writes_nothing(run, monkeypatch):
    run()
    for name in ("lock", "write", "scratch", "delete"):
        monkeypatch.delattr(LocalStore, name)  # root may write even to a read-only folder
    assert run().version == run(mode="append").version == 1


def test_no_split_is_written_if_one_is_refused(tmp_path):
    jf.convert([{"n": 1}], tmp_path / "out")
    with pytest.raises(jf.InputError, match="out/train already holds"):
        jf.convert(write(tmp_path / "in", "train.csv test.csv"), tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["train"]


def first_identity(files, transform, python=sys.version_info[:2]):
    """What release 0.1.0 stored for a run with the default options."""
    code = digest(python, FirstWalk().describe([transform, [None, None]]))
    return digest(files, code, [], [False, False, 256_000_000, None, None], 1)


def as_first_release(folder, paths, transform=None, comparable=True):
    files = [[str(path), path.stat().st_size, str(path.stat().st_mtime_ns)] for path in paths]
    identity = first_identity(files, transform) if comparable else None
    [version] = manifest.read(store := open_store(str(folder / "train")))
    manifest.write(store, [dataclasses.replace(version, identity=identity)])


def test_the_hash_of_the_first_release_is_reproduced():
    files = [["/data/rows.jsonl", 9, "1700000000000000000"]]
    assert first_identity(files, None, (3, 11)) == "2e86e682389395bc415de9977119c3f4"
    assert (
        first_identity(files, functools.partial(dict, n={1, 2.5}), (3, 11))
        == "c00ee1751033f90215f7e36fc001c32d"
    )


@pytest.mark.parametrize("first_release", [True, False])
@pytest.mark.parametrize("transform", [None, lambda row: {"n": np.add(row["n"], 1)}])
def test_a_finished_run_stays_finished_in_a_later_format(
    run, tmp_path, monkeypatch, transform, first_release
):
    run(transform=transform)
    if first_release:
        as_first_release(tmp_path / "out", [tmp_path / "rows.jsonl"], transform)
    monkeypatch.setattr(manifest, "FORMAT_VERSION", manifest.FORMAT_VERSION + 1)
    for mode in ("create", "append"):
        assert run(transform=transform, mode=mode).version == 1


def test_installed_code_of_a_first_release_run_counts_only_while_untouched(run, install, tmp_path):
    library = install(LIBRARY)
    run(transform=library.shift)
    as_first_release(tmp_path / "out", [tmp_path / "rows.jsonl"], library.shift)
    assert run(transform=library.shift, mode="append").version == 1
    os.utime(tmp_path / "out/train/manifest.json", (1, 1))
    with pytest.raises(jf.InputError, match="may have changed"):
        run(transform=library.shift)
    as_first_release(tmp_path / "out", [tmp_path / "rows.jsonl"], library.one)
    with pytest.raises(jf.InputError, match="may have changed"):
        run(transform=library.two, mode="append")


def test_what_the_first_release_could_not_compare_is_known_by_its_records(run, tmp_path):
    run(transform=locked())
    as_first_release(tmp_path / "out", [], comparable=False)
    with pytest.raises(jf.InputError, match="these very records"):
        run(transform=locked(), mode="append")
    assert len(run(transform=locked(1), mode="append")) == 2


def test_files_that_the_first_release_misread_are_not_appended_again(tmp_path, caplog):
    files = [write(tmp_path / "a", "test.csv train.csv") / n for n in ("test.csv", "train.csv")]
    jf.convert(files, tmp_path / "joined")
    as_first_release(tmp_path / "joined", files)
    with pytest.raises(jf.InputError, match="all these splits joined"):
        jf.convert(tmp_path / "a/*.csv", tmp_path / "joined", mode="append")

    files = [write(tmp_path / "b", "year=1/0.csv") / "year=1/0.csv"]
    jf.convert(files, tmp_path / "flat")
    as_first_release(tmp_path / "flat", files)
    assert jf.convert(tmp_path / "b", tmp_path / "flat", mode="append").version == 1
    assert "missed the columns or classes 'year'" in caplog.text
    assert "year" in jf.convert(tmp_path / "b", tmp_path / "flat", mode="overwrite").schema
