"""`preview`. Its rows are built apart from a feed's own threads, position and devices."""

from __future__ import annotations

import functools
import io
import itertools
import os
import pathlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxfeed.datasets.core import batches, scanning, tracing
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.datasets.core.request import Stopwatch
from jaxfeed.datasets.dataset import Dataset, dataset_of, node_of
from jaxfeed.errors import InputError
from jaxfeed.feed.building.builder import MASK, Builder
from jaxfeed.feed.feed import Feed
from jaxfeed.feed.sampling.find import Origin
from jaxfeed.files.core.store import storage_errors
from jaxfeed.previews.cards import NO_ROWS, Card, card_text, page
from jaxfeed.previews.lines import LineWriter
from jaxfeed.previews.roles import Stated
from jaxfeed.previews.sheet import sheet
from jaxfeed.previews.tiles import strips_of
from jaxfeed.schema import field_paths
from jaxfeed.support import checks

MOST_ROWS = 1024
_MOST_ROWS_BUILT = 256  # of a larger batch, only the first rows are built
_MOST_TILES_TWICE = 128  # a notebook stores both the HTML and the PNG


def preview(
    data_or_feed: Dataset | Feed, n: int = 16, *, tokenizer: str | os.PathLike[str] | None = None
) -> Preview:
    """Shows rows as the model will get them, maps included.

    Images come with their labels, captions, masks and boxes, episodes as frames, audio as
    waveforms, and tokens as text with what is learnt marked. The result displays in a notebook,
    prints as text, and has `.save(path)`.

    Args:
        data_or_feed: A dataset shows its first rows. A feed shows those of the global batches
            that come next in its epoch, and stays where it is.
        n: The most rows to show, up to 1,024.
        tokenizer: A hub name or a file. By default it is the one that made the data.

    Example:
        >>> print(jf.preview(jf.Feed(numbers, 4), n=1))
        --- step 0, row 0: record 0
        x: 0
        >>> jf.preview(documents).save("documents.html")
    """
    count = checks.integer("n", n, 1, MOST_ROWS)
    name = None if tokenizer is None else os.fspath(tokenizer)
    if isinstance(data_or_feed, Feed):
        return Preview(data_or_feed.sampler.node, rows_of_feed(data_or_feed, count), name)
    if not isinstance(data_or_feed, Dataset):
        raise InputError(
            f"preview takes a dataset or a feed, not {type(data_or_feed).__name__}. Open a folder "
            "with jaxfeed.load, and wrap a list of rows with jaxfeed.from_source."
        )
    node = node_of(data_or_feed)
    return Preview(node, rows_of_dataset(node, count), name)


class Preview:
    """Some rows, ready to be looked at."""

    def __init__(
        self, node: Node, shown: Iterable[ShownRow], tokenizer: str | None, full: bool = False
    ) -> None:
        stated, writer = Stated(node), LineWriter(node, tokenizer, full)
        self.cards = []
        for each in shown:
            row = {field_paths.name_of(tuple(map(str, p))): v for p, v in batches.flatten(each.row)}
            strips, drawn = strips_of(row, stated)
            self.cards.append(Card(each.title, strips, writer.lines(row, drawn, each.origin)))

    @property
    def tiles(self) -> int:
        """How many pictures it has."""
        return sum(len(strip.tiles) for card in self.cards for strip in card.strips)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a PNG, or a web page if the name ends in ".html".

        Args:
            path: The file. Only a page can show every script; a PNG has escapes for most.
        """
        file = pathlib.Path(path).expanduser()
        if file.suffix.lower() in (".html", ".htm"):
            content = f'<!doctype html><meta charset="utf-8">{page(self.cards)}\n'.encode()
        else:
            content = self._png
        with storage_errors(f"write {file}"):
            file.write_bytes(content)

    @functools.cached_property
    def _png(self) -> bytes:
        sheet(self.cards).save(file := io.BytesIO(), "PNG", compress_level=3)
        return file.getvalue()

    def _repr_html_(self) -> str:
        return page(self.cards)

    def _repr_png_(self) -> bytes | None:
        """For viewers without HTML. Text alone must display without Pillow, so it has none."""
        return self._png if 0 < self.tiles <= _MOST_TILES_TWICE else None

    def __repr__(self) -> str:
        return "\n".join(map(card_text, self.cards)) or NO_ROWS


class ShownRow(NamedTuple):
    place: str
    row: batches.Row
    origin: Origin

    @property
    def title(self) -> str:
        records = self.origin.records
        source = self.origin.source or ("record" if len(records) == 1 else "records")
        time = "" if self.origin.time_step is None else f", time step {self.origin.time_step}"
        return f"{self.place}: {source} {checks.listing(records, 6)}{time}"


def rows_of_dataset(node: Node, count: int) -> list[ShownRow]:
    """The first rows. A mix has those that a feed without a shuffle gives."""
    if node.spec.is_endless:
        with Feed(dataset_of(node), count, host=(0, 1), threads=0) as feed:
            return rows_of_feed(feed, count)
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


def rows_of_feed(feed: Feed, count: int) -> list[ShownRow]:
    """The rows that come next, up to the end of the epoch."""
    steps = range(feed.step, feed.step + count)
    if not feed.sampler.history.settings.repeat:
        end = feed.sampler.end_of_epoch(feed.sampler.epoch_of(feed.step), feed.step)
        steps = steps[: end - feed.step]
    rows = (
        shown._replace(place=f"step {step}, {shown.place}")
        for step in steps
        for shown in rows_of_step(feed, step, count)
    )
    return list(itertools.islice(rows, count))


def rows_of_step(feed: Feed, step: int, count: int) -> Iterator[ShownRow]:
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
