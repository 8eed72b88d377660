"""The rows to preview. They are built apart from a feed's own threads, position and devices."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxfeed.datasets.core import batches, scanning, tracing
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.datasets.core.request import Stopwatch
from jaxfeed.datasets.dataset import dataset_of
from jaxfeed.feed.building.builder import MASK, Builder
from jaxfeed.feed.feed import Feed
from jaxfeed.feed.sampling.find import Origin
from jaxfeed.support import checks

# Of a larger batch, only the first rows are built.
_MOST_ROWS_BUILT = 256


class ShownRow(NamedTuple):
    place: str
    row: Row
    origin: Origin

    @property
    def title(self) -> str:
        records = self.origin.records
        source = self.origin.source or ("record" if len(records) == 1 else "records")
        time = "" if self.origin.time_step is None else f", time step {self.origin.time_step}"
        return f"{self.place}: {source} {checks.listing(records, 6)}{time}"


def of_dataset(node: Node, count: int) -> list[ShownRow]:
    """The first rows. A mix has those that a feed without a shuffle gives."""
    if node.spec.is_endless:
        with Feed(dataset_of(node), count, host=(0, 1), threads=0) as feed:
            return of_feed(feed, count)
    shown: list[ShownRow] = []
    for request in scanning.scan_allowed(node):
        request = request.take(slice(count - len(shown)))
        rows, origins = read_rows(node, request), tracing.records_of(node, request)
        for row, records in zip(rows, origins, strict=True):
            times = (record.time_step for record in records if record.time_step is not None)
            origin = Origin(
                records[0].source_name if records else "",
                [record.number for record in records],
                [dataset_of(record.source) for record in records],
                next(times, None),
            )
            shown.append(ShownRow(f"row {len(shown)}", row, origin))
        if len(shown) == count:
            break
    return shown


def of_feed(feed: Feed, count: int) -> list[ShownRow]:
    """The rows that come next, up to the end of the epoch."""
    steps = range(feed.step, feed.step + count)
    if not feed.sampler.history.settings.repeat:
        end = feed.sampler.end_of_epoch(feed.sampler.epoch_of(feed.step), feed.step)
        steps = steps[: end - feed.step]
    rows = (
        shown._replace(place=f"step {step}, {shown.place}")
        for step in steps
        for shown in of_step(feed, step, count)
    )
    return list(itertools.islice(rows, count))


def of_step(feed: Feed, step: int, count: int) -> Iterator[ShownRow]:
    """The first rows of a global batch, less its filler."""
    origins = feed.explain(step)[: max(count, _MOST_ROWS_BUILT)]
    options = feed._cursor.options.building
    builder = Builder(feed.sampler, options)
    try:
        batch = builder.build(step, 1, np.arange(len(origins)), Stopwatch())[0].batch
    finally:
        builder.stop()
    is_real = batch.pop(MASK) if options.adds_mask else np.ones(len(origins), bool)
    rows = list(batches.each(batch, len(origins)))
    for number in np.flatnonzero(is_real)[:count].tolist():
        yield ShownRow(f"row {number}", rows[number], origins[number])
