"""Which stored records were in a step."""

from __future__ import annotations

from dataclasses import dataclass, field

from jaxfeed.datasets import exclusions, tracing
from jaxfeed.datasets.dataset import Dataset, dataset_of
from jaxfeed.datasets.request import Stopwatch
from jaxfeed.sampling.planner import Planner


@dataclass
class Origin:
    """Where one row of a global batch came from.

    Attributes:
        source: Its source's name in a mix or an interleave, and otherwise "". A pack of several
            sources is none of them, and a zip has the source of its first side.
        records: The numbers of its stored records, in the order in which it holds them. Filler
            has none.
        datasets: The stored dataset of each record. A concat has several.
        time_step: For a window, its place in its episode, and otherwise None. A window over
            records lists the record at that step first.
    """

    source: str
    records: list[int] = field(default_factory=list)
    datasets: list[Dataset] = field(default_factory=list, repr=False, compare=False)
    time_step: int | None = None

    def __repr__(self) -> str:
        time = "" if self.time_step is None else f", time_step={self.time_step}"
        return f"Origin(source={self.source!r}, records={self.records}{time})"


def explain(planner: Planner, step: int) -> list[Origin]:
    plan = planner.global_plan(step)
    rows = plan.rows.take(plan.is_real)
    planner.check_sources(step, rows)
    request = plan.request(rows, Stopwatch())
    names = tracing.source_names_of(plan.node, request)
    origins = [Origin("") for _ in range(plan.batch_size)]
    is_excluded = exclusions.excluded_rows(plan.node, request)
    for row, records in enumerate(tracing.records_of(plan.node, request)):
        if is_excluded is None or not is_excluded[row]:
            times = (record.time_step for record in records if record.time_step is not None)
            origins[row] = Origin(
                names[row],
                [record.number for record in records],
                [dataset_of(record.source) for record in records],
                next(times, None),
            )
    return origins
