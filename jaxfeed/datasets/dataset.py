"""`Dataset`: the public methods. It wraps a tree of nodes, which `nodes.py` describes."""

from __future__ import annotations

import datetime
import itertools
import operator
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import Node, Source, Transform
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.datasets.html_summary import html_summary
from jaxfeed.datasets.image_sizes import image_sizes
from jaxfeed.datasets.saved_views import save_view
from jaxfeed.datasets.sources.objects import check_draws_are_not_frozen
from jaxfeed.datasets.splitting import split
from jaxfeed.datasets.views import select as subsets
from jaxfeed.datasets.views.buckets import by_length
from jaxfeed.datasets.views.lengths import Declared, DeclaredLengths
from jaxfeed.datasets.views.map import BatchMap, Map, RandomMap, UserFunction
from jaxfeed.datasets.views.mix import Mix, on_each_source
from jaxfeed.datasets.views.packing.options import INT32, LONGEST_ROW, PackOptions, checked_budgets
from jaxfeed.datasets.views.packing.pack import Pack
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.datasets.views.repeat import Repeat
from jaxfeed.datasets.views.sample import Sample
from jaxfeed.datasets.views.windows.base import WindowOptions
from jaxfeed.datasets.views.windows.episodes import EpisodeWindows
from jaxfeed.datasets.views.windows.series import SeriesWindows
from jaxfeed.datasets.views.with_index import WithIndex
from jaxfeed.datasets.views.zip import Zip
from jaxfeed.errors import InputError, NoLengthError, printable
from jaxfeed.schema.columns import Schema, to_schema
from jaxfeed.schema.fitting import declared_columns
from jaxfeed.support import checks
from jaxfeed.support.machine import cores
from jaxfeed.support.paths import location


class GrainFilter(Protocol):
    """A `grain.transforms.Filter`."""

    def filter(self, element: Any, /) -> bool: ...


class GrainMap(Protocol):
    """A `grain.transforms.Map`."""

    def map(self, element: Any, /) -> Any: ...


class GrainRandomMap(Protocol):
    """A `grain.transforms.RandomMap`."""

    def random_map(self, element: Any, rng: np.random.Generator, /) -> Any: ...


