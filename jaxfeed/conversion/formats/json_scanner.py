"""Reads a JSON file a value at a time, so that memory does not grow with the file."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator

from jaxfeed.conversion.formats.base import BadRow, Item, Report
from jaxfeed.conversion.formats.json_parsing import careful, reason
from jaxfeed.conversion.formats.lines import NAME_THE_ENCODING, TextFile
from jaxfeed.errors import InputError
from jaxfeed.storage.codec import MAX_RECORD_BYTES

_SPACE = re.compile(r"[ \t\r\n\x1a\ufeff]*")


class Scanner:
    def __init__(self, text: TextFile, report: Report) -> None:
        self._name, self._blocks = text.file.url, text.blocks(report)
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text, self._at, self._ended = "", 0, False
        self.line = 1
        self._dropped = 0  # how many characters of its first line come before `_text`

    def fail(self, problem: str, line: int = 0) -> InputError:
        return InputError(f"{self._name}, line {line or self.line}: {problem}.")

    def peek(self) -> str:
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def take(self, marks: str) -> str:
        mark = self.peek()
        if not mark or mark not in marks:
            raise self.fail(
                f"this is not valid JSON: expected {' or '.join(marks)}, found {mark or 'the end'}"
            )
        self._at += 1
        return mark

    def value(self) -> Item:
        self.peek()
        while True:
            try:
                try:
                    value, end = careful.raw_decode(self._text, self._at)
                except BadRow as bad:
                    value, end = bad, json.JSONDecoder().raw_decode(self._text, self._at)[1]
                if end < len(self._text) - 2 or self._ended:  # a number may go on in the next block
                    line, size = self.line, end - self._at
                    self._move(end)
                    return line, value, size
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if self._ended or not cut_off:
                    line = self.line + self._text.count("\n", self._at, error.pos)
                    error.colno += self._dropped if error.lineno == 1 else 0
                    raise self.fail(reason(error), line) from None
            except (ValueError, RecursionError) as error:
                raise self.fail(reason(error)) from None
            self._more()

    def array(self) -> Iterator[Item]:
        self.take("[")
        if self.peek() == "]":
            self.take("]")
            return
        yield self.value()
        while self.take(",]") == ",":
            yield self.value()

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _more(self) -> bool:
        """At least doubles what is held, so a long value is parsed only a few times."""
        parts, wanted = [self._text[self._at :]], len(self._text) - self._at
        if wanted > MAX_RECORD_BYTES:
            raise self.fail(f"a value is over the limit of {MAX_RECORD_BYTES:,} bytes")
        while wanted >= 0 and not self._ended:
            block = next(self._blocks, None)
            self._ended = block is None
            try:
                parts.append(self._decoder.decode(block or b"", self._ended))
            except UnicodeDecodeError as error:
                line = (
                    self.line
                    + "".join(parts).count("\n")
                    + error.object.count(b"\n", 0, error.start)
                )
                raise self.fail(f"the text is not UTF-8. {NAME_THE_ENCODING}", line) from None
            wanted -= len(parts[-1])
        line_end = self._text.rfind("\n", 0, self._at)
        self._dropped = self._dropped + self._at if line_end < 0 else self._at - line_end - 1
        self._text, self._at = "".join(parts), 0
        return bool(self._text)
