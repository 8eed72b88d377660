"""What a preview shows of a row, and its forms as text and as HTML."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Literal, NamedTuple

from jaxfeed.errors import printable
from jaxfeed.media import images
from jaxfeed.media.images import Pixels
from jaxfeed.support.terminal import escaped

NO_ROWS = "There are no rows."
LEAST_TILE_WIDTH = 128


class TextRun(NamedTuple):
    """A stretch of text. A remark is the preview's own, such as the mark between two segments."""

    text: str
    style: Literal["plain", "learnt", "name", "remark"] = "plain"


class Tile(NamedTuple):
    pixels: Pixels  # RGB
    caption: str


class Strip(NamedTuple):
    """Tiles side by side. The frames of one field have a caption in common."""

    tiles: list[Tile]
    caption: str = ""


class Card(NamedTuple):
    title: str
    strips: list[Strip]
    lines: list[list[TextRun]]


def plain_text(runs: list[TextRun]) -> str:
    """What is learnt stands in [[ ]]."""
    return "".join(f"[[{run.text}]]" if run.style == "learnt" else run.text for run in runs)


def card_text(card: Card) -> str:
    """For a terminal."""
    lines = []
    for strip in card.strips:
        lines += [strip.caption] if strip.caption else [tile.caption for tile in strip.tiles]
    lines += map(plain_text, card.lines)
    # Only a heading starts a line with "---", whatever a value or a field's name holds.
    lines = [
        f"--- {card.title}",
        *(f" {line}" if line.startswith("---") else line for line in lines),
    ]
    return "\n".join("\n    ".join(printable(line).splitlines()) for line in lines)


# Notebooks have light and dark themes, so colours are translucent and text keeps its own.
_CARD = "border:1px solid #8886;border-radius:4px;padding:6px;max-width:100%;box-sizing:border-box"
_WRAPPING = "display:flex;flex-wrap:wrap;gap:6px;align-items:flex-start"
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere"
_FAINT = "opacity:0.65"
_MARKUP = {
    "plain": "{}",
    "learnt": '<mark style="background:#3c36;color:inherit">{}</mark>',
    "name": "<b>{}</b>",
    "remark": '<b style="color:#d60">{}</b>',
}


def page(cards: Sequence[Card]) -> str:
    """HTML that has no script and names no file."""
    body = "".join(map(_card, cards)) or NO_ROWS
    return _div(f"{_WRAPPING};font:12px sans-serif;text-align:left", body)


def _card(card: Card) -> str:
    parts = [_div(_FAINT, escaped(card.title))]
    for strip in card.strips:
        parts.append(_div(_FAINT, escaped(strip.caption)))
        parts.append(_div(f"{_WRAPPING};margin:4px 0", *map(_tile, strip.tiles)))
    for line in card.lines:
        runs = (_MARKUP[run.style].format(escaped(run.text)) for run in line)
        # A line is as wide as the pictures, and does not widen the card.
        parts.append(_div(f"{_TEXT};width:0;min-width:100%", *runs))
    return _div(f"{_CARD};min-width:200px" if card.strips else f"{_CARD};width:100%", *parts)


def _tile(tile: Tile) -> str:
    file = base64.b64encode(images.encode(tile.pixels)).decode()
    image = f'<img src="data:image/png;base64,{file}" alt="" style="display:block">'
    width = max(tile.pixels.shape[1], LEAST_TILE_WIDTH)
    return _div(f"width:{width}px", image, _div(f"{_TEXT};{_FAINT}", escaped(tile.caption)))


def _div(style: str, *markup: str) -> str:
    return f'<div style="{style}">{"".join(markup)}</div>'
