"""`Dataset`: the public methods, and the few private ones that a view provides."""

from __future__ import annotations

import abc
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxfeed.datasets import batches
from jaxfeed.datasets.batches import Batch, Row
from jaxfeed.datasets.request import Draw, Order, Place, Request, Spans, Traits
from jaxfeed.errors import InputError, RecordError, is_accident
from jaxfeed.order import blocks
from jaxfeed.order.packing import Extents, ListedExtents
from jaxfeed.order.permutation import permute
from jaxfeed.storage.columns import Schema, to_schema
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints

if TYPE_CHECKING:
    from jaxfeed.datasets.pack import Pack

_SCAN_BYTES = 8 << 20


class Dataset(abc.ABC):
    """An immutable, picklable sequence of dicts. Every method returns a new dataset."""

    _traits: Traits

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A hash of which rows there are, in which order. Transforms leave it as it is."""

    @property
    def schema(self) -> Schema | None:
        """The type of each field, or None after a map."""
        columns = self._traits.columns
        return None if columns is None else to_schema(columns)

    @property
    def version(self) -> int | None:
        """The version of the stored split, if the rows come from exactly one."""
        return None

    @overload
    def __getitem__(self, index: SupportsIndex) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Dataset: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Row | Dataset:
        length = len(self)
        if isinstance(index, slice):
            return self.select(range(length)[index])
        if not isinstance(index, SupportsIndex) or np.ndim(index):  # type: ignore[arg-type]
            raise TypeError(
                f"A dataset takes an integer or a slice, not {index!r}. "
                "Use select for several rows, and column for a field."
            )
        if not -length <= operator.index(index) < length:
            raise IndexError(f"There is no row {index} in a dataset of {length} rows.")
        return next(self._rows(self._request(np.array([operator.index(index) % length]))))

    def __iter__(self) -> Iterator[Row]:
        return itertools.chain.from_iterable(map(self._rows, self._scan()))

    def __repr__(self) -> str:
        # Grain compares this text when it restores a DataLoader.
        return f"<jaxfeed.Dataset of {len(self)} rows, fingerprint {self.fingerprint}>"

    def select(self, indices_or_mask: ArrayLike | range) -> Dataset:
        """The rows at these indices, in this order, or those where a boolean mask is True."""
        from jaxfeed.datasets.subset import select

        return select(self, indices_or_mask)

    def filter(self, fn: Callable[[Row], Any]) -> Dataset:
        """The rows for which `fn(row)` is true. It scans the dataset once, now."""
        from jaxfeed.datasets.subset import filter_rows

        return filter_rows(self, fn)

    def split(self, fractions: Mapping[str, float], seed: int = 0) -> dict[str, Dataset]:
        """Disjoint random subsets that cover the dataset, each in stored order."""
        from jaxfeed.datasets.subset import split

        return split(self, fractions, seed)

    def keep(self, *names: str) -> Dataset:
        """Only these fields. The others are not decoded."""
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f'keep takes field names, as in keep("a", "b"), not {names!r}.')
        return self._keep(tuple(dict.fromkeys(names)))

    def column(self, name: str) -> NDArray[Any]:
        """One field of every row. Text, ragged fields and nulls give an array of objects."""
        narrow = self.keep(name)
        requests = list(narrow._scan())
        if not requests:
            return np.empty(0)
        ends = np.cumsum([len(request.keys) for request in requests])
        places = np.split(np.arange(len(self)), ends[:-1])
        values = batches.merge([narrow._batch(request) for request in requests], places)[name]
        if isinstance(values, np.ndarray):
            return values
        return np.fromiter(batches.each(values, len(self)), object, len(self))

    def lengths(self, name: str) -> Ints:
        """The length of a field's first axis in every row; 0 for None."""
        lengths = np.empty(len(self), np.int64)
        for start in range(0, max(1, len(self)), 1 << 18):
            indices = np.arange(start, min(start + (1 << 18), len(self)))
            lengths[indices] = self._lengths(name, self._request(indices))
        return lengths

    def map(self, fn: Any, batched: bool = False) -> Dataset:
        """Applies `fn(row)`; with `batched`, `fn(batch)`, which must treat rows independently."""
        from jaxfeed.datasets.maps import BatchMap, RowMap

        return BatchMap(self, fn) if checks.flag("batched", batched) else RowMap(self, fn, False)

    def random_map(self, fn: Any) -> Dataset:
        """Applies `fn(row, rng)`. `rng` depends on the seed, the source, the pass and the row."""
        from jaxfeed.datasets.maps import RowMap

        return RowMap(self, fn, True)

    def pad(self, field: str, length: int, value: Any = 0, truncate: bool = False) -> Dataset:
        """Gives `field` a first axis of `length`, and adds `{field}_length`."""
        from jaxfeed.datasets.pad import Pad

        return Pad(self, field, length, value, truncate)

    def pack(
        self,
        length: int,
        field: str = "tokens",
        *,
        mode: str = "concat",
        targets: bool = False,
        mask: str | None = None,
        extra: Sequence[str] = (),
        overlong: str = "raise",
        pad_id: int = 0,
    ) -> Pack:
        """Rows of `length` tokens, with `segment_ids` and `positions`. See docs/mixing.md."""
        from jaxfeed.datasets.pack import Pack

        return Pack(self, length, field, mode, targets, mask, extra, overlong, pad_id)

    # Reading. A view provides `_batch` or `_rows`, or both where each is the faster for its use.

    def _batch(self, request: Request) -> Batch:
        rows = list(self._rows(request))
        request.trace.enter("stack")
        return batches.collate(rows, self._traits.columns)

    def _rows(self, request: Request) -> Iterator[Row]:
        """Lazily, so that a decoded row is transformed before the next is decoded."""
        return batches.each(self._batch(request), len(request.keys))

    def _lengths(self, name: str, request: Request) -> Ints:
        narrow = self.keep(name)
        try:
            values = (row[name] for part in narrow._cut(request) for row in narrow._rows(part))
            return np.array([0 if value is None else len(value) for value in values], np.int64)
        except TypeError as error:
            raise InputError(f"Field {name!r} has no length: {error}.") from error

    def _extents(self, name: str) -> Extents:
        return ListedExtents(self.lengths(name))

    def _spans(self, request: Request, spans: Spans) -> dict[str, NDArray[Any]]:
        """For each field, the requested stretches end to end."""
        parts: dict[str, list[Any]] = {name: [] for name in spans.fields}
        rows = self.keep(*spans.fields)._rows(request)
        for key, row, start, count in zip(request.keys, rows, spans.start, spans.size, strict=True):
            if (
                len({len(row[name]) for name in parts}) > 1
                or len(row[spans.fields[0]]) < start + count
            ):
                raise uneven_fields(spans.fields, key)
            for name, part in parts.items():
                part.append(np.asarray(row[name][start : start + count]))
        return {name: np.concatenate(part) for name, part in parts.items()}

    def _locate(self, request: Request, spans: Spans | None = None) -> Iterator[Place]:
        """The stored records behind these rows, without reading them."""
        yield Place(request.order.source, self, np.arange(len(request.keys)), request.keys, spans)

    def _warm(self, records: Ints, spans: Spans | None) -> None:  # noqa: B027
        """Tells a stored dataset what will be read soon."""

    def _row_bytes(self) -> int:
        """A rough size of one row as read, to bound memory while scanning."""
        return _SCAN_BYTES // 256

    # Order.

    def _order(
        self, positions: Ints, passes: Ints, order: Order, slots: Ints | None = None
    ) -> Ints:
        """The key at each position. Under "blocks", a whole window and its batch slots."""
        if not order.shuffle:
            return positions
        keys = order.keys("order", passes)
        if slots is None:
            return permute(positions, len(self), keys)
        return blocks.permute_blocks(blocks.deal(positions, passes, slots), len(self), keys)

    def _parts(self) -> list[tuple[str, Dataset]]:
        """The finite datasets that a feed reads from, with their names."""
        return [("", self)]

    def _draw(self, positions: Ints, order: Order, slots: Ints | None) -> Draw:
        """The rows at these positions of the endless stream of passes."""
        passes, places = np.divmod(positions, len(self))
        return Draw(np.zeros_like(passes), passes, self._order(places, passes, order, slots))

    def _source_names(self) -> list[str]:
        return [""]

    def _source_of(self, keys: Ints) -> Ints:
        return np.zeros_like(keys)

    # Rewriting.

    def _keep(self, names: tuple[str, ...]) -> Dataset:
        from jaxfeed.datasets.maps import Keep

        return Keep(self, names)

    def _encoded(self, names: Sequence[str]) -> Dataset:
        """The same rows, with these media fields left as files where that can be done."""
        return self

    def _describe(self) -> dict[str, Any]:
        """What a saved state says of this dataset, to explain a mismatch."""
        return {"fingerprint": self.fingerprint, "rows": len(self), "version": self.version}

    # Helpers.

    def _request(self, indices: Ints) -> Request:
        return Request.of(self._keys(indices))

    def _keys(self, indices: Ints) -> Ints:
        return self._order(indices, np.zeros_like(indices), Order())

    def _scan_rows(self) -> int:
        return min(max(1, _SCAN_BYTES // max(1, self._row_bytes())), 8192)

    def _scan(self) -> Iterator[Request]:
        length, step = len(self), self._scan_rows()
        return (
            self._request(np.arange(at, min(at + step, length))) for at in range(0, length, step)
        )

    def _cut(self, request: Request) -> Iterator[Request]:
        step = self._scan_rows()
        return (request.take(slice(at, at + step)) for at in range(0, len(request.keys), step))

    def _failure(self, request: Request, row: int, what: str, error: Exception) -> RecordError:
        """The error for a row on which `what` failed. Raise it `from error`."""
        places = list(self._locate(request.take(slice(row, row + 1))))
        records = tuple(record for place in places for record in place.records.tolist())
        source = places[0].source if places else request.order.source
        where = f"record{'s' * (len(records) != 1)} {checks.listing(records)}"
        where += f" of source {source!r}" if source else ""
        failure = RecordError(f"{what} failed on {where}: {type(error).__name__}: {error}")
        failure.source, failure.records = source, records
        failure.skippable = not is_accident(error)
        return failure


def uneven_fields(names: Sequence[str], record: int) -> InputError:
    return InputError(
        f"In record {record}, the fields {checks.listing(names)} differ in length. "
        "A mask and the extra fields need one value per token; convert again with that."
    )


class View(Dataset):
    """A dataset with the rows of one parent, changed in some way."""

    def __init__(self, parent: Dataset, traits: Traits) -> None:
        self._parent, self._traits = parent, traits

    def __len__(self) -> int:
        return len(self._parent)

    @property
    def fingerprint(self) -> str:
        return self._parent.fingerprint

    @property
    def version(self) -> int | None:
        return self._parent.version

    def _order(
        self, positions: Ints, passes: Ints, order: Order, slots: Ints | None = None
    ) -> Ints:
        return self._parent._order(positions, passes, order, slots)

    def _locate(self, request: Request, spans: Spans | None = None) -> Iterator[Place]:
        return self._parent._locate(request, spans)

    def _row_bytes(self) -> int:
        return self._parent._row_bytes()

    def _source_names(self) -> list[str]:
        return self._parent._source_names()

    def _source_of(self, keys: Ints) -> Ints:
        return self._parent._source_of(keys)

    def _describe(self) -> dict[str, Any]:
        return self._parent._describe()
