"""How much each source gives in a run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxfeed.datasets.core.nodes import Node, below_transforms
from jaxfeed.datasets.core.request import Order
from jaxfeed.datasets.views.buckets import Buckets
from jaxfeed.datasets.views.mix import Interleave, Mix
from jaxfeed.datasets.views.packing.pack import Pack
from jaxfeed.datasets.views.repeat import Repeat
from jaxfeed.feed.sampling.batching import BucketBatches
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.stages import Blend
from jaxfeed.feed.sampling.state import named_sources
from jaxfeed.feed.sampling.streams import Passes, Standing, shape_of, turns_of


class Given(NamedTuple):
    name: str
    source: Node
    rows: int

    @property
    def passes(self) -> float:
        return self.rows / self.source.spec.rows if self.source.spec.rows else 0.0


def usage(planner: Planner, steps: int) -> list[dict[str, Any]]:
    """Rows, tokens and passes per source in the first `steps` steps of a run without restores."""
    node, position, order = planner.node, planner.position_of(steps), planner.streams.order
    settings = planner.history.settings
    if node.spec.buckets:
        return [_report(given) for given in _given_by_buckets(planner, steps)]
    if settings.repeat or planner.pads:
        return [_report(given) for given in _rows_given(node, order, position)]
    # The rows that an epoch drops are not given. Epochs of one stage all drop as many.
    totals, step = list(_rows_given(node, order, 0)), 0
    ends = [stage.step for stage in planner.history.stages if 0 < stage.step < steps] + [steps]
    for end in ends:
        while step < end:
            some, epoch_rows = planner.batching.range_of(step), node.spec.rows
            count, first = min(end, some.end_step) - step, some.position_of(step) % epoch_rows
            times = (end - step) // count if first == 0 else 1
            before = _rows_given(node, order, first)
            after = _rows_given(node, order, first + count * some.batch_size)
            totals = [
                total._replace(rows=total.rows + times * (last.rows - earlier.rows))
                for total, earlier, last in zip(totals, before, after, strict=True)
            ]
            step += times * count
    return [_report(given) for given in totals]


def passes_per_source(planner: Planner, step: int) -> dict[str, float]:
    """How far the whole run has come through each source by this step."""
    if planner.node.spec.buckets:
        return {given.name: given.passes for given in _given_by_buckets(planner, step)}
    steps, passes = planner.batching.range_of(step), {}
    standings = planner.streams.standings(steps.stage, steps.position_of(step))
    for name, source in named_sources(planner.node).items():
        stream = planner.streams.source_at(name, planner.skips.number_of(step))
        cursor = standings.get(name, Standing()).cursor
        past = planner.history.changed_sources.get(name)
        if isinstance(stream, Passes) and (stream.changes or stream.shape != shape_of(source)):
            passes[name] = stream.passes_at(cursor)
            continue
        order = planner.streams.order.inside(name, past.seeded_as if past else name)
        passes |= {given.name: given.passes for given in _rows_given(source, order, cursor)}
    return passes


def _given_by_buckets(planner: Planner, step: int) -> list[Given]:
    """Buckets that `Dataset.bucket` made have no names, and count as one source."""
    node, batching = planner.node, planner.numbered
    assert isinstance(node, Buckets) and isinstance(batching, BucketBatches)
    rows = batching.rows_given(planner.skips.number_of(step)).tolist()
    if not any(node.names):
        return [Given("", node, sum(rows))]
    return list(map(Given, node.names, node.children, rows))


def _rows_given(node: Node, order: Order, rows: int) -> Iterator[Given]:
    """How many of the first `rows` rows of a stream each of its named sources gives."""
    node = below_transforms(node)
    if isinstance(node, Repeat):
        yield from _rows_given(node.children[0], order, rows)
        return
    if isinstance(node, Mix):
        counts = turns_of(Blend.at_start(node), order).counts(rows).tolist()
    elif isinstance(node, Interleave):
        passes, rest = divmod(rows, max(1, node.spec.rows))
        in_last_pass = zip(node.source_rows, node.turns.counts(rest).tolist(), strict=True)
        counts = [passes * length + count for length, count in in_last_pass]
    else:
        yield Given(order.source, node, rows)
        return
    for number, child in enumerate(node.children):
        yield from _rows_given(child, node.order_of(number, order), counts[number])


def _report(given: Given) -> dict[str, Any]:
    source, passes = given.source, given.passes
    report = {"source": given.name, "rows": given.rows, "tokens": None, "passes": passes}
    if isinstance(source, Pack):
        tokens = round(passes * source.tokens)
        report |= {"tokens": tokens, "fill": source.fill, "tokens_lost": source.tokens_lost}
    return report
