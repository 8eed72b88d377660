"""Tells the user how an input will be read, before any work is done."""

from __future__ import annotations

import logging

from jaxfeed.conversion.finding import saved
from jaxfeed.conversion.finding.base import Reading
from jaxfeed.conversion.formats.registry import MEDIA
from jaxfeed.support import checks, terminal

# The command shows what this logger is told at the level INFO.
LOGGER = "jaxfeed.summary"

terminal.escape_log(LOGGER)

_MOST_MEDIA_LISTED = 5


def announce(reading: Reading) -> None:
    """Logs the short description of a reading."""
    logger = logging.getLogger(LOGGER)
    if logger.isEnabledFor(logging.INFO):
        logger.info("%s", "\n".join(describe(reading, in_full=False)))


def describe(reading: Reading, in_full: bool) -> list[str]:
    """The lines of a summary. `in_full` names every table, every class and what is left out."""
    root, sources = reading.root, reading.splits.values()
    lines = [f"Layout: {reading.layout}" + (f", in {root}" if root else "")]
    if formats := dict.fromkeys(source.format for source in sources if source.format):
        lines.append(f"Format: {', '.join(formats)}")
    for split, names in reading.names().items():
        source, noun = reading.splits[split], "file" if len(names) == 1 else "files"
        size = f": {len(names):,} {noun}, {_size(source.size)}" if names else ""
        labels = ", no labels" if not source.classes and any(s.classes for s in sources) else ""
        if in_full:
            most = _MOST_MEDIA_LISTED if source.format in MEDIA else len(names)
            lines += [f"Split {split}{size}{labels}", *_indented(names, most)]
        else:
            examples = f" ({checks.listing(names, 2)})" if names else ""
            lines.append(f"Split {split}{size}{labels}{examples}")
    if classes := sorted({name for source in sources for name in source.classes}):
        most = len(classes) if in_full else 10
        lines.append(f"Classes ({len(classes):,}): {checks.listing(classes, most)}")
    by_reason: dict[str, list[str]] = {}
    for url, reason in sorted(reading.left_out.items()):
        by_reason.setdefault(reason, []).append(url.removeprefix(f"{root}/"))
    for reason, names in by_reason.items():
        if in_full:
            lines += [f"Left out ({reason}):", *_indented(names, 50)]
        elif reason != saved.OWN_FILE:
            lines.append(f"Left out ({reason}): {checks.listing(names, 3)}")
    return lines


def _indented(names: list[str], most: int) -> list[str]:
    more = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return [f"  {line}" for line in [*names[:most], *more]]


def _size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
