"""Arrays as a source, read in place: NumPy's, memory maps, Zarr's and HDF5's."""

from __future__ import annotations

import copy
import math
import mmap
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.keep import kept_columns
from jaxfeed.datasets.core.nodes import Node, Source
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.errors import InputError, StorageError
from jaxfeed.order.permutation import spread_sample
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import MAX_DEPTH, Column, Columns, Path, leaves
from jaxfeed.storage.format.codec import place
from jaxfeed.support import checks
from jaxfeed.support.arrays import expand
from jaxfeed.support.hashing import Ints, digest

_SAMPLED_ROWS, _SAMPLED_BYTES = 64, 16 << 20


class _InMemory:
    """One field's array, whose first axis counts rows."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def take(self, rows: Ints) -> Any:
        # `take` is quicker, but would first copy the whole of an array that has gaps.
        array = self.array
        return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]


class _Mapped(_InMemory):
    """It pickles as its file's path, also if it is a slice of the map."""

    def __init__(self, array: Any, path: str, offset: int) -> None:
        self.array, self._path, self._offset = np.asarray(array), path, offset

    @classmethod
    def of(cls, array: Any) -> _InMemory:
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
        # Under "c" the process's own changes never reach the file.
        if not is_mapped or whole.mode == "c" or not os.path.isfile(whole.filename or ""):
            return _InMemory(np.asarray(array))
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        return cls(array, os.fspath(whole.filename), offset)

    def __reduce__(self) -> tuple[Any, ...]:
        array = self.array
        return _map_again, (self._path, self._offset, array.dtype, array.shape, array.strides)


def _map_again(path: str, offset: int, dtype: Any, shape: Any, strides: Any) -> _Mapped:
    array: Any = np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
    return _Mapped(array, path, offset)


class _Zarr(_InMemory):
    def __init__(self, array: Any) -> None:
        # After a change of folder it would find no chunks, and give its fill value.
        root = getattr(array.store, "root", None)
        if isinstance(root, os.PathLike) and not os.path.isabs(root):
            import zarr

            array = zarr.open_array(os.path.abspath(root), path=array.path, mode="r")
        self.array = array

    def take(self, rows: Ints) -> Any:
        return self.array.oindex[rows]


class _Hdf5(_InMemory):
    def __init__(self, array: Any) -> None:
        self.array, self._path = array, os.path.abspath(array.file.filename)

    def take(self, rows: Ints) -> Any:
        """HDF5 takes rising indices only, and is far quicker with slices than with a list."""
        distinct, places = np.unique(rows, return_inverse=True)
        runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > 1) + 1)
        is_text = self.array.dtype.kind == "O"
        array = self.array.asstr() if is_text else self.array
        return np.concatenate([array[run[0] : run[-1] + 1] for run in runs])[places]

    def __reduce__(self) -> tuple[Any, ...]:
        file = self.array.file
        if file.driver in ("core", "fileobj"):
            return _InMemory, (self.take(np.arange(len(self.array))),)
        if file.mode != "r":
            file.flush()
        return _open_hdf5, (self._path, self.array.name, file.mode == "r")


def _open_hdf5(path: str, name: str, is_read_only: bool) -> _Hdf5:
    import h5py

    # The process that sent the path holds the lock of a file that it has opened for writing.
    return _Hdf5(h5py.File(path, "r", locking=None if is_read_only else False)[name])


def _arrays_in(tree: Any, outer: Path = ()) -> Iterator[tuple[Path, _InMemory]]:
    for name in tree.keys():  # noqa: SIM118 (a Zarr group is no mapping)
        value, path = tree[name], (*outer, name)
        library = type(value).__module__.partition(".")[0]
        if not isinstance(name, str) or len(path) > MAX_DEPTH:
            raise InputError(f"from_arrays needs field names that are text, not {name!r}.")
        if library == "jaxfeed":
            raise InputError(
                f"{name!r} is a dataset, not an array. Join datasets with jaxfeed.mix."
            )
        if np.ma.is_masked(value):
            raise InputError(f"Array {name!r} has masked entries. Pass array.filled(value).")
        if hasattr(value, "keys") and not hasattr(value, "dtype"):
            yield from _arrays_in(value, path)
        elif library in ("zarr", "h5py"):
            yield path, _Zarr(value) if library == "zarr" else _Hdf5(value)
        else:
            try:
                array = np.asanyarray(value)
            except ValueError:
                raise _not_an_array(path, "rows of several shapes") from None
            yield path, _Mapped.of(array)


def _not_an_array(path: Path, found: str) -> InputError:
    return InputError(
        f"Field {field_paths.name_of(path)!r} holds {found}, but from_arrays needs numbers or one "
        "text for each row. For other rows, pass a list of dicts to jaxfeed.convert or from_source."
    )


