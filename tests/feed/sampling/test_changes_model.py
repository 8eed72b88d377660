"""Histories of changes, against a ledger of the tokens that each pass still has to give."""

import collections
import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from tests.helpers import assert_same, documents, feed, on_hosts

VERSIONS, EACH = 4, 5  # appends, and the documents of each


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """For each source, its versions. No token occurs twice, and a token's successor is the next."""
    rng, corpora = np.random.default_rng(0), []
    for number in range(3):
        folder = tmp_path_factory.mktemp("corpus")
        rows = documents(rng.integers(1, 12, VERSIONS * EACH), 1000 * (number + 1))
        rows = [row | {"id": row["tokens"][0]} for row in rows]
        parts = [rows[first : first + EACH] for first in range(0, len(rows), EACH)]
        corpora.append([jf.convert(part, folder, mode="append") for part in parts])
    return corpora


@dataclasses.dataclass
class Ledger:
    """What one source's pass under way has not given yet."""

    versions: list
    is_packed: bool
    name: str
    version: int = 0
    excluded: frozenset = frozenset()
    due: set = dataclasses.field(default_factory=set)

    def texts(self):
        rows = list(self.versions[self.version])
        return [row["tokens"].tolist()[: None if self.is_packed else 1] for row in rows]

    def dataset(self, length, unit):
        data = self.versions[self.version]
        if self.is_packed:
            data = data.pack(length, targets=True, unit=unit)
        return data.exclude(sorted(self.excluded))

    def grow(self):
        before = set(sum(self.texts(), []))
        self.version = min(self.version + 1, VERSIONS - 1)
        if self.due:
            self.due |= set(sum(self.texts(), [])) - before

    def give(self, tokens):
        self.due = self.due or set(sum(self.texts(), []))
        assert tokens and len(set(tokens)) == len(tokens) and self.due >= set(tokens)
        self.due -= set(tokens)


RUNS = st.lists(
    st.fixed_dictionaries(
        {
            "weights": st.dictionaries(st.integers(0, 2), st.integers(1, 5), min_size=1),
            "hosts": st.integers(1, 3),
            "rows": st.integers(1, 2),
            "steps": st.integers(0, 7),
            "length": st.sampled_from([2, 3, 4, 8, 16]),
            "grown": st.sets(st.integers(0, 2)),
            "excluded": st.sets(st.integers(0, EACH - 2), max_size=2),
            "rename": st.booleans(),
            "order": st.sampled_from(["even", "shuffled"]),
            "back": st.booleans(),
        }
    ),
    min_size=2,
    max_size=5,
)


def noise(row, rng):
    return row | {"noise": rng.random()}


def data_of(ledgers, run, unit, is_alone, excludes=True):
    def dataset(ledger):
        ledger = ledger if excludes else dataclasses.replace(ledger, excluded=frozenset())
        data = ledger.dataset(run["length"], unit)
        return (data if ledger.is_packed else data.keep("id")).random_map(noise)

    if is_alone:
        return dataset(ledgers[0])
    sources = {ledgers[number].name: dataset(ledgers[number]) for number in run["weights"]}
    weights = {ledgers[number].name: weight for number, weight in run["weights"].items()}
    return jf.mix(sources, weights, order=run["order"])


def check_exclusions(batch, whole, ledgers):
    """`batch` is `whole`, less the excluded records."""
    banned = [token for each in ledgers for n in each.excluded for token in each.texts()[n]]
    if "id" in batch:
        is_real = ~np.isin(whole["id"], banned)
        assert_same([batch["_mask"], batch["id"][is_real]], [is_real, whole["id"][is_real]])
        assert not np.isin(batch["id"], banned).any()
        return
    is_real = ~np.isin(whole["tokens"], banned)
    for name in ("tokens", "segment_ids", "positions", "targets", "loss_mask"):
        assert_same(batch[name], whole[name] * is_real)


@settings(max_examples=70)
@given(RUNS, st.booleans(), st.booleans(), st.sampled_from([None, 4, 8, 5]), st.integers(0, 2))
def test_each_token_and_target_comes_once_in_every_pass(
    corpora, runs, is_packed, shuffle, unit, runs_alone
):
    ledgers = [
        Ledger(versions, is_packed, name) for versions, name in zip(corpora, "abc", strict=True)
    ]
    options = {"shuffle": shuffle, "seed": 3, "repeat": True, "on_change": "continue", "threads": 0}
    state, history, origins, present = None, [], [], {0}
    for number, run in enumerate(runs):
        is_alone = number < runs_alone
        if is_alone or (number and number == runs_alone):  # the lone dataset joins the mix
            run["weights"] = {0: 1} if is_alone else run["weights"] | {0: 1}
        elif run["rename"] and number and present <= run["weights"].keys():
            ledgers[min(present)].name = f"renamed {number}"
        present = set(run["weights"])
        for each in present:
            ledgers[each].excluded = frozenset(run["excluded"])
            if each in run["grown"]:
                ledgers[each].grow()
        size = run["hosts"] * run["rows"]
        unexcluded = feed(data_of(ledgers, run, unit, is_alone, False), size, **options)
        unexcluded.set_state(state or unexcluded.get_state())
        data = data_of(ledgers, run, unit, is_alone)
        found, state = on_hosts(data, size, run["hosts"], run["steps"], state, **options)
        for batch in found:
            whole = unexcluded.batch_at(len(history))
            origins.append(unexcluded.explain(len(history)))
            history.append(whole)
            check_exclusions(batch, whole, [ledgers[each] for each in present])
            for row in whole["tokens"] if is_packed else whole["id"][:, None]:
                ledgers[row[0] // 1000 - 1].give(row[row > 0].tolist())
            if is_packed:
                ends = [text[-1] for each in ledgers for text in each.texts()]
                has_next = (whole["tokens"] > 0) & ~np.isin(whole["tokens"], ends)
                assert_same(whole["loss_mask"], has_next)
                assert_same(whole["targets"], (whole["tokens"] + 1) * has_next)
        if run["back"]:  # a restore that is given up before its first step leaves no trace
            other = run | {"length": 6}
            _, state = on_hosts(data_of(ledgers, other, unit, is_alone), 5, 1, 0, state, **options)
        state = json.loads(json.dumps(state))

    # Every earlier step can be replayed, explained and found.
    run["weights"] = dict.fromkeys(range(3), 0) | run["weights"]
    replay = feed(data_of(ledgers, run, unit, is_alone, False), 1, **options)
    replay.set_state(state)
    assert_same([replay.batch_at(step) for step in range(len(history))], history)
    assert [replay.explain(step) for step in range(len(history))] == origins
    draws = [draw for batch in history for draw in batch["noise"]]
    assert len(set(draws)) == len(draws)
    places = collections.defaultdict(set)
    for step, rows in enumerate(origins):
        for row, origin in enumerate(rows):
            for record, stored in zip(origin.records, origin.datasets, strict=True):
                places[str(stored), record].add((step, row))
    for ledger in ledgers[: 1 if is_alone else 3]:
        for record in (0, 3, EACH * ledger.version + 4):
            found = replay.find(record, "" if is_alone else ledger.name, steps=len(history))
            assert found == sorted(places[str(ledger.versions[0]), record])
