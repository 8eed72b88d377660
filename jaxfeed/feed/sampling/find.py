"""Which stored records were in a step, and in which steps and rows a record came."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxfeed.datasets.core import tracing
from jaxfeed.datasets.core.nodes import NO_ROW, Node, Source, View, below_transforms
from jaxfeed.datasets.core.request import Stopwatch, join_names
from jaxfeed.datasets.dataset import Dataset, dataset_of, node_of
from jaxfeed.datasets.views.mix import NamedSources
from jaxfeed.datasets.views.packing.pack import Pack
from jaxfeed.errors import InputError
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.streams import Passes, Stream, joined_pack
from jaxfeed.order.shuffles import WINDOW_STEPS
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints


@dataclass
class Origin:
    """Where one row of a global batch came from.

    Attributes:
        source: Its source's name in a mix or an interleave, and otherwise "". A pack of several
            sources is none of them, and a zip has the source of its first side.
        records: The numbers of its stored records, in the order in which it holds them. Filler
            has none.
        datasets: The stored dataset of each record. A concat has several.
        time_step: For a window, its place in its episode, and otherwise None. A window over
            records lists the record at that step first.
    """

    source: str
    records: list[int] = field(default_factory=list)
    datasets: list[Dataset] = field(default_factory=list, repr=False, compare=False)
    time_step: int | None = None

    def __repr__(self) -> str:
        time = "" if self.time_step is None else f", time_step={self.time_step}"
        return f"Origin(source={self.source!r}, records={self.records}{time})"


def explain(planner: Planner, step: int) -> list[Origin]:
    plan = planner.global_plan(step)
    rows = plan.rows.take(plan.is_real)
    planner.check_sources(step, rows)
    request = plan.request(rows, Stopwatch())
    names = tracing.source_names_of(plan.node, request)
    origins = [Origin("") for _ in range(plan.batch_size)]
    is_excluded = tracing.excluded_rows(plan.node, request)
    for row, records in enumerate(tracing.records_of(plan.node, request)):
        if is_excluded is None or not is_excluded[row]:
            times = (record.time_step for record in records if record.time_step is not None)
            origins[row] = Origin(
                names[row],
                [record.number for record in records],
                [dataset_of(record.source) for record in records],
                next(times, None),
            )
    return origins


class _Wanted(NamedTuple):
    record: int
    fingerprint: str  # of its stored dataset
    source: str


def find(
    planner: Planner, record: int, source: str, steps: int, dataset: Dataset | None
) -> list[tuple[int, int]]:
    wanted = _checked(planner, record, source, dataset)
    found: list[tuple[int, int]] = []
    firsts = [min(steps, planner.skips.step_of(stage.step)) for stage in planner.history.stages]
    for number, (first, end) in enumerate(itertools.pairwise([*firsts, steps])):
        name = _name_in_stage(planner, number, wanted.source)
        if first < end and name is not None:
            then = wanted._replace(source=name)
            for some in _candidate_steps(planner, number, range(first, end), then):
                found += _look_at(planner, some, then)
    return sorted(set(found))


def _named_nodes(node: Node, name: str = "") -> Iterator[tuple[str, Node]]:
    """Each node of the tree, with the name of the source that it is in."""
    yield name, node
    for number, child in enumerate(node.children):
        inner = node.names[number] if isinstance(node, NamedSources) else ""
        yield from _named_nodes(child, join_names(name, inner))


def _checked(planner: Planner, record: int, source: str, dataset: Dataset | None) -> _Wanted:
    nodes = list(_named_nodes(planner.node))
    every = [(name, node) for name, node in nodes if isinstance(node, Source)]
    names = list(dict.fromkeys(name for name, node in nodes if isinstance(node, Source | Pack)))
    if source not in names and isinstance(source, str):  # `explain` gives the name of the time
        outer, _, inner = source.partition("/")
        for latest, past in planner.history.changed_sources.items():
            earlier_names = {each.name for each in past.earlier}
            if outer in earlier_names:
                source = join_names(latest, inner)
            elif "" in earlier_names and join_names(latest, source) in names:
                source = join_names(latest, source)
    if source not in names:
        known = f"Its sources are {checks.listing(names)}." if names != [""] else "It is no mix."
        raise InputError(
            f"The feed has no source {source!r}.{checks.suggest(source, names)} {known}"
        )
    stored = {each.fingerprint: each for name, each in every if name == source}
    if dataset is not None or not stored:
        # A row of a pack or a zip also holds records that came under other names than its own.
        outer, is_mix = source.partition("/")[0], planner.node.spec.is_endless
        inside = [each for name, each in every if not is_mix or name.partition("/")[0] == outer]
        stored = {each.fingerprint: each for each in inside}
    locations = checks.listing(map(_place_and_version, stored.values()))
    if dataset is not None:
        given = tracing.sources_in(node_of(dataset)) if isinstance(dataset, Dataset) else []
        stored = {each.fingerprint: each for each in given if each.fingerprint in stored}
    if len(stored) != 1:
        raise InputError(
            f"These rows come from the stored datasets {locations}. Pass one of them as dataset=, "
            "as explain gives them."
        )
    ((fingerprint, one),) = stored.items()
    return _Wanted(checks.integer("record", record, 0, one.spec.rows - 1), fingerprint, source)


def _place_and_version(source: Source) -> str:
    version = source.spec.version
    return f"{source.location}, version {version}" if version else source.location


def _name_in_stage(planner: Planner, stage: int, source: str) -> str | None:
    """None if the source was not in that stage's mix."""
    if not planner.node.spec.is_endless:
        return source
    outer, _, inner = source.partition("/")
    latest = planner.streams.latest_names(stage)
    if outer not in latest:
        return None
    return join_names(planner.streams.blend(stage).sources[latest.index(outer)], inner)


