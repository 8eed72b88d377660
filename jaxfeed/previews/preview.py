"""`preview`, and what it gives."""

from __future__ import annotations

import functools
import io
import os
import pathlib
from collections.abc import Iterable

from jaxfeed.datasets.core import batches
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.errors import InputError, printable
from jaxfeed.feed.feed import Feed
from jaxfeed.files.core.store import storage_errors
from jaxfeed.previews import rows
from jaxfeed.previews.cards import Card, page, plain_text
from jaxfeed.previews.lines import LineWriter
from jaxfeed.previews.roles import Stated
from jaxfeed.previews.sheet import sheet
from jaxfeed.previews.tiles import strips_of
from jaxfeed.schema import field_paths
from jaxfeed.support import checks

MOST_ROWS = 1024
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
        return Preview(data_or_feed.sampler.node, rows.of_feed(data_or_feed, count), name)
    if not isinstance(data_or_feed, Dataset):
        raise InputError(
            f"preview takes a dataset or a feed, not {type(data_or_feed).__name__}. Open a folder "
            "with jaxfeed.load, and wrap a list of rows with jaxfeed.from_source."
        )
    node = node_of(data_or_feed)
    return Preview(node, rows.of_dataset(node, count), name)


class Preview:
    """Some rows, ready to be looked at."""

    def __init__(
        self, node: Node, shown: Iterable[rows.ShownRow], tokenizer: str | None, full: bool = False
    ) -> None:
        stated, writer = Stated.of(node), LineWriter(node, tokenizer, full)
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
        return "\n".join(map(card_text, self.cards)) or "There are no rows."


def card_text(card: Card) -> str:
    """For a terminal."""
    lines = [f"--- {card.title}"]
    for strip in card.strips:
        lines += [strip.caption] if strip.caption else [tile.caption for tile in strip.tiles]
    lines += [f"{line.field}: {plain_text(line.runs)}" for line in card.lines]
    # Only a heading starts a line with "---", whatever a value or a field's name holds.
    heading, *others = ("\n    ".join(printable(line).splitlines()) for line in lines)
    return "\n".join(
        [heading, *(f" {line}" if line.startswith("---") else line for line in others)]
    )
