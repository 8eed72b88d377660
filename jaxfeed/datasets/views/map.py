"""Runs the user's function on each row, or on a batch at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core import batches, tracing
from jaxfeed.datasets.core.batches import Batch, Row, stack_as_they_come
from jaxfeed.datasets.core.functions import call_and_copy, function_of, user_lock
from jaxfeed.datasets.core.nodes import Node, Transform, Values
from jaxfeed.datasets.core.reader import read_batch, read_rows
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.datasets.views.open_files import with_open_files
from jaxfeed.errors import CorruptDataError, InputError, RecordError, StorageError, is_accident
from jaxfeed.schema.columns import Column, Columns
from jaxfeed.schema.fitting import fit_row
from jaxfeed.support import padding
from jaxfeed.support.generators import generators
from jaxfeed.support.hashing import scramble


class UserFunction:
    """A function for `map` or `random_map`. All sources of a mix share one."""

    def __init__(self, fn: object, method: str, columns: Columns | None) -> None:
        self.bare, self.stage = function_of(fn, method)
        self.columns = columns
        # jaxfeed's media transforms are faster from files, since they decode only what they need.
        self.takes_files: Sequence[str] = getattr(fn, "_takes_encoded", ())
        self.takes_open_files: bool = getattr(fn, "_takes_open_files", False)
        # They are also thread-safe, and give new arrays every time.
        self.is_builtin = bool(self.takes_files)
        self.call = self.bare if self.is_builtin else functools.partial(call_and_copy, self.bare)
        # The audio transforms must know which fields are padded, and say which they leave padded.
        self._bind: Any = getattr(fn, "_bound_to", None)

    def bound_to(self, spec: Spec) -> tuple[Callable[..., Any], padding.Paddings]:
        """What to call on rows with this spec, and the padding of its results."""
        if self._bind is None:
            return self.call, padding.padded_only(spec.paddings)
        call, paddings = self._bind(spec.paddings, spec.columns or {})
        return call, paddings

    def spec_after(self, spec: Spec) -> Spec:
        return spec.replace(
            paddings=self.bound_to(spec)[1],
            columns=self.columns,
            columns_are_guessed=False,
            changes_values=True,
            runs_user_code=True,
            transforms_media=spec.transforms_media or self.is_builtin,
        )


def _stored_columns(node: Node, name: str) -> list[Column]:
    """The field as the nearest nodes below state it, since a map hides its type."""
    if node.spec.columns is None:
        return [column for child in node.children for column in _stored_columns(child, name)]
    return [column] if (column := node.spec.column(name)) else []


def _has_raw_images(node: Node, name: str) -> bool:
    sources = tracing.sources_in(node)
    return any(column.raw_dtype for each in sources for column in _stored_columns(each, name))


class Map(Transform):
    def __init__(self, child: Node, function: UserFunction) -> None:
        self.function = function
        # The bytes of a raw image would not say that it is one.
        files = [name for name in function.takes_files if not _has_raw_images(child, name)]
        child = child.with_files(files) if files else child
        super().__init__(with_open_files(child, files) if function.takes_open_files else child)

    def make_spec(self) -> Spec:
        self._call, _ = self.function.bound_to(self.child.spec)
        if for_stored_arrays := getattr(self._call, "for_stored_arrays", None):
            stored = [c.type for c in _stored_columns(self.child, self.function.takes_files[0])]
            arrays = [kind for kind in stored if isinstance(kind, fields.Array) and kind.shape[2:]]
            self._call = for_stored_arrays({kind.shape for kind in arrays})
        return self.function.spec_after(self.child.spec)

    def assemble(self, request: Request) -> Iterator[Row]:
        return self._results(self._call, request)

    def assemble_batch(self, request: Request) -> Values:
        count, columns = len(request.keys), self.spec.columns
        if self.function.is_builtin or not count:
            return self.assemble(request)
        if self.spec.has_work_for_threads:
            return stack_as_they_come(self.assemble(request), count, columns)
        # With the lock held throughout, stacking is the only copy that a result needs.
        request.stopwatch.enter(self.function.stage)
        with user_lock():
            results = self._results(self.function.bare, request)
            return stack_as_they_come(results, count, columns)

    def _results(self, call: Callable[..., Any], request: Request) -> Iterator[Row]:
        stage, columns, stopwatch = self.function.stage, self.function.columns, request.stopwatch
        generators = self.generators(request)
        for number, row in enumerate(read_rows(self.child, request)):
            if stopwatch.stage != stage:
                stopwatch.enter(stage)
            try:
                result = call(row) if generators is None else call(row, next(generators))
            except Exception as error:
                is_of_storage = isinstance(error, CorruptDataError | StorageError)
                if is_of_storage and self.function.takes_open_files:
                    raise
                raise tracing.failure(self, request, number, stage, error) from error
            try:
                if type(result) is not dict:
                    result = _as_dict(result)
                if columns is not None:
                    result = fit_row(result, columns)
            except ValueError as mistake:
                raise tracing.failure(self, request, number, stage, mistake) from None
            yield result

    def generators(self, request: Request) -> Iterator[np.random.Generator] | None:
        """Each row's generator, if the function takes one."""
        return None


