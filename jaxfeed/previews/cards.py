"""What a preview shows of a row, whatever it is then drawn on."""

from __future__ import annotations

from typing import NamedTuple

from jaxfeed.media.images import Pixels


class Run(NamedTuple):
    """A stretch of text."""

    text: str
    is_learnt: bool = False
    is_remark: bool = False  # the preview's own, such as the mark between two segments


class Line(NamedTuple):
    field: str
    runs: list[Run]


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


def plain_text(runs: list[Run]) -> str:
    """What is learnt stands in [[ ]]."""
    return "".join(f"[[{run.text}]]" if run.is_learnt else run.text for run in runs)
