"""The shapes and dtypes of batches, in the form that `jax.jit(...).lower` takes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxfeed.datasets.batches import Batch, flatten
from jaxfeed.storage import codec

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
