"""How much each source gives in a run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxfeed.datasets.nodes import Node, Transform
from jaxfeed.datasets.request import join_names
from jaxfeed.datasets.views.interleave import Interleave
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.datasets.views.pack import Pack
from jaxfeed.order.blend import Scheduled
from jaxfeed.sampling.planner import Planner


class Given(NamedTuple):
    name: str
    source: Node
    rows: int


def usage(planner: Planner, steps: int) -> list[dict[str, Any]]:
    """Rows, tokens and passes per source in the first `steps` steps of a run with one stage."""
    node, position = planner.node, planner.position_of(steps)
    if planner.history.settings.repeat:
        return [_report(given) for given in rows_given(node, "", position)]
    # The rows that an epoch drops are not given.
    epochs, rest = divmod(position, node.spec.rows)
    per_epoch = rows_given(node, "", planner.batching.range_of(0).end_position)
    return [
        _report(last._replace(rows=epochs * whole.rows + last.rows))
        for whole, last in zip(per_epoch, rows_given(node, "", rest), strict=True)
    ]


def rows_given(node: Node, name: str, rows: int) -> Iterator[Given]:
    """How many of the first `rows` rows of a stream each of its named sources gives."""
    while isinstance(node, Transform):
        node = node.children[0]
    if isinstance(node, Mix):
        counts = Scheduled(node.schedule).counts(rows).tolist()
    elif isinstance(node, Interleave):
        passes, rest = divmod(rows, max(1, node.spec.rows))
        in_last_pass = zip(node.lengths, node.turns.counts(rest).tolist(), strict=True)
        counts = [passes * length + count for length, count in in_last_pass]
    else:
        yield Given(name, node, rows)
        return
    for inner, child, count in zip(node.names, node.children, counts, strict=True):
        yield from rows_given(child, join_names(name, inner), count)


def _report(given: Given) -> dict[str, Any]:
    source = given.source
    passes = given.rows / source.spec.rows if source.spec.rows else 0.0
    report = {"source": given.name, "rows": given.rows, "tokens": None, "passes": passes}
    if isinstance(source, Pack):
        tokens = round(passes * source.tokens)
        report |= {"tokens": tokens, "fill": source.fill, "tokens_lost": source.tokens_lost}
    return report
