"""Modes, crashes, and the several ways to run one conversion."""

import gzip
import json
import subprocess
import sys

import pytest

import jaxfeed as jf
from tests import helpers
from tests.helpers import numbered, shards_of

# It stops at record 550 for as long as the file "hold" is there.
HELD = """
    import os, sys, time
    import jaxfeed as jf

    def transform(row):
        while row["id"] == 550 and os.path.exists("hold"):
            open("held", "w").close()
            time.sleep(0.05)
        return row

    jf.convert("rows.jsonl", "out", transform=transform, transform_version="1",
               shard_records=int(sys.argv[1]), workers=0)
"""


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.jsonl", numbered(1000))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.array_record")}


def test_append_keeps_older_versions_and_may_widen(rows, tmp_path, store):
    out, more = tmp_path / "out", write_rows(tmp_path / "more.jsonl", [{"id": 0.5}])
    first = jf.convert(rows, out, shard_records=400)
    for _ in range(2):
        second = jf.convert(more, out, mode="append")
    assert (second.version, list(second)) == (2, [*numbered(1000), {"id": 0.5}])
    assert second.fingerprint == store([rows, more]).fingerprint
    assert list(jf.load(out, version=1)) == list(first) == numbered(1000)


def test_appended_documents_pack_as_one_dataset(tmp_path, store):
    documents = helpers.documents([5, 3000, 0, 7, 2000, 1])
    for part in (documents[:2], documents[2:3], documents[3:]):
        appended = jf.convert(part, tmp_path, mode="append")
    helpers.assert_same(list(appended.pack(100)), list(store(documents).pack(100)))


def test_overwrite_keeps_the_old_version_until_it_commits_and_spares_other_files(tmp_path):
    def replacement():
        yield from numbered(5)
        assert list(jf.load(tmp_path)) == numbered(3)

    jf.convert(numbered(3), tmp_path)
    jf.convert(numbered(2), tmp_path, split="test")
    (mine := tmp_path / "train/mine.array_record").write_text("mine")
    data = jf.convert(replacement(), tmp_path, mode="overwrite", shard_records=2)
    assert (data.version, len(data), len(jf.load(tmp_path, "test"))) == (2, 5, 2)
    assert mine.read_text() == "mine" and len(shards_of(data)) == 4


def test_a_folder_of_other_files_is_refused(rows, tmp_path):
    with pytest.raises(jf.InputError, match="rows.jsonl.*did not write"):
        jf.convert(rows, tmp_path)


@pytest.mark.parametrize("earlier", [True, False])
def test_a_full_disk_fails_and_spares_the_earlier_version(tmp_path, earlier):
    write_rows(tmp_path / "rows.jsonl", [{"text": "x" * 1000}] * 1000)
    if earlier:
        jf.convert(numbered(3), tmp_path / "out")
    command = f"ulimit -f 600; {sys.executable} -m jaxfeed convert *.jsonl -o out --mode overwrite"
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Cannot write" in done.stderr and "Traceback" not in done.stderr
    if earlier:
        assert list(jf.load(tmp_path / "out")) == numbered(3)
    else:
        with pytest.raises(jf.InputError):
            jf.load(tmp_path / "out")


def test_a_killed_conversion_resumes_and_a_rival_is_refused(rows, tmp_path, store):
    job = helpers.script(tmp_path, HELD)
    (tmp_path / "hold").touch()
    with subprocess.Popen([sys.executable, job, "100"], cwd=tmp_path) as first:
        try:
            helpers.wait_for((tmp_path / "held").exists)
            with pytest.raises(jf.InputError, match="Another conversion is writing"):
                jf.convert(rows, tmp_path / "out", mode="overwrite")
        finally:
            first.kill()
    finished = stamps(tmp_path)
    assert len(finished) == 5
    with pytest.raises(jf.InputError, match="has not finished"):
        jf.load(tmp_path / "out")

    (tmp_path / "hold").unlink()
    assert "other inputs or options" in helpers.python(job, 50, cwd=tmp_path, check=False).stderr
    helpers.python(job, 100, cwd=tmp_path)
    assert finished.items() < stamps(tmp_path).items() and len(stamps(tmp_path)) == 10
    assert list(jf.load(tmp_path / "out")) == numbered(1000)
    assert jf.load(tmp_path / "out").fingerprint == store(rows).fingerprint
    assert not (tmp_path / "out/train/.jaxfeed-run").exists()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Enough for several tasks, with a last row that widens the schema."""
    rows = [{"id": n, "text": "word " * (n % 200)} for n in range(5000)] + [{"id": 0.5, "text": ""}]
    return write_rows(tmp_path_factory.mktemp("large") / "rows.jsonl", rows), rows


def test_workers_parts_and_compression_give_one_fingerprint(large, store, tmp_path):
    path, rows = large
    expected = store(rows)
    packed = path.with_suffix(".jsonl.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    for source, options in [
        (path, {"workers": 2, "shard_size": "50KB"}),
        (packed, {"workers": 2}),
        (path, {"compression": "zstd"}),
    ]:
        assert store(source, **options).fingerprint == expected.fingerprint

    command = ["-m", "jaxfeed", "convert", path, "-o", tmp_path, "--shard-size", "50KB"]
    parts = [subprocess.Popen([sys.executable, *command, "--part", f"{n}/3"]) for n in (0, 2)]
    assert [part.wait() for part in parts] == [0, 0]
    assert "have not finished" in helpers.python(*command, "--commit", check=False).stderr
    helpers.python(*command, "--part", "1/3")
    assert expected.fingerprint in helpers.python(*command, "--commit").stdout
    assert list(jf.load(tmp_path)) == rows


def test_beam_gives_the_same_fingerprint(large, store, tmp_path):
    options = "--runner=FnApiRunner --direct_running_mode=multi_processing --direct_num_workers=2"
    command = ["convert", large[0], "-o", tmp_path, "--shard-size", "50KB", "--engine", "beam"]
    done = helpers.python("-m", "jaxfeed", *command, f"--beam-options={options}")
    assert store(large[1]).fingerprint in done.stdout


def test_a_bad_row_in_a_late_task_has_its_true_line(large, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [*large[1], {"id": "none"}])
    with pytest.raises(jf.InputError, match='line 5002: field "id"'):
        jf.convert(path, tmp_path / "out", workers=2, shard_size="50KB")