def _column(path: Path, field: _InMemory) -> Column:
    shape, dtype = field.array.shape, np.dtype(field.array.dtype)
    if not shape:
        raise _not_an_array(path, "a single value")
    if dtype.kind in "SUTO" and len(shape) == 1:
        every = field.array if dtype.kind == "O" and type(field) is _InMemory else ()
        if all(isinstance(value, str) for value in every):
            return Column(fields.Bytes() if dtype.kind == "S" else fields.Text())
    if dtype.kind in "SUTO" or dtype.names:
        raise _not_an_array(path, f"{dtype} of the shape {shape}")
    return Column(fields.Array(dtype, shape[1:]))


class ArraySource(Source):
    def __init__(self, tree: Any, name: str) -> None:
        if not hasattr(tree, "keys") or not (arrays := dict(_arrays_in(tree))):
            raise InputError(
                f'from_arrays takes arrays by name, as in {{"image": x, "label": y}}, not '
                f"{tree!r:.60}."
            )
        self._arrays, self.location = arrays, name
        columns: Columns = {}
        for path, field in arrays.items():
            columns = field_paths.with_value(columns, path, _column(path, field))
        rows = {field_paths.name_of(path): field.array.shape[0] for path, field in arrays.items()}
        if len(set(rows.values())) > 1:
            found = checks.listing([f"{name} has {count:,}" for name, count in rows.items()])
            raise InputError(f"The arrays must have equally many rows, but {found}.")
        each = (field.array for field in arrays.values())
        size = sum(math.prod(a.shape[1:]) * np.dtype(a.dtype).itemsize for a in each)
        self.spec = Spec(rows.popitem()[1], columns, size)
        self._sampled_rows = min(_SAMPLED_ROWS, 2 + _SAMPLED_BYTES // max(1, size))
        self._hashes = {path: self._hash_of_sample(path) for path in sorted(arrays)}
        self.fingerprint = digest("arrays", self.spec.rows, list(self._hashes.values()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker opens the files again, and must find the same arrays."""
        vars(self).update(state)
        for path, field in self._arrays.items():
            if type(field) is not _InMemory and self._hash_of_sample(path) != self._hashes[path]:
                raise StorageError(
                    f"The file of the array {field_paths.name_of(path)!r} has changed since "
                    "from_arrays was called. Call that again."
                )

    def _hash_of_sample(self, path: Path) -> str:
        sample = spread_sample(self.spec.rows, self._sampled_rows)
        if self.spec.rows:
            sample = np.append(sample, [0, self.spec.rows - 1])
        values = self._values(path, sample)
        if isinstance(values, list):
            return digest(path, list(map(repr, values)))
        data = np.ascontiguousarray(values).view(np.uint8).ravel()
        return digest(path, values.dtype.name, values.shape[1:], data)

    def with_only(self, names: tuple[str, ...]) -> Node:
        changed, columns = copy.copy(self), kept_columns(self.spec.columns or {}, names)
        changed.spec = self.spec.replace(columns=columns)
        changed._arrays = {path: self._arrays[path] for path, _ in leaves(columns)}
        return changed

    def read(self, request: Request) -> Batch:
        request.stopwatch.enter("read")
        batch: Batch = {}
        for path in self._arrays:
            place(batch, path, self._values(path, request.keys))
        return batch

    def read_spans(self, request: Request) -> Batch | None:
        spans = request.spans
        assert spans is not None
        paths = [field_paths.path_of(name, self.spec.columns or {}) for name in spans.fields]
        arrays = [self._arrays[path].array for path in paths if path in self._arrays]
        if len(arrays) < len(paths) or not all(isinstance(a, np.ndarray) for a in arrays):
            return None
        if len({array.shape[1:2] for array in arrays}) > 1:
            return None  # the reader names the fields that differ in length
        span, offset = expand(spans.size)
        places = request.keys[span], spans.start[span] + offset
        return {name: _native(a[places]) for name, a in zip(spans.fields, arrays, strict=True)}

    def _values(self, path: Path, rows: Ints) -> Any:
        field = self._arrays[path]
        try:
            values = field.take(rows) if len(rows) else np.asarray(field.array[:0])
        except (OSError, RuntimeError) as error:
            raise StorageError(
                f"Cannot read the array {field_paths.name_of(path)!r} of {self.location!r}: "
                f"{error}. Its file must stay open and unchanged while the dataset is in use."
            ) from error
        return values.tolist() if values.dtype.kind in "SUTO" else _native(values)


def _native(values: Any) -> Any:
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
