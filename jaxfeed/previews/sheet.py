"""Cards as one picture."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from jaxfeed.previews.cards import Card, Strip, TextRun, Tile
from jaxfeed.support.checks import optional

_WIDTH, _GAP, _LINE_HEIGHT = 1280, 6, 15
_LEAST_TILE_WIDTH, _LEAST_CARD_WIDTH = 128, 192
_MOST_CAPTION_LINES = 4
_MOST_TEXT_LINES = 200  # of one field
_LEARNT, _REMARK, _FAINT, _BORDER = "#b8ecb8", "#d06000", "#606060", "#c8c8c8"


def sheet(cards: Sequence[Card]) -> Any:
    """A Pillow image."""
    pictures = list(map(_card, cards)) or [
        _text([TextRun("There are no rows.")], _LEAST_CARD_WIDTH)
    ]
    return _framed(_flow(pictures, _WIDTH), None)


def _card(card: Card) -> Any:
    most = _WIDTH - 2 * _GAP
    strips = [_strip(strip, most) for strip in card.strips]
    width = max(_LEAST_CARD_WIDTH, *(strip.width for strip in strips)) if strips else most
    lines = [_text([TextRun(f"{line.field}: ")], width, line.runs) for line in card.lines]
    return _framed(_column([_text([TextRun(card.title)], width), *strips, *lines]), _BORDER)


def _strip(strip: Strip, width: int) -> Any:
    tiles = _flow(list(map(_tile, strip.tiles)), width)
    return (
        _column([_text([TextRun(strip.caption)], tiles.width), tiles]) if strip.caption else tiles
    )


def _tile(tile: Tile) -> Any:
    picture = optional("PIL.Image", "image").fromarray(tile.pixels)
    width = max(picture.width, _LEAST_TILE_WIDTH)
    return _column([picture, _text([TextRun(tile.caption)], width, most_lines=_MOST_CAPTION_LINES)])


def _blank(width: int, height: int) -> Any:
    return optional("PIL.Image", "image").new("RGB", (width, height), "white")


def _column(pictures: list[Any]) -> Any:
    whole = _blank(max(p.width for p in pictures), sum(p.height + 2 for p in pictures))
    top = 0
    for picture in pictures:
        whole.paste(picture, (0, top))
        top += picture.height + 2
    return whole


def _flow(pictures: list[Any], width: int) -> Any:
    """Side by side, in as many rows as it takes."""
    corners, left, top, right, bottom = [], 0, 0, 0, 0
    for picture in pictures:
        if left and left + picture.width > width:
            left, top = 0, bottom + _GAP
        corners.append((left, top))
        right, bottom = max(right, left + picture.width), max(bottom, top + picture.height)
        left += picture.width + _GAP
    whole = _blank(right, bottom)
    for picture, corner in zip(pictures, corners, strict=True):
        whole.paste(picture, corner)
    return whole


def _framed(picture: Any, border: str | None) -> Any:
    whole = _blank(picture.width + 2 * _GAP, picture.height + 2 * _GAP)
    whole.paste(picture, (_GAP, _GAP))
    if border:
        pen = optional("PIL.ImageDraw", "image").Draw(whole)
        pen.rectangle((0, 0, whole.width - 1, whole.height - 1), outline=border)
    return whole


def _text(
    faint: list[TextRun],
    width: int,
    runs: Sequence[TextRun] = (),
    most_lines: int = _MOST_TEXT_LINES,
) -> Any:
    """Text in grey, and then more in its own colours."""
    lines = _wrapped([*faint, *runs], width)
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [[(len(faint) + len(runs), "...")]]
    styles = [(_FAINT, False)] * len(faint)
    styles += [(_REMARK if run.is_remark else "black", run.is_learnt) for run in runs]
    styles.append((_REMARK, False))
    picture = _blank(width, len(lines) * _LINE_HEIGHT)
    pen = optional("PIL.ImageDraw", "image").Draw(picture)
    for number, line in enumerate(lines):
        left, top = 0.0, number * _LINE_HEIGHT
        for run, text in line:
            (colour, is_learnt), right = styles[run], left + _font().getlength(text)
            if is_learnt:
                pen.rectangle((left, top, right, top + _LINE_HEIGHT - 1), _LEARNT)
            pen.text((left, top), text, colour, _font())
            left = right
    return picture


def _wrapped(runs: list[TextRun], width: int) -> list[list[tuple[int, str]]]:
    """For each line, its pieces: the number of a run, and some of its text."""
    lines: list[list[tuple[int, str]]] = [[]]
    used = 0.0
    for number, run in enumerate(runs):
        # A long word is cut into parts that fit the narrowest line.
        for word in re.findall(r"\\n|[^ \\]{1,12} ?|. ?", "".join(map(_drawable, run.text))):
            length = sum(map(_width_of, word))
            if used and used + length > width:
                lines.append([])
                used = 0
            before = lines[-1].pop()[1] if lines[-1] and lines[-1][-1][0] == number else ""
            lines[-1].append((number, before + word))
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
    if character.isascii() and character.isprintable():
        return character
    if character.isprintable() and _shape_of(character) != _shape_of("\uffff"):
        return character
    return character.encode("unicode_escape").decode()


def _shape_of(character: str) -> bytes:
    return bytes(_font().getmask(character))