class Dataset:
    """An immutable, picklable sequence of dicts, and a Grain data source.

    `jaxfeed.convert`, `jaxfeed.load` and `jaxfeed.from_source` make one. Its methods give new
    datasets, and a `jaxfeed.Feed` makes batches of it. `data[i]` is a row, and `data[a:b]` a
    subset.

    Example:
        >>> numbers = jf.convert([{"x": n} for n in range(10)], "data/ten")
        >>> len(numbers), int(numbers[-1]["x"]), len(numbers[::2])
        (10, 9, 5)
    """

    def __init__(self, node: Node) -> None:
        self._node = node

    def __reduce__(self) -> tuple[Any, ...]:
        return dataset_of, (self._node,)

    @property
    def fingerprint(self) -> str:
        """A hash of which rows there are, in which order. A restore compares it.

        Maps, `pad`, `keep` and decoding leave it as it is.

        Example:
            >>> numbers.map(dict).fingerprint == numbers.fingerprint != numbers[1:].fingerprint
            True
        """
        return self._node.fingerprint

    @property
    def schema(self) -> Schema | None:
        """The type of each field, from `jaxfeed.fields`. None after a map without a `schema`.

        Example:
            >>> numbers.schema
            {'x': Array('int64', ())}
        """
        columns = self._node.spec.columns
        return None if columns is None else to_schema(columns)

    @property
    def version(self) -> int | None:
        """The version of the stored split, counted from 1, if the rows come from exactly one.

        Example:
            >>> numbers.version
            1
        """
        return self._node.spec.version

    def __len__(self) -> int:
        return self._node.spec.length

    def __bool__(self) -> bool:
        return self._node.spec.rows > 0

    @overload
    def __getitem__(self, index: SupportsIndex) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Dataset: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Row | Dataset:
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        if not isinstance(index, SupportsIndex) or (isinstance(index, np.ndarray) and index.ndim):
            raise TypeError(
                f"A dataset takes an integer or a slice, not {index!r}. "
                "Use select for several rows, and column for a field."
            )
        return self._getitems([index])[0]

    def _getitems(self, indices: Sequence[SupportsIndex]) -> list[Row]:
        """Several rows in one read. Grain calls this, by this name, when it batches."""
        length, wanted = len(self), [operator.index(index) for index in indices]
        for index in wanted:
            if not -length <= index < length:
                raise IndexError(f"There is no row {index} in a dataset of {length} rows.")
        if not wanted:
            return []
        if self._node.spec.random_maps:
            check_draws_are_not_frozen()
        request = scanning.request_for(self._node, np.array(wanted, np.int64) % length)
        is_excluded = tracing.excluded_rows(self._node, request)
        if is_excluded is not None:
            raise InputError(
                f"Row {wanted[is_excluded.argmax()]} is of a record that has been excluded. "
                "A feed makes it filler, and iterating passes over it."
            )
        return list(read_rows(self._node, request))

    def __iter__(self) -> Iterator[Row]:
        node = self._node
        if node.spec.is_endless:
            raise NoLengthError("A mix is endless. Read it through a jaxfeed.Feed.")
        return itertools.chain.from_iterable(
            read_rows(node, request) for request in scanning.scan_allowed(node)
        )

    def __repr__(self) -> str:
        # Grain compares this text when it restores a DataLoader, so it must never change.
        if isinstance(self._node, Mix):
            names = checks.listing(self._node.names)
            return f"<jaxfeed mix of {names}, fingerprint {self.fingerprint}>"
        return f"<jaxfeed.Dataset of {len(self)} rows, fingerprint {self.fingerprint}>"

    def _repr_html_(self) -> str:
        return html_summary(self._node, repr(self))

    def __str__(self) -> str:
        return printable(self._node.location if isinstance(self._node, Source) else repr(self))

    def select(self, indices_or_mask: ArrayLike | range) -> Dataset:
        """A fixed subset.

        Args:
            indices_or_mask: The indices of the rows, in the order wanted and perhaps repeated.
                Or a boolean for each row.

        Example:
            >>> numbers.select([7, 0, 7]).column("x").tolist()
            [7, 0, 7]
        """
        return dataset_of(subsets.select(self._node, indices_or_mask))

    def filter(
        self, fn: Callable[[Row], object] | GrainFilter, *, workers: int | Literal["auto"] = 0
    ) -> Dataset:
        """The rows that pass a test. It scans the dataset once, now.

        To scan only once for all runs and hosts, use `save_view`.

        Args:
            fn: Takes a row, and gives a true value to keep it.
            workers: How many processes scan, or "auto" for one on each core. Each has its own
                copy of `fn`, which therefore must not remember earlier rows.

        Example:
            >>> len(numbers.filter(lambda row: row["x"] % 3 == 0))
            4
        """
        count = cores() if workers == "auto" else checks.integer("workers", workers, 0, 1024)
        return dataset_of(subsets.filter_rows(self._node, fn, count))

    def split(
        self,
        fractions: Mapping[str, float],
        seed: int = 0,
        *,
        by: str | None = None,
        stratify: str | None = None,
        stable: bool = True,
    ) -> dict[str, Dataset]:
        """Disjoint random subsets that cover the dataset, each in its order.

        A row's part depends only on the seed, the fractions and its stored record. So an append or
        another filter moves no row, and the copies and the windows of a record land together. Sizes
        are within a few rows of their shares.

        Args:
            fractions: The share of each subset, by name. They add up to 1.
            seed: Picks which rows go where.
            by: A field, such as `"patient"`. Rows with one value land in one part, in any dataset.
            stratify: A field, such as `"label"`. Each of its values gets the shares.
            stable: False is the rule of jaxfeed 0.2.0, which a model or a state of that release
                needs. Its sizes are exact, but an append or another name moves rows between parts.

        Example:
            >>> parts = numbers.split({"train": 0.5, "val": 0.5})
            >>> len(parts["train"]), len(parts["val"])
            (5, 5)
            >>> later = numbers[3:].split({"train": 0.5, "test": 0.5})
            >>> set(later["test"].column("x")) <= set(parts["val"].column("x"))
            True
        """
        parts = split(self._node, fractions, seed, by, stratify, stable)
        return {name: dataset_of(part) for name, part in parts.items()}

    def zip(self, *others: Dataset) -> Dataset:
        """The fields of equally long datasets side by side, such as images and their embeddings.

        Args:
            *others: Finite datasets with as many rows. Dicts of one name are merged, and no two
                may have any other field of one name.

        Example:
            >>> squares = jf.convert([{"square": n * n} for n in range(10)], "data/squares")
            >>> {name: int(value) for name, value in numbers.zip(squares)[3].items()}
            {'x': 3, 'square': 9}
        """
        if not others or not all(isinstance(other, Dataset) for other in others):
            raise InputError("zip takes one or more datasets, as in a.zip(b, c).")
        return dataset_of(Zip([self._node, *(other._node for other in others)]))

    def windows(
        self,
        offsets: Mapping[str, Sequence[int] | NDArray[np.integer[Any]]],
        *,
        over: Literal["field", "records"] = "field",
        by: str | None = None,
        stride: int = 1,
        edges: Literal["repeat", "drop"] = "repeat",
        time: str | None = None,
        interval: float | datetime.timedelta | np.timedelta64 | None = None,
    ) -> Dataset:
        """A row for each time step of each episode, with some of the steps around it.

        Args:
            offsets: For some fields, offsets from that step. Each gets that many entries, and a
                boolean `{field}_valid`. The other sequences in their dict give their value at
                that step, and the remaining fields are those of the record.
            over: Time runs along the first axis of the `"field"`s, or along the `"records"`.
            by: For `"records"`, the field that names each record's episode. Without it, all
                records are one episode.
            stride: Takes the steps 0, `stride`, `2 * stride` and so on of each episode.
            edges: A window that reaches past its episode does `"repeat"` the first or last
                step, or with `"drop"` is left out.
            time: For `"records"`, the field that orders each episode. No window then reaches
                across a gap in it. Without it, an episode's records must be consecutive and in
                order, and none may have been left out of its middle.
            interval: The `time` from one step to the next; by default the commonest. Between
                timestamps it is a timedelta, or a number of seconds.

        Example:
            >>> row = documents.windows({"tokens": range(-1, 2)})[2]
            >>> row["tokens"].tolist(), row["tokens_valid"].tolist(), row["title"]
            ([2, 3, 3], [True, True, False], 'first')
            >>> numbers.windows({"x": [0, 2]}, over="records", stride=3, edges="drop").column("x")
            array([[0, 2],
                   [3, 5],
                   [6, 8]])
            >>> series = numbers.select([0, 1, 2, 5, 6])
            >>> series.windows({"x": [0, 1]}, over="records", time="x", edges="drop").column("x")
            array([[0, 1],
                   [1, 2],
                   [5, 6]])
        """
        options = WindowOptions(offsets, over, by, stride, edges, time, interval)
        view = EpisodeWindows if over == "field" else SeriesWindows
        return dataset_of(view(self._node, options))

    def repeat(self, times: float) -> Dataset:
        """A finite dataset with each row several times, as for a token budget.

        Under a shuffle it is one shuffled pass after another, each with its own random draws.

        Args:
            times: With 2.5, each row comes twice, and half of them a third time. Those are chosen
                at random, and are the same for every seed.

        Example:
            >>> numbers[:2].repeat(2).column("x").tolist(), len(numbers.repeat(2.5))
            ([0, 1, 0, 1], 25)
        """
        return dataset_of(Repeat(self._node, times))

    def sample(self, weights: ArrayLike | str, rows: int | None = None) -> Dataset:
        """A finite dataset of rows that are drawn by weight, anew in each shuffled pass.

        A row with the share `w` of all weights comes `floor` or `ceil` of `w * rows` times.

        Args:
            weights: A number from 0 up for each row, or the name of a field that holds it.
            rows: How many rows a pass has. By default, as many as this dataset.

        Example:
            >>> sorted(numbers[:3].sample([3, 0, 1], rows=4).column("x").tolist())
            [0, 0, 0, 2]
        """
        return dataset_of(Sample(self._node, weights, rows))

    def with_index(self, name: str = "index") -> Dataset:
        """Adds each row's index in this dataset, so that predictions can be written back.

        Args:
            name: The new field.

        Example:
            >>> {name: int(value) for name, value in numbers[5:].with_index()[1].items()}
            {'x': 6, 'index': 1}
        """
        return dataset_of(WithIndex(self._node, name))

    def exclude(self, records: ArrayLike) -> Dataset:
        """Keeps bad records out of every batch, and moves nothing else, so a restore accepts it.

        An excluded record's row becomes filler, and batches have `_mask`. In a packed row its
        tokens become padding instead. Indexing its row raises, and iterating passes over it.

        Args:
            records: Numbers of stored records, as `Feed.explain` gives them. The dataset must
                come from one stored dataset.

        Example:
            >>> batch = jf.Feed(numbers[4:].exclude([5]), 3).batch_at(0)
            >>> batch["x"].tolist(), batch["_mask"].tolist()
            ([4, 4, 6], [True, False, True])
            >>> documents.exclude([0]).pack(5)[0]["tokens"].tolist()
            [0, 0, 0, 4, 5]
        """
        return dataset_of(tracing.exclude(self._node, records))

    def keep(self, *names: str) -> Dataset:
        """Only some fields. The others are not decoded.

        Args:
            *names: The fields to keep. Here and wherever a field is named, `"steps/action"` is a
                nested one. Audio brings its `{name}_rate`, and a window its `{name}_valid`.

        Example:
            >>> documents.keep("title")[0]
            {'title': 'first'}
        """
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f'keep takes field names, as in keep("a", "b"), not {names!r}.')
        return dataset_of(keep(self._node, tuple(dict.fromkeys(names))))

    def column(self, name: str) -> NDArray[Any]:
        """One field of every row. Text, ragged fields and nulls give an array of objects.

        Args:
            name: The field.

        Example:
            >>> numbers[:3].column("x")
            array([0, 1, 2])
        """
        if not isinstance(name, str):
            raise InputError(f"column takes the name of a field, not {name!r}.")
        return scanning.column(self._node, name)

    def lengths(self, name: str) -> NDArray[np.int64]:
        """The length of a field's first axis in every row, from the index where that has it.

        Args:
            name: The field. Where it is None, its length is 0. That of a dict is the length that
                its fields share.

        Example:
            >>> documents.lengths("tokens").tolist()
            [3, 4]
        """
        return scanning.lengths(self._node, name)

    def image_sizes(self, field: str = "image") -> NDArray[Any]:
        """Each image's upright `(height, width)`, from its header. Nothing is decoded.

        Args:
            field: A field of images, frames or videos. Where it is None, the size is `(0, 0)`.
                `Images` give an array of objects, with each row's `(N, 2)`.

        Example:
            >>> rows = [{"image": np.zeros((2, width, 3), "uint8")} for width in (3, 5)]
            >>> photos = jf.convert(rows, "data/two", schema={"image": jf.fields.Image()})
            >>> photos.image_sizes("image").tolist()
            [[2, 3], [2, 5]]
        """
        return image_sizes(self._node, field)

    def map(
        self,
        fn: Callable[[Row], Mapping[str, Any]] | GrainMap,
        batched: bool = False,
        *,
        schema: Schema | None = None,
        lengths: Declared | None = None,
    ) -> Dataset:
        """Changes each row when it is read. It cannot drop or add rows.

        Args:
            fn: Takes a row and gives a dict. It must be a pure function.
            batched: If True, `fn` takes and gives a batch, and must treat rows independently.
            schema: The type of every field of the result, from `jaxfeed.fields`. Declare it
                where the dtype or the shape of a field differs between rows.
            lengths: For a `pack` that follows, the new length of each field that `fn` makes, or
                makes longer or shorter: an array with one for each row, or a function from the
                array of earlier lengths to that.

        Example:
            >>> int(numbers.map(lambda row: {"square": row["x"] ** 2})[3]["square"])
            9
            >>> ones = {"ones": jf.fields.Array("float32", (None,))}
            >>> numbers.map(lambda row: {"ones": [1] * row["x"]}, schema=ones)[2]
            {'ones': array([1., 1.], dtype=float32)}
            >>> def with_end(row):
            ...     return {"tokens": np.append(row["tokens"], 9)}
            >>> longer = documents.map(with_end, lengths={"tokens": lambda n: n + 1})
            >>> longer.pack(6)[0]["tokens"].tolist()
            [1, 2, 3, 9, 4, 5]
        """
        view = BatchMap if checks.flag("batched", batched) else Map
        function = UserFunction(fn, "map", declared_columns(schema))
        return self._mapped(lambda source: view(source, function), lengths)

    def random_map(
        self,
        fn: Callable[[Row, np.random.Generator], Mapping[str, Any]] | GrainRandomMap,
        *,
        schema: Schema | None = None,
        lengths: Declared | None = None,
    ) -> Dataset:
        """Changes each row at random, in the same way on any hosts and after any restore.

        Args:
            fn: Takes a row and a NumPy `Generator`, and gives a dict. The generator depends on
                the feed's seed, the source, the pass and the row. Outside a feed, the seed and
                the pass are 0.
            schema: As for `map`.
            lengths: As for `map`. They cannot depend on the draws.

        Example:
            >>> noisy = numbers.random_map(lambda row, rng: row | {"noise": rng.random()})
            >>> noisy[0]["noise"] == noisy[0]["noise"] != noisy[1]["noise"]
            True
        """
        function = UserFunction(fn, "random_map", declared_columns(schema))
        return self._mapped(lambda source: RandomMap(source, function), lengths)

    def _mapped(self, mapped: Callable[[Node], Transform], lengths: Declared | None) -> Dataset:
        if lengths is None:
            return dataset_of(on_each_source(self._node, mapped))
        if self._node.spec.is_endless or self._node.spec.buckets:
            raise InputError("lengths is for a pack, which comes before a mix or buckets.")
        return dataset_of(DeclaredLengths(mapped(self._node), lengths))

    def pad(
        self,
        field: str,
        length: int,
        value: float = 0,
        truncate: bool = False,
        *,
        side: Literal["right", "left"] = "right",
        dtype: DTypeLike | None = None,
    ) -> Dataset:
        """Gives a field a fixed first axis, and adds `{field}_length`.

        Args:
            field: The field to pad.
            length: Its first axis afterwards.
            value: The number to pad with.
            truncate: If True, a longer value is cut on `side`. Otherwise it is an error.
            side: Where the padding goes. Prompts for generation are padded on the `"left"`.
            dtype: The field's type afterwards. Tokens are stored narrow, so pass `"int32"`.

        Example:
            >>> row = documents.pad("tokens", 5)[0]
            >>> row["tokens"].tolist(), int(row["tokens_length"])
            ([1, 2, 3, 0, 0], 3)
        """

        def pad(source: Node) -> Node:
            return Pad(source, field, length, value, truncate, side, dtype)

        return dataset_of(on_each_source(self._node, pad))

    def bucket(
        self,
        field: str,
        edges: Sequence[int],
        *,
        multiple: int | None = None,
        overlong: Literal["raise", "truncate", "drop"] = "raise",
    ) -> Dataset:
        """Buckets by length: each batch holds rows that are padded to the same edge.

        Each bucket is `pad`'s result, with tokens as int32, and costs as much as its edge. See
        `jaxfeed.buckets` for the batches.

        Args:
            field: The field whose stored length counts: tokens, or the frames of audio.
            edges: Rising lengths. A row goes to the first one that it fits in.
            multiple: As for `jaxfeed.buckets`.
            overlong: What to do with a row that is longer than the last edge.

        Example:
            >>> feed = jf.Feed(documents.keep("tokens").bucket("tokens", [3, 6]), 1)
            >>> [batch["tokens"].shape for batch in feed]
            [(2, 3), (1, 6)]
        """
        return dataset_of(by_length(self._node, field, edges, multiple, overlong))

    def pack(
        self,
        length: int | Mapping[str, int],
        field: str = "tokens",
        *,
        mode: Literal["concat", "whole", "single"] = "concat",
        targets: bool = False,
        mask: str | None = None,
        extra: Sequence[str] = (),
        overlong: Literal["raise", "split", "truncate", "drop"] = "raise",
        pad_id: int = 0,
        unit: int | None = None,
        bos_id: int | None = None,
        max_segments: int | None = None,
        carry: Sequence[str] = (),
    ) -> PackedDataset:
        """Rows of `length` int32 tokens, with `segment_ids` (0 on padding) and `positions`.

        Args:
            length: The tokens in a row. For `"whole"`, it may be a dict with a budget for each of
                several fields: the most entries along its first axis. Each but `field` then gives
                `{name}_segment_ids` and `{name}_positions`. A document has one id in all.
            field: The field that holds each document's tokens.
            mode: `"concat"` joins the documents and cuts them into full rows. `"whole"` fills
                rows with whole documents. `"single"` gives each document a row.
            targets: Adds each token's successor as `targets`, and `loss_mask`.
            mask: A per-token field that says which tokens are to be predicted.
            extra: Other per-token fields to pack alongside.
            overlong: What `"whole"` and `"single"` do with a document longer than a row.
            pad_id: The token for padding.
            unit: For `"concat"`, the tokens that a shuffle moves together; by default `length`.
                A run can later go on with rows of up to this length, with unbroken context.
            bos_id: A token to put before each document.
            max_segments: For `"whole"`, the most documents in a row.
            carry: Fields with one value for each document, such as a score. Each gives
                `max_segments` entries, of which entry `i` is that of segment `i + 1`.

        Example:
            >>> row = documents.pack(5, targets=True)[0]
            >>> row["tokens"].tolist(), row["segment_ids"].tolist(), row["targets"].tolist()
            ([1, 2, 3, 4, 5], [1, 1, 1, 2, 2], [2, 3, 0, 5, 6])
            >>> pairs = jf.convert([{"a": [1], "b": [2, 3]}, {"a": [4, 5], "b": [6]}], "data/pairs")
            >>> row = pairs.pack({"a": 4, "b": 3}, mode="whole")[0]
            >>> row["a"].tolist(), row["a_segment_ids"].tolist(), row["b_segment_ids"].tolist()
            ([4, 5, 1, 0], [1, 1, 2, 0], [1, 2, 2])
        """
        budgets = checked_budgets(length, field) if isinstance(length, Mapping) else None
        first = next(iter(budgets.values())) if budgets else length
        length = checks.integer("length", first, 1, LONGEST_ROW)
        if unit is not None and mode != "concat":
            raise InputError('unit is for mode="concat". The other modes shuffle documents.')
        if max_segments is not None:
            max_segments = checks.integer("max_segments", max_segments, 1, LONGEST_ROW)
        options = PackOptions(
            length,
            field,
            checks.choice("mode", mode, ("concat", "whole", "single")),
            checks.flag("targets", targets),
            mask,
            checks.names("extra", extra),
            checks.choice("overlong", overlong, ("raise", "split", "truncate", "drop")),
            checks.integer("pad_id", pad_id, INT32.min, INT32.max),
            length if unit is None else checks.integer("unit", unit, 1, 2**40),
            None if bos_id is None else checks.integer("bos_id", bos_id, 0, INT32.max),
            budgets,
            max_segments,
            checks.names("carry", carry),
        )
        options.check()
        return PackedDataset(Pack(self._node, options))

    def save_view(self, path: str | os.PathLike[str]) -> None:
        """Stores which rows there are, without their records, for `jaxfeed.load` to open.

        So a `filter`, a `split`, a pack or buckets are worked out once, and not at each start on
        each host. The view opens in constant time and memory, with the same fingerprint and
        batches. It cannot hold a map or a mix.

        Args:
            path: A new folder, on a disk or in a store. It can move together with the data.

        Example:
            >>> numbers.filter(lambda row: row["x"] % 3 == 0).save_view("views/thirds")
            >>> jf.load("views/thirds").column("x").tolist()
            [0, 3, 6, 9]
        """
        save_view(self._node, location("path", path))


