"""What format 3 wrote opens whole, and gives the batches that it gave then."""

import json
import tarfile

import pytest

import jaxfeed as jf
from tests.project import format_3_cases as cases

with tarfile.open(cases.ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("expected.json"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-3")
    with tarfile.open(cases.ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    return cases.runs(folder)


@pytest.mark.parametrize("name", EXPECTED["datasets"])
def test_records_and_fingerprints(folder, name):
    data = jf.load(folder / name)
    found = [cases.digest(cases.plain(row)) for row in data]
    assert [data.fingerprint, found] == EXPECTED["datasets"][name]


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_saved_states_give_the_same_batches(runs, name):
    runs[name].set_state(EXPECTED["runs"][name]["state"])
    assert cases.next_batches(runs[name]) == EXPECTED["runs"][name]["batches"]


def test_the_archive_uses_all_that_format_3_adds_and_only_where_needed(folder):
    states = json.dumps(EXPECTED["runs"])
    for added in ("skipped", "own_weights", "owed", "carries_debts", "classes"):
        assert f'"{added}"' in states
    files = [*folder.glob("*/train/manifest.json"), *folder.glob("*/view.json")]
    versions = {
        file.relative_to(folder).parts[0]: json.loads(file.read_text())["format_version"]
        for file in files
    }
    assert versions == dict.fromkeys(cases.STORED + cases.VIEWS, 3) | {"pairs": 2, "swapped": 2}
