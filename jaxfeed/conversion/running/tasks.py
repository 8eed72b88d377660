"""Runs one task: some pieces of input to shards and receipts. It can be repeated or resumed."""

from __future__ import annotations

import bisect
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxfeed.conversion.reading.base import Item, Lines, Piece, Report, Table, read_errors
from jaxfeed.conversion.running.encoding import Chunk, Encoder, Outcome, Problem
from jaxfeed.conversion.running.receipts import FOLDER, Receipt, Run, is_finished
from jaxfeed.errors import InputError, RecordError
from jaxfeed.schema.columns import Column
from jaxfeed.storage.format.encoded import Encoded
from jaxfeed.storage.writer import ShardWriter
from jaxfeed.support.arrays import let_glibc_reuse_large_blocks

_SMALLEST_TASK_BYTES = 8 << 20
_TASKS_WANTED = 64
_CHUNK_BYTES = 1 << 20
_CHUNK_ROWS = 4096
_TABLE_CHUNK_ROWS = 16384  # columns cost little for each row, and more for each chunk
_TRANSFORM_CHUNK_ROWS = 256  # few enough to spread a slow transform over all cores


class BadInput(InputError):
    """The input itself is at fault, so running the same conversion again cannot help."""


class ConversionTask(NamedTuple):
    number: int
    pieces: list[Piece]

    @classmethod
    def cut(cls, pieces: Sequence[Piece], size: int) -> list[ConversionTask]:
        """Tasks of about this size, with the pieces in their order."""
        tasks: list[ConversionTask] = []
        filled = 0
        for piece in pieces:
            if not tasks or (filled and filled + piece.size > size):
                tasks.append(cls(len(tasks), []))
                filled = 0
            tasks[-1].pieces.append(piece)
            filled += piece.size
        return tasks

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