def _candidate_steps(planner: Planner, stage: int, steps: range, wanted: _Wanted) -> list[range]:
    if planner.node.spec.buckets:
        return [steps]
    first = planner.position_of(steps.start)
    end = planner.position_of(steps.stop - 1) + planner.batch_size_at(steps.start)
    # Under "blocks" a row moves within its window, and past a change of weights it can be late.
    is_dealt = planner.history.settings.shuffle == "blocks"
    reach = WINDOW_STEPS * planner.history.stages[stage].batch_size if is_dealt else 0
    mixture = planner.streams.mixture(stage)
    positions = _positions(mixture, range(first, end), wanted, reach if stage else 0, reach)
    if positions is None:
        return [steps]
    margin = WINDOW_STEPS if is_dealt else 0
    found: list[range] = []
    for some in sorted(positions, key=lambda some: some.start):
        start = max(steps.start, _step_of(planner, some.start, steps) - margin)
        stop = min(steps.stop, _step_of(planner, some.stop - 1, steps) + margin + 1)
        if found and start < found[-1].stop:
            earlier = found.pop()
            start, stop = earlier.start, max(earlier.stop, stop)
        found.append(range(start, stop))
    return found


def _step_of(planner: Planner, position: int, steps: range) -> int:
    """The last of these steps that starts at this position or before it."""
    return steps.start + max(0, bisect.bisect_right(steps, position, key=planner.position_of) - 1)


def _positions(
    stream: Stream, within: range, wanted: _Wanted, delay: int, reach: int
) -> list[range] | None:
    """Ranges of positions that include all which hold the record. None if that is not known.

    A row can come up to `delay` of its source's rows from where the order has it, and so can
    rows that the order has up to `reach` outside `within`.
    """
    if isinstance(stream, Passes):
        places = _places(stream, range(within.start - reach, within.stop + reach), wanted)
        if places is None:
            return None
        return [range(place - delay, place + delay + 1) for place in places]
    names = [source.name for source in stream.sources]
    outer, _, inner = ("", "", wanted.source) if names == [""] else wanted.source.partition("/")
    number = names.index(outer)
    source = stream.sources[number].stream
    assert source is not None
    first, end = (int(stream.turns.counts(at)[number]) for at in (within.start, within.stop))
    found = _positions(source, range(first, end), wanted._replace(source=inner), delay, reach)
    if found is None or first == end:
        return None if first < end else []

    def in_mix(position: int) -> int:
        return stream.turns.position_of(number, min(max(position, first), end - 1))

    return [range(in_mix(some.start), in_mix(some.stop - 1) + 1) for some in found]


def _places(stream: Passes, within: range, wanted: _Wanted) -> list[int] | None:
    pack, layout = joined_pack(stream.source) or (None, None)
    indices = _indices(pack.children[0] if pack else stream.source, wanted)
    if indices is None:
        return None
    begin, end = layout.extents.bounds(indices) if layout else (indices, indices + 1)
    rows = stream.pass_rows
    first = max(0, (within.start - stream.first_whole) // rows)
    passes = np.arange(first, max(first, -(-(within.stop - stream.first_whole) // rows)))
    whole, places = stream.whole_passes(passes + stream.next_pass), []
    for tokens in map(range, begin.tolist(), end.tolist()):
        pool, row = whole.rows_holding(tokens)
        places += (stream.first_whole + passes[pool] * rows + row).tolist()
        if rest := stream.rest:
            pool, row = rest.stretches.rows_holding(tokens)
            places += [
                stream.start + at for at in map(rest.turns.position_of, pool.tolist(), row.tolist())
            ]
    return [place for place in places if place in within]


def _indices(node: Node, wanted: _Wanted) -> Ints | None:
    """The rows of a dataset that are this record."""
    node = below_transforms(node)
    if isinstance(node, Source):
        return np.array([wanted.record] if node.fingerprint == wanted.fingerprint else [], np.int64)
    assert isinstance(node, View)
    parts = []
    for number, child in enumerate(node.children):
        of_child = _indices(child, wanted)
        own = None if of_child is None else node.indices_holding(number, of_child)
        if own is None:
            return None
        parts.append(own)
    return np.concatenate(parts)


def _look_at(planner: Planner, steps: range, wanted: _Wanted) -> Iterator[tuple[int, int]]:
    done: set[int] = set()
    for step in steps:
        if step in done:
            done.remove(step)
            continue
        slots = np.arange(planner.batch_size_at(step))
        plan = planner.global_plan(step) if len(steps) == 1 else planner.plan(step, slots)
        plan = plan.between(step, steps.stop)
        done.update(plan.steps.tolist())
        step_of, slot_of = np.nonzero(plan.is_real & (plan.rows.keys >= 0))
        request = plan.request(plan.rows.take((step_of, slot_of)), Stopwatch())
        # A row of several records is filler if any one of them is excluded.
        is_filler = tracing.excluded_rows(plan.node, request)
        for node, asked, rows in tracing.walk(plan.node, request):
            if (
                isinstance(node, Source)
                and node.fingerprint == wanted.fingerprint
                and wanted.record not in node.excluded
            ):
                hits = rows[(asked.keys == wanted.record) & (rows != NO_ROW)]
                hits = hits if is_filler is None else hits[~is_filler[hits]]
                if asked.order.source != wanted.source:
                    names = tracing.source_names_of(plan.node, request.take(hits))
                    hits = hits[[name == wanted.source for name in names]] if names else hits
                yield from zip(
                    plan.steps[step_of[hits]].tolist(), slot_of[hits].tolist(), strict=True
                )