def _as_dict(result: object) -> Row:
    if not isinstance(result, Mapping):
        raise InputError(
            f"it returned {type(result).__name__} instead of a dict. A map cannot "
            "drop or add rows; use filter, or a transform when converting."
        )
    return dict(result)


class RandomMap(Map):
    def __init__(self, child: Node, function: UserFunction) -> None:
        self.number = child.spec.random_maps
        super().__init__(child, function)

    def make_spec(self) -> Spec:
        return super().make_spec().replace(random_maps=self.number + 1)

    def generators(self, request: Request) -> Iterator[np.random.Generator]:
        high_words = request.order.hash_keys(f"random_map {self.number}", request.passes)
        salts = request.draw_salts
        assert salts is not None
        if salts.any():
            high_words = np.where(salts == 0, high_words, scramble(high_words ^ salts))
        return generators(high_words, request.keys.astype(np.uint64))


class BatchMap(Transform):
    def __init__(self, child: Node, function: UserFunction) -> None:
        self.function = function
        super().__init__(child)

    def make_spec(self) -> Spec:
        return self.function.spec_after(self.child.spec)

    def assemble(self, request: Request) -> Batch:
        batch, count = read_batch(self.child, request), len(request.keys)
        stage = self.function.stage
        request.stopwatch.enter(stage)
        try:
            return self._apply(batch, count)
        except Exception as error:
            if count == 1:
                raise tracing.failure(self, request, 0, stage, error) from error
            if not is_accident(error):
                for row in range(count):  # raises for the row that is to blame, if one is
                    read_batch(self, request.only(row))
            failure = RecordError(
                f"{stage} failed on a batch of {count} rows: {type(error).__name__}: {error}"
            )
            failure.source, failure.skippable = request.order.source, not is_accident(error)
            raise failure from error

    def _apply(self, batch: Batch, count: int) -> Batch:
        result, columns = _as_batch(self.function.call(batch), count), self.function.columns
        if columns is None:
            return result
        rows = [fit_row(row, columns) for row in batches.each(result, count)]
        return batches.collate(rows, columns)


def _as_batch(result: Any, count: int) -> Batch:
    if not isinstance(result, Mapping):
        raise InputError(f"it returned {type(result).__name__} instead of a dict.")
    batch: Batch = {}
    for name, values in result.items():
        if isinstance(values, Mapping):
            batch[name] = _as_batch(values, count)
            continue
        batch[name] = list(values) if isinstance(values, list | tuple) else np.asarray(values)
        is_scalar = isinstance(batch[name], np.ndarray) and batch[name].ndim == 0
        if is_scalar or len(batch[name]) != count:
            raise InputError(
                f"it was given {count} rows, but field {name!r} of its result has another "
                "number. A batched map returns one value per row in every field."
            )
    return batch
