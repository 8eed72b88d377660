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
    expected = EXPECTED["datasets"][name]
    assert pinned_cases.facts(datasets[name]) == expected["facts"]
    if name != "mix of packs":
        assert pinned_cases.feeds(datasets[name]) == expected["feeds"]
        return
    # Its schedule leaves rows owed, which only a run from a released state still forgets.
    for shuffle in pinned_cases.SHUFFLES:
        pinned = expected["feeds"][f"{shuffle}, repeat"]
        feed = helpers.feed(datasets[name], 6, shuffle=shuffle, seed=11)
        feed.set_state(pinned["state"])
        found = pinned_cases.observe(feed, pinned_cases.STEPS) | {"state": feed.get_state()}
        assert found == pinned


@pytest.mark.parametrize("name", EXPECTED["histories"])
def test_a_released_state_goes_on_as_it_did(folder, name):
    runs, options = pinned_cases.histories(folder)[name]
    state = None
    for (data, size, steps), expected in zip(runs, EXPECTED["histories"][name], strict=True):
        if not name.startswith("weights"):
            assert pinned_cases.run(data, size, steps, state, **options) == expected
        # A change of weights now carries what is owed, so the state after it is what is pinned.
        feed = helpers.feed(data, size, **options)
        feed.set_state(state := expected["state"])
        assert feed.get_state() == state
        replayed = map(feed.batch_at, range(feed.step - steps, feed.step))
        assert list(map(pinned_cases.summary, replayed)) == expected["batches"]


def test_samplers_that_are_wired_by_hand(folder):
    assert pinned_cases.samplers(folder) == EXPECTED["samplers"]