class PackedDataset(Dataset):
    """What `Dataset.pack` gives: a dataset that also says how well its rows are filled."""

    _node: Pack

    @property
    def tokens(self) -> int:
        """The tokens of documents in all rows.

        Example:
            >>> documents.pack(4).tokens
            7
        """
        return self._node.tokens

    @property
    def tokens_lost(self) -> int:
        """The tokens that `overlong="truncate"` or `"drop"` leaves out.

        Example:
            >>> documents.pack(3, mode="whole", overlong="drop").tokens_lost
            4
        """
        return self._node.tokens_lost

    @property
    def fill(self) -> float:
        """The share of the rows that is not padding, in the field that is fullest.

        Example:
            >>> documents.pack(4).fill
            0.875
        """
        return self._node.fill

    def __repr__(self) -> str:
        return (
            f"<jaxfeed.Dataset of {len(self)} rows, fingerprint {self.fingerprint}, "
            f"{self.fill:.2%} full, {self.tokens_lost} tokens lost>"
        )


# So that `explain` gives the very datasets that the user has loaded.
_DATASET_OF_NODE: weakref.WeakValueDictionary[int, Dataset] = weakref.WeakValueDictionary()


def dataset_of(node: Node) -> Dataset:
    """The public dataset of a node."""
    new = PackedDataset(node) if isinstance(node, Pack) else Dataset(node)
    return _DATASET_OF_NODE.setdefault(id(node), new)


def node_of(data: Dataset) -> Node:
    """The node that a public dataset wraps."""
    return data._node
