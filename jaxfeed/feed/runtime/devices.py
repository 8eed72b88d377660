"""Places this host's rows on its devices as parts of global arrays, and describes such arrays."""

from __future__ import annotations

import functools
import io
import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, Sharding

from jaxfeed.datasets.core.batches import Batch, flatten
from jaxfeed.errors import InputError
from jaxfeed.feed.runtime.agreement import HostGroup
from jaxfeed.schema.columns import Columns, Path, leaves
from jaxfeed.storage.format import codec
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, digest


class Devices:
    def __init__(self, sharding: Any, on_host: Sequence[str] = ()) -> None:
        self._on_host = on_host
        self._by_field = dict(flatten(dict(sharding))) if isinstance(sharding, Mapping) else {}
        given = list(self._by_field.values()) if isinstance(sharding, Mapping) else [sharding]
        if not given or not all(isinstance(each, Sharding) for each in given):
            raise InputError(
                "sharding must be a jax.sharding.Sharding such as NamedSharding(mesh, "
                f'P("data")), or a dict of them by field, not {sharding!r}.'
            )
        if any(
            isinstance(getattr(each, "mesh", None), jax.sharding.AbstractMesh) for each in given
        ):
            raise InputError("The sharding's mesh is abstract. Give a mesh with real devices.")
        self._rows = _cut(given[0], 1)
        self._default = self._rows if self._by_field else sharding
        for path, each in self._by_field.items():
            if not _cut(each, 1).is_equivalent_to(self._rows, 1):
                raise InputError(
                    f"The sharding of field {'/'.join(path)!r} splits rows as {_cut(each, 1)}, but "
                    f"another splits them as {self._rows}. All fields must split rows alike."
                )
            if self._stays(path):
                raise InputError(
                    f"Field {'/'.join(path)!r} has a sharding and is in on_host. Choose one."
                )
        if not self._rows.addressable_devices:
            raise InputError("This host has no device in the sharding. Make no feed on it.")
        # Read here, because the context manager for it holds only in the caller's thread.
        self._x64 = jax.dtypes.canonicalize_dtype(np.int64) == np.int64
        self._slots: dict[int, Ints] = {}
        self._layouts: dict[tuple[Path, tuple[int, ...]], tuple[Sharding, Ints]] = {}

    def __getstate__(self) -> bytes:
        """Devices do not pickle, so the copy finds them again by their ids."""
        pickled = io.BytesIO()
        _DevicePickler(pickled).dump(vars(self))
        return pickled.getvalue()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(_DeviceUnpickler(io.BytesIO(state)).load())

    def group(self) -> HostGroup | None:
        """The hosts that hold these devices. None if this host holds them all."""
        devices = self._rows.device_set
        members = frozenset(device.process_index for device in devices)
        name = digest(sorted(device.id for device in devices))[:16]
        return HostGroup(name, jax.process_index(), members) if len(members) > 1 else None

    def check(self, columns: Columns) -> None:
        for path, column in leaves(columns):
            if not column.stacks and not self._stays(path):
                raise _not_an_array(path)

    def slots(self, batch_size: int) -> Ints:
        if batch_size not in self._slots:
            try:
                self._rows.shard_shape((batch_size,))
            except Exception as error:
                raise InputError(
                    f"batch_size {batch_size} does not divide evenly among the devices that "
                    f"{self._rows} splits rows over. It is the global size; use a multiple."
                ) from error
            held = np.zeros(batch_size, bool)
            for index in self._rows.addressable_devices_indices_map((batch_size,)).values():
                held[index] = True
            self._slots[batch_size] = np.flatnonzero(held)
        return self._slots[batch_size]

    def place(self, batch: Batch, batch_size: int) -> Batch:
        values = dict(flatten(batch))
        for path in self._by_field:
            if not any(field[: len(path)] == path for field in values):
                raise checks.no_field("/".join(path), ("/".join(field) for field in values))
        for name in self._on_host:
            if not any(name in _names_of(field) for field in values):
                raise checks.no_field(name, ("/".join(field) for field in values))
        placed: Batch = {}
        # A guard against transfers is meant for those that a program makes by accident.
        with jax.enable_x64(self._x64), jax.transfer_guard_host_to_device("allow"):
            for path, rows in values.items():
                if self._stays(path):
                    codec.place(placed, path, rows)
                    continue
                if not isinstance(rows, np.ndarray) or rows.dtype.kind in "OUSTmM":
                    raise _not_an_array(path)
                shape = (batch_size, *rows.shape[1:])
                sharding, first_rows = self._layout(path, shape)
                part = functools.partial(_part, self._narrow(path, rows), first_rows, batch_size)
                codec.place(placed, path, jax.make_array_from_callback(shape, sharding, part))
        return placed

    def _stays(self, path: Path) -> bool:
        return bool(self._on_host) and any(name in self._on_host for name in _names_of(path))

    def _layout(self, path: Path, shape: tuple[int, ...]) -> tuple[Sharding, Ints]:
        if (path, shape) not in self._layouts:
            named = [s for prefix, s in self._by_field.items() if path[: len(prefix)] == prefix]
            sharding = _cut(named[0] if named else self._default, len(shape))
            try:
                sharding.shard_shape(shape)
            except Exception as error:
                raise InputError(
                    f"Field {'/'.join(path)!r} has shape {shape}, which {sharding} does not "
                    "divide evenly. Pass a dict of shardings by field."
                ) from error
            local_rows = self.slots(shape[0]).searchsorted(np.arange(shape[0]))
            self._layouts[path, shape] = sharding, local_rows
        return self._layouts[path, shape]

    def _narrow(self, path: Path, rows: Any) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(rows.dtype)
        if dtype == rows.dtype:
            return rows
        narrow = rows.astype(dtype)
        if dtype.kind in "iu" and (wrapped := narrow != rows).any():
            raise InputError(
                f"Field {'/'.join(path)!r} holds {rows[wrapped][0]}, which would wrap around in "
                f"{dtype}. Set jax_enable_x64, or change or drop the field with map or keep."
            )
        return narrow


