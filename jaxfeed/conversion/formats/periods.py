"""pandas' periods, which a file holds as counts since 1970, as the times at which they start."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa

_EXTENSION = "pandas.period"
# For each frequency: NumPy's unit, how many of them a period has, and where period 0 starts.
_FREQUENCIES = {
    **dict.fromkeys(("Y-DEC", "A-DEC"), ("Y", 1, 0)),
    "Q-DEC": ("M", 3, 0),
    "M": ("M", 1, 0),
    "W-SUN": ("D", 7, -10),
    "D": ("D", 1, 0),
    **dict.fromkeys(("h", "H"), ("h", 1, 0)),
    **dict.fromkeys(("min", "T"), ("m", 1, 0)),
    **dict.fromkeys(("s", "S"), ("s", 1, 0)),
}


def _frequency(field: Any) -> str | None:
    """Arrow knows the type only in a process that has used pandas, and otherwise keeps a note."""
    if getattr(field.type, "extension_name", None) == _EXTENSION:
        stated = field.type.__arrow_ext_serialize__()
    elif (field.metadata or {}).get(b"ARROW:extension:name") == _EXTENSION.encode():
        stated = field.metadata.get(b"ARROW:extension:metadata", b"{}")
    else:
        return None
    return re.sub(r"^[0-9]+", "", str(json.loads(stated).get("freq")))


def with_times(field: Any, array: Any) -> Any:
    """The column as timestamps if it holds periods of a known length, and otherwise as it is."""
    if (frequency := _frequency(field)) not in _FREQUENCIES:
        return array
    unit, length, first = _FREQUENCIES[frequency]
    counts = getattr(array, "storage", array)
    starts = (counts.fill_null(0).to_numpy() * length + first).astype(f"datetime64[{unit}]")
    missing = np.array(counts.is_null())
    return pa.array(starts.astype("datetime64[s]"), mask=missing)
