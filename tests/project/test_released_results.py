"""Every view, shuffle and kind of restore gives what it gave in the first release."""

import json
import tarfile

import pytest

from tests import helpers
from tests.project import pinned_cases

with tarfile.open(helpers.ROOT / "tests/fixtures/format-1-views.tar.xz") as archive:
    EXPECTED = json.load(archive.extractfile("expected.json"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1-views")
    with tarfile.open(helpers.ROOT / "tests/fixtures/format-1-views.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def datasets(folder):
    return pinned_cases.datasets(folder)


@pytest.mark.parametrize("name", EXPECTED["datasets"])
def test_rows_fingerprints_batches_states_and_origins(datasets, name):
    assert pinned_cases.facts(datasets[name]) == EXPECTED["datasets"][name]["facts"]
    assert pinned_cases.feeds(datasets[name]) == EXPECTED["datasets"][name]["feeds"]


@pytest.mark.parametrize("name", EXPECTED["histories"])
def test_a_released_state_goes_on_as_it_did(folder, name):
    runs, options = pinned_cases.histories(folder)[name]
    state = None
    for run, expected in zip(runs, EXPECTED["histories"][name], strict=True):
        assert pinned_cases.run(*run, state, **options) == expected
        state = expected["state"]


def test_samplers_that_are_wired_by_hand(folder):
    assert pinned_cases.samplers(folder) == EXPECTED["samplers"]
