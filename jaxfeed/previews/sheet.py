"""Cards as one picture."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from jaxfeed.previews.cards import LEAST_TILE_WIDTH, NO_ROWS, Card, TextRun, Tile
from jaxfeed.support.checks import optional

_WIDTH, _LEAST_CARD_WIDTH, _GAP, _LINE_HEIGHT = 1280, 192, 6, 15
_MOST_CAPTION_LINES = 4
_MOST_TEXT_LINES = 200  # of one field
_INKS = {"plain": "black", "learnt": "black", "name": "#606060", "remark": "#d06000"}
_LEARNT_GROUND, _BORDER = "#b8ecb8", "#c8c8c8"


def sheet(cards: Sequence[Card]) -> Any:
    """A Pillow image."""
    pictures = list(map(_card, cards)) or [_caption(NO_ROWS, _LEAST_CARD_WIDTH)]
    return optional("PIL.ImageOps", "image").expand(_flow(pictures, _WIDTH), _GAP, "white")


def _card(card: Card) -> Any:
    most, parts = _WIDTH - 2 * _GAP, []
    for strip in card.strips:
        tiles = _flow(list(map(_tile, strip.tiles)), most)
        parts += [_caption(strip.caption, tiles.width), tiles] if strip.caption else [tiles]
    width = max(_LEAST_CARD_WIDTH, *(part.width for part in parts)) if parts else most
    parts += [_text(line, width, _MOST_TEXT_LINES) for line in card.lines]
    column = _flow([_caption(card.title, width), *parts], width=0, gap=2)
    expand = optional("PIL.ImageOps", "image").expand
    return expand(expand(column, _GAP - 1, "white"), 1, _BORDER)


def _tile(tile: Tile) -> Any:
    picture = optional("PIL.Image", "image").fromarray(tile.pixels)
    caption = _caption(tile.caption, max(picture.width, LEAST_TILE_WIDTH))
    return _flow([picture, caption], width=0, gap=2)


def _flow(pictures: list[Any], width: int, gap: int = _GAP) -> Any:
    """Side by side, in as many rows as it takes. Without a width, they make a column."""
    corners, left, top, right, bottom = [], 0, 0, 0, 0
    for picture in pictures:
        if left and left + picture.width > width:
            left, top = 0, bottom + gap
        corners.append((left, top))
        right, bottom = max(right, left + picture.width), max(bottom, top + picture.height)
        left += picture.width + gap
    whole = optional("PIL.Image", "image").new("RGB", (right, bottom), "white")
    for picture, corner in zip(pictures, corners, strict=True):
        whole.paste(picture, corner)
    return whole


def _caption(text: str, width: int) -> Any:
    return _text([TextRun(text, "name")], width, _MOST_CAPTION_LINES)


def _text(runs: list[TextRun], width: int, most_lines: int) -> Any:
    lines = _wrapped(runs, width)
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [[TextRun("...", "remark")]]
    picture = optional("PIL.Image", "image").new("RGB", (width, len(lines) * _LINE_HEIGHT), "white")
    pen = optional("PIL.ImageDraw", "image").Draw(picture)
    for number, line in enumerate(lines):
        left, top = 0.0, number * _LINE_HEIGHT
        for style, words in itertools.groupby(line, lambda word: word.style):
            text = "".join(word.text for word in words)
            right = left + _font().getlength(text)
            if style == "learnt":
                pen.rectangle((left, top, right, top + _LINE_HEIGHT - 1), _LEARNT_GROUND)
            pen.text((left, top), text, _INKS[style], _font())
            left = right
    return picture


def _wrapped(runs: list[TextRun], width: int) -> list[list[TextRun]]:
    """The words of each line."""
    lines: list[list[TextRun]] = [[]]
    used = 0.0
    for run in runs:
        # A long word is cut into parts that fit the narrowest line.
        for word in re.findall(r"\\n|[^ \\]{1,12} ?|. ?", "".join(map(_drawable, run.text))):
            length = sum(map(_width_of, word))
            if used and used + length > width:
                lines.append([])
                used = 0
            lines[-1].append(TextRun(word, run.style))
            used += length
    return lines


@functools.cache
def _font() -> Any:
    return optional("PIL.ImageFont", "image").load_default(12)


@functools.cache
def _width_of(character: str) -> float:
    return float(_font().getlength(character))


@functools.lru_cache(4096)
def _drawable(character: str) -> str:
    """An escape for a line break, and for what Pillow's own font lacks, which is most scripts."""
    shape_of = _font().getmask
    if character.isprintable() and bytes(shape_of(character)) != bytes(shape_of("\uffff")):
        return character
    return character.encode("unicode_escape").decode()