class _DevicePickler(pickle.Pickler):
    def persistent_id(self, value: object) -> tuple[str, int] | None:
        return (value.platform, value.id) if isinstance(value, jax.Device) else None


class _DeviceUnpickler(pickle.Unpickler):
    def persistent_load(self, name: tuple[str, int]) -> object:
        platform, number = name
        for device in jax.devices(platform):
            if device.id == number:
                return device
        raise InputError(
            f"The feed was pickled with {platform} device {number}, which this process lacks. "
            "Make a new feed here, and give it the other's state."
        )


def _names_of(path: Path) -> list[str]:
    """The name of a field, and those of the dicts that hold it."""
    return ["/".join(path[:depth]) for depth in range(1, len(path) + 1)]


def _part(rows: Any, local_row: Ints, batch_size: int, index: Any) -> Any:
    start, stop, _ = index[0].indices(batch_size)
    first = int(local_row[start])
    return rows[(slice(first, first + stop - start), *index[1:])]


def _cut(sharding: Any, rank: int) -> Any:
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) <= rank:
        return sharding
    return sharding.update(spec=tuple(sharding.spec)[:rank])


def _not_an_array(path: Path) -> InputError:
    return InputError(
        f"Field {'/'.join(path)!r} cannot go onto devices: it is text, bytes, a time, ragged or "
        "sometimes None. Leave it out with keep, give it one shape with pad or a map, or "
        "name it in on_host."
    )


_Struct: Any = jax.ShapeDtypeStruct  # its constructor has no types


def distinct_specs(examples: Iterable[Batch], on_devices: bool) -> list[Batch]:
    specs: list[Batch] = []
    for batch in examples:
        spec: Batch = {}
        for path, x in flatten(batch):
            if on_devices and isinstance(x, jax.Array):
                codec.place(spec, path, _Struct(x.shape, x.dtype, sharding=x.sharding))
            elif not on_devices and isinstance(x, np.ndarray) and x.dtype.kind not in "OUSTmM":
                codec.place(spec, path, _Struct(x.shape, x.dtype))
        if spec not in specs:
            specs.append(spec)
    return specs
