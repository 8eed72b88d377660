"""What format 2 wrote opens whole, and gives the batches that it gave then."""

import json
import tarfile

import pytest

import jaxfeed as jf
from jaxfeed.files.stores import open_store
from jaxfeed.storage.format import manifest
from jaxfeed.storage.verify import verify_stored
from tests.project import format_2_cases as cases

with tarfile.open(cases.ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("expected.json"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-2")
    with tarfile.open(cases.ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    return cases.runs(folder)


@pytest.mark.parametrize("name", EXPECTED["datasets"])
def test_records_and_fingerprints(folder, name):
    data = jf.load(folder / name)
    assert [data.fingerprint, list(map(cases.digest, data))] == EXPECTED["datasets"][name]


@pytest.mark.parametrize("name", cases.STORED)
def test_checksums_hold_and_converting_again_keeps_the_fingerprint(folder, store, name):
    root = f"{folder}/{name}/train"
    assert not list(verify_stored(root, manifest.read(open_store(root)), int))
    assert store(jf.load(folder / name)).fingerprint == EXPECTED["datasets"][name][0]


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_saved_states_give_the_same_batches(runs, name):
    feed = runs[name][-1]()
    feed.set_state(EXPECTED["runs"][name]["state"])
    assert cases.next_batches(feed) == EXPECTED["runs"][name]["batches"]


@pytest.mark.parametrize("name", EXPECTED["iterators"])
def test_saved_iterators_give_the_same_rest(folder, name):
    batches = cases.iterators(folder)[name]()
    batches.set_state(EXPECTED["iterators"][name]["state"])
    assert list(map(cases.digest, batches)) == EXPECTED["iterators"][name]["batches"]


def test_the_archive_uses_all_that_format_2_adds(folder):
    states = json.dumps([EXPECTED["runs"], EXPECTED["iterators"]])
    for added in (
        '"first_epoch"',
        '"remainder": null',
        '"shuffled"',
        '"change"',
        '"given"',
        '"pasts"',
    ):
        assert added in states
    versions = [manifest.read(open_store(f"{folder}/{name}/train"))[-1] for name in cases.STORED]
    segments = [segment for version in versions for segment in version.segments]
    assert {segment.sector_bytes for segment in segments} == {0, 862, 3448}
    assert {segment.field_bytes is None for segment in segments} == {False, True}
    assert any(("steps", "words") in segment.measured for segment in segments)
