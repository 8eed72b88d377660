"""Which stored records were in a step, and how much each source gives in a run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxfeed.datasets.combine import Interleave
from jaxfeed.datasets.dataset import Dataset, View
from jaxfeed.datasets.mix import Mix
from jaxfeed.datasets.pack import Pack
from jaxfeed.datasets.request import Trace, join_names
from jaxfeed.feed.stream import Stream


@dataclass
class Origin:
    """Where one row of a global batch came from."""

    source: str
    records: list[int] = field(default_factory=list)  # empty for padding
    # The stored dataset of each record; a concat has several.
    datasets: list[Dataset] = field(default_factory=list, repr=False, compare=False)


def explain(stream: Stream, step: int) -> list[Origin]:
    rows = stream.global_rows(step)
    if (rows.part < 0).any():
        raise stream.removed_source(step, rows)
    origins = [Origin("") for _ in range(stream.timeline.stretch(step).batch_size)]
    for data, where, request in stream.requests(rows, Trace()):
        name, names = request.order.source, data._source_names()
        for row, source in zip(where.tolist(), data._source_of(request.keys).tolist(), strict=True):
            origins[row].source = join_names(name, names[source])
        for place in data._locate(request):
            for row, record in zip(where[place.rows].tolist(), place.records.tolist(), strict=True):
                origins[row].source = place.source
                origins[row].records.append(record)
                origins[row].datasets.append(place.dataset)
    return origins


def usage(stream: Stream, steps: int) -> list[dict[str, Any]]:
    """Rows, tokens and passes per source in the first `steps` steps of a run with one stage."""
    position = stream.timeline.position(steps)
    if stream.settings.repeat:
        return _usage(stream.data, "", position)
    epochs, rest = divmod(position, len(stream.data))
    first = stream.timeline.stretch(0)
    each, last = _usage(stream.data, "", first.end), _usage(stream.data, "", rest)
    for whole, part in zip(each, last, strict=True):
        part |= {
            k: whole[k] * epochs + part[k]
            for k in ("rows", "tokens", "passes")
            if part[k] is not None
        }
    return last


def _usage(data: Dataset, name: str, rows: int) -> list[dict[str, Any]]:
    while isinstance(data, View):
        data = data._parent
    if isinstance(data, Mix):
        names, sources, counts = data.names, data.sources, data._turns.counts(rows)
    elif isinstance(data, Interleave):
        passes, rest = divmod(rows, max(1, len(data)))
        names, sources = data._names, data._sources
        counts = passes * np.diff(data._bounds) + data._turns.counts(rest)
    else:
        passed = rows / len(data) if len(data) else 0.0
        entry = {"source": name, "rows": rows, "tokens": None, "passes": passed}
        if isinstance(data, Pack):
            entry |= {
                "tokens": round(passed * data.tokens),
                "fill": data.fill,
                "tokens_lost": data.tokens_lost,
            }
        return [entry]
    parts = zip(names, sources, counts.tolist(), strict=True)
    return [
        e for inner, source, count in parts for e in _usage(source, join_names(name, inner), count)
    ]
