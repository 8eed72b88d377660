"""Keeps users' text from being taken for commands by a terminal, or for markup by a notebook.

Errors do the same in `JaxfeedError`.
"""

from __future__ import annotations

import html
import logging
from typing import Any, TextIO

from jaxfeed.errors import printable


class PrintableStream:
    """A text stream that shows control characters as escapes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def escape_log(name: str) -> None:
    """Makes the messages of this logger printable, whichever handlers the program has."""
    logging.getLogger(name).addFilter(_make_printable)


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


def escaped(text: object) -> str:
    """HTML that shows the text. A "$" is set apart, or a notebook would start a formula there."""
    return html.escape(printable(str(text))).replace("$", "<span>$</span>")