def task_bytes(total: int, shard_bytes: int) -> int:
    """It never depends on the workers, so a run can be resumed on any machine."""
    smallest = min(_SMALLEST_TASK_BYTES, 16 * shard_bytes)
    return max(smallest, min(total // _TASKS_WANTED, shard_bytes))


class Located(NamedTuple):
    chunk: Chunk
    piece: Piece
    numbers: Any  # the line or row of each item


# Encodes chunks in order. It is told the latest schema, and may work ahead in other processes.
ChunkMap = Callable[
    [Iterable[Located], Callable[[], Column | None]], Iterator[tuple[Located, Outcome]]
]


@dataclass(frozen=True)
class Converter:
    """All that a task needs besides its pieces. It is sent to workers."""

    run: Run
    encoder: Encoder
    hint: Column | None
    shard_bytes: int
    shard_records: int | None

    def encode(self, chunk: Chunk, hint: Column | None) -> Outcome:
        return self.encoder(chunk, hint)

    def in_order(
        self, chunks: Iterable[Located], hint: Callable[[], Column | None]
    ) -> Iterator[tuple[Located, Outcome]]:
        return ((located, self.encode(located.chunk, hint())) for located in chunks)

    def unfinished(self, tasks: Iterable[ConversionTask]) -> list[ConversionTask]:
        """The tasks that are left. A receipt counts only while its shard is still there."""
        sizes, begun, left = self.run.file_sizes(), self.run.begun_tasks(), []
        for task in tasks:
            receipts = self.run.receipts(task.number) if task.number in begun else []
            if any(r.shard and sizes.get(r.shard.name) != r.shard.size for r in receipts):
                self.run.forget(task.number)
            elif is_finished(receipts):
                continue
            left.append(task)
        return left

    def convert(
        self, task: ConversionTask, encode: ChunkMap | None = None, report: Report = int
    ) -> None:
        receipts = self.run.receipts(task.number)
        if is_finished(receipts):
            return
        let_glibc_reuse_large_blocks()
        column = receipts[-1].column if receipts else self.hint
        first, written = receipts[-1].cursor if receipts else (0, 0)
        chunks = itertools.islice(self._chunks(task, report), first, None)
        with contextlib.closing(_ShardCutter(self, task.number, receipts)) as shards:
            outcomes = (encode or self.in_order)(chunks, lambda: column)
            for number, (located, outcome) in enumerate(outcomes, first):
                if written and outcome.shape != receipts[-1].chunk_shape:
                    break  # the transform has made other rows of a chunk that is partly written
                skipped = [self._judge(located, problem) for problem in outcome.problems]
                shards.skipped += [] if written else skipped
                if outcome.encoded and outcome.column:
                    column = outcome.column
                    shards.write(outcome.encoded, column, number, written, outcome.shape)
                written = 0
            else:
                return shards.end(column)
        self.run.forget(task.number)
        self.convert(task, encode, report)

    def outcomes(self, tasks: Iterable[ConversionTask], encode: ChunkMap) -> Iterator[Outcome]:
        """The records of these tasks, without writing them."""
        column = self.hint
        chunks = itertools.chain.from_iterable(self._chunks(task, int) for task in tasks)
        for located, outcome in encode(chunks, lambda: column):  # noqa: B023
            for problem in outcome.problems:
                self._judge(located, problem)
            column = outcome.column if outcome.encoded else column
            yield outcome

    def _judge(self, located: Located, problem: Problem) -> dict[str, str]:
        where = located.piece.where(located.numbers[problem.item])
        if not self.encoder.stops_at(problem):
            return {"where": where, "problem": problem.text}
        could_skip = problem.skippable and not self.encoder.skip
        advice = ' To leave such rows out, pass on_error="skip".' if could_skip else ""
        kind = BadInput if problem.error is None else RecordError
        raise kind(f"{where}: {problem.text.rstrip('.')}.{advice}") from problem.error

    def _chunks(self, task: ConversionTask, report: Report) -> Iterator[Located]:
        """The same chunks on every run. Where rows map one to one, they end where shards do."""
        most_bytes = min(_CHUNK_BYTES, self.shard_bytes)
        done = 0

        def room(most_rows: int = _CHUNK_ROWS) -> int:
            most_rows = _TRANSFORM_CHUNK_ROWS if self.encoder.transform else most_rows
            until_shard = self.shard_records and self.shard_records - done % self.shard_records
            return min(most_rows, until_shard or most_rows)

        for piece in task.pieces:
            with read_errors(piece.name, BadInput) if piece.portable else contextlib.nullcontext():
                for items, numbers in _bunches(piece.read(report), room, most_bytes):
                    done += items.rows if isinstance(items, Table) else len(items)
                    yield Located(Chunk(items, piece.parse, piece.folder), piece, numbers)


def _bunches(
    source: Iterable[Item], room: Callable[..., int], most_bytes: int
) -> Iterator[tuple[list[Any] | Table, Any]]:
    """Up to `room()` items with their numbers. Where `Lines` begin and end plays no part."""
    items, numbers, size, rows = list[Any](), list[int](), 0, room()
    for number, item, item_size in source:
        if isinstance(item, Table):
            if items:
                yield items, numbers
            for at, part in item.parts(lambda: room(_TABLE_CHUNK_ROWS), most_bytes, item_size):
                yield part, range(number + at, number + item.rows)
            items, numbers, size, rows = [], [], 0, room()
        elif isinstance(item, Lines):
            bounds, at = [0, *itertools.accumulate(map(len, item.items))], 0
            while at < len(item.items):
                enough = bisect.bisect_left(bounds, bounds[at] + most_bytes - size)
                stop = min(enough, at + rows - len(items), len(item.items))
                items += item.items[at:stop]
                numbers += item.numbers[at:stop]
                size, at = size + bounds[stop] - bounds[at], stop
                if size >= most_bytes or len(items) == rows:
                    yield items, numbers
                    items, numbers, size, rows = [], [], 0, room()
        else:
            items.append(item)
            numbers.append(number)
            size += item_size
            if size >= most_bytes or len(items) == rows:
                yield items, numbers
                items, numbers, size, rows = [], [], 0, room()
    if items:
        yield items, numbers


class _ShardCutter:
    """Cuts a task's records into shards, and leaves a receipt for each."""

    def __init__(self, converter: Converter, task: int, chain: list[Receipt]) -> None:
        self._converter, self._run = converter, converter.run
        self._task, self._chain = task, list(chain)
        self._writer: ShardWriter | None = None
        self._layouts: list[tuple[int, Column]] = []
        self._cursor = 0, 0
        self._noted = 0
        self._chunk_shape = ""
        self.skipped: list[dict[str, str]] = []

    def write(self, encoded: Encoded, column: Column, chunk: int, start: int, shape: str) -> None:
        most_bytes, most_records = self._converter.shard_bytes, self._converter.shard_records
        total = len(encoded.records)
        while start < total:
            writer = self._writer or ShardWriter(self._run.store, f"{FOLDER}/shard")
            self._writer = writer
            count = writer.room_for(encoded.sizes[start:], most_bytes)
            if not count:
                self._finish(column)
                continue
            count = min(count, most_records - writer.records) if most_records else count
            self._noted = len(self.skipped)
            self._chunk_shape = shape
            writer.write(encoded if count == total else encoded.part(start, start + count))
            start += count
            same = self._layouts and self._layouts[-1][1] == column
            self._layouts.append((count + (self._layouts.pop()[0] if same else 0), column))
            self._cursor = (chunk + 1, 0) if start == total else (chunk, start)
            if writer.records == most_records:
                self._finish(column)

    def end(self, column: Column | None) -> None:
        if self._writer:
            self._finish(column)
        self._save(Receipt(None, [], column, self._cursor, self.skipped))

    def close(self) -> None:
        if self._writer:
            self._writer.abandon()

    def _finish(self, column: Column | None) -> None:
        assert self._writer is not None
        shard, summary = self._writer.finish(self._run.stem(self._task, len(self._chain)))
        self._writer = None
        self._run.save_summary(shard, summary)
        # The bad rows of chunks that have no record in this shard belong to the next receipt.
        skipped, later = self.skipped[: self._noted], self.skipped[self._noted :]
        self._save(Receipt(shard, self._layouts, column, self._cursor, skipped, self._chunk_shape))
        self.skipped = later

    def _save(self, receipt: Receipt) -> None:
        self._chain.append(receipt)
        self._run.save(self._task, self._chain)
        self._layouts, self.skipped, self._noted = [], [], 0
