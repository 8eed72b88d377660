"""What a preview shows of a row, and its form as HTML, which has no script and names no file."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import NamedTuple

from jaxfeed.media import images
from jaxfeed.media.images import Pixels
from jaxfeed.support.terminal import escaped


class TextRun(NamedTuple):
    """A stretch of text."""

    text: str
    is_learnt: bool = False
    is_remark: bool = False  # the preview's own, such as the mark between two segments


class Line(NamedTuple):
    field: str
    runs: list[TextRun]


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
    lines: list[Line]


def plain_text(runs: list[TextRun]) -> str:
    """What is learnt stands in [[ ]]."""
    return "".join(f"[[{run.text}]]" if run.is_learnt else run.text for run in runs)


# Notebooks have light and dark themes, so colours are translucent and text keeps its own.
_CARD = "border:1px solid #8886;border-radius:4px;padding:6px;max-width:100%;box-sizing:border-box"
_WRAPPING = "display:flex;flex-wrap:wrap;gap:6px;align-items:flex-start"
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere"
_LEARNT = "background:#3c36;color:inherit"
_FAINT = "opacity:0.65"
_LEAST_WIDTH = 128


def page(cards: Sequence[Card]) -> str:
    body = "".join(map(_card, cards)) or "There are no rows."
    return f'<div style="{_WRAPPING};font:12px sans-serif;text-align:left">{body}</div>'


def _card(card: Card) -> str:
    strips = "".join(map(_strip, card.strips))
    # The lines are as wide as the pictures, and do not widen the card.
    lines = f'<div style="width:0;min-width:100%">{"".join(map(_line, card.lines))}</div>'
    width = "min-width:200px" if card.strips else "width:100%"
    title = f'<div style="{_FAINT}">{escaped(card.title)}</div>'
    return f'<div style="{_CARD};{width}">{title}{strips}{lines}</div>'


def _strip(strip: Strip) -> str:
    caption = f'<div style="{_FAINT}">{escaped(strip.caption)}</div>'
    return (
        f'{caption}<div style="{_WRAPPING};margin:4px 0">{"".join(map(_tile, strip.tiles))}</div>'
    )


def _tile(tile: Tile) -> str:
    file = base64.b64encode(images.encode(tile.pixels)).decode()
    caption = escaped(tile.caption)
    return (
        f'<div style="width:{max(tile.pixels.shape[1], _LEAST_WIDTH)}px">'
        f'<img src="data:image/png;base64,{file}" alt="" style="display:block">'
        f'<div style="{_TEXT};{_FAINT}">{caption}</div></div>'
    )


def _line(line: Line) -> str:
    text = "".join(map(_run, line.runs))
    return f'<div style="{_TEXT}"><b>{escaped(line.field)}:</b> {text}</div>'


def _run(run: TextRun) -> str:
    if run.is_learnt:
        return f'<mark style="{_LEARNT}">{escaped(run.text)}</mark>'
    return f'<b style="color:#d60">{escaped(run.text)}</b>' if run.is_remark else escaped(run.text)
