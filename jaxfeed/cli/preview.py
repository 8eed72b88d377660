"""Show a batch: images and waveforms as a PNG, tokens as decoded text."""

from __future__ import annotations

import argparse
import contextlib
import math
from typing import Any

import numpy as np

from jaxfeed.cli import common, token_text
from jaxfeed.datasets import batches
from jaxfeed.media.geometry import Box, Geometry
from jaxfeed.media.resizing import Picture
from jaxfeed.support import checks

_SIDE, _CAPTION, _GAP = 160, 16, 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a .yaml config")
    parser.add_argument("--step", type=int, default=0, help="(default: 0)")
    common.add_state(parser)
    token_text.add_tokenizer(parser)
    parser.add_argument("-n", type=int, default=32, help="the most rows to show (default: 32)")
    parser.add_argument("-o", "--output", default="preview.png", help="(default: preview.png)")


def run(arguments: argparse.Namespace) -> None:
    with common.open_feed(arguments.config, arguments.state, workers=0) as feed:
        batch, origins = feed.batch_at(arguments.step), feed.explain(arguments.step)
    shown = zip(
        origins[: checks.integer("-n", arguments.n, 1)],
        batches.each(batch, len(origins)),
        strict=False,
    )
    tiles, decode = [], None
    for number, (origin, row) in enumerate(shown):
        if not row.get("_mask", True):
            continue
        flat = {"/".join(path): value for path, value in batches.flatten(row)}
        drawn = {
            name: tile for name, value in flat.items() if (tile := _tile(name, flat)) is not None
        }
        schema = (origin.datasets[0].schema or {}) if origin.datasets else {}
        classes = getattr(schema.get("label"), "names", None)
        label = row.get("label", "")
        label = (
            classes[label]
            if classes and isinstance(label, np.integer) and 0 <= label < len(classes)
            else label
        )
        tiles += [
            (tile, f"{number} {name * (len(drawn) > 1)} {label}") for name, tile in drawn.items()
        ]
        if not drawn:
            decode = decode or _decoder(arguments.tokenizer, feed.sampler.node.spec.tokenizer)
            print(
                f"--- row {number}: {origin.source or 'records'} {checks.listing(origin.records)}"
            )
            _print_fields(flat, decode)
    if tiles:
        _sheet(tiles).save(arguments.output, "PNG")
        print(f"Wrote {len(tiles)} tiles of step {arguments.step} to {arguments.output}")


def _decoder(given: str | None, recorded: dict[str, Any] | None) -> token_text.Decode:
    return token_text.decoder(given, recorded) or (str if recorded else _as_bytes)


def _as_bytes(ids: list[int]) -> str:
    with contextlib.suppress(ValueError):
        text = bytes(ids).decode(errors="ignore")
        if sum(c.isprintable() or c.isspace() for c in text) > 0.7 * len(ids):
            return text
    return str(ids)


def _print_fields(row: dict[str, Any], decode: token_text.Decode) -> None:
    with_tokens = token_text.token_fields(row)
    for name, value in row.items():
        if name in with_tokens:
            value = " | ".join(token_text.segments(row, name, decode))
        if name not in token_text.NOT_TEXT:
            print(f"{name}: {value}".encode(errors="replace").decode())


def _tile(name: str, row: dict[str, Any]) -> Any:
    value = row[name]
    if not isinstance(value, np.ndarray) or not value.size or value.ndim not in (2, 3):
        return None
    if f"{name}_rate" in row:
        return _waveform(value)
    if value.dtype != np.uint8 or value.shape[2:] > (4,):
        return None
    picture = Picture(value)
    height, width = (max(1, round(side * _SIDE / max(picture.size))) for side in picture.size)
    return picture.cut(Geometry(Box(0, 0, *picture.size), (height, width), (height, width)))[0]


def _waveform(samples: Any) -> Any:
    """A band for each channel, scaled to the loudest sample."""
    samples = samples[:, :8] / max(float(np.abs(samples).max()), 1e-9)
    starts = np.linspace(0, len(samples), _SIDE, endpoint=False).astype(int)
    low, high = np.minimum.reduceat(samples, starts), np.maximum.reduceat(samples, starts)
    rows = _SIDE // samples.shape[1]
    level = np.linspace(1, -1, rows)[None, :, None]
    inked = (level >= low.T[:, None] - 1 / rows) & (level <= high.T[:, None] + 1 / rows)
    return np.where(inked.reshape(-1, _SIDE, 1), (30, 90, 160), (240, 240, 240)).astype(np.uint8)


def _sheet(tiles: list[tuple[Any, str]]) -> Any:
    pillow = checks.optional("PIL.Image", "image")
    columns, cell = min(8, len(tiles)), (_SIDE + _GAP, _SIDE + _CAPTION + _GAP)
    sheet = pillow.new(
        "RGB", (columns * cell[0] + _GAP, math.ceil(len(tiles) / columns) * cell[1] + _GAP), "white"
    )
    pen = checks.optional("PIL.ImageDraw", "image").Draw(sheet)
    for number, (pixels, caption) in enumerate(tiles):
        left, top = _GAP + number % columns * cell[0], _GAP + number // columns * cell[1]
        sheet.paste(pillow.fromarray(pixels), (left, top))
        pen.text((left, top + _SIDE + 2), " ".join(caption.split())[:28], fill="black")
    return sheet
