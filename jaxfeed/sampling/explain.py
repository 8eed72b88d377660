"""Which stored records were in a step."""

from __future__ import annotations

from dataclasses import dataclass, field

from jaxfeed.datasets import tracing
from jaxfeed.datasets.dataset import Dataset, dataset_of
from jaxfeed.datasets.request import Stopwatch
from jaxfeed.sampling.planner import Planner


@dataclass
class Origin:
    """Where one row of a global batch came from.

    Attributes:
        source: Its source's name in a mix or an interleave, and otherwise "".
        records: The numbers of its stored records, in the order in which it holds them. Filler
            has none.
        datasets: The stored dataset of each record. A concat has several.
    """

    source: str
    records: list[int] = field(default_factory=list)
    datasets: list[Dataset] = field(default_factory=list, repr=False, compare=False)


def explain(planner: Planner, step: int) -> list[Origin]:
    plan = planner.global_plan(step)
    rows = plan.rows.take(plan.is_real)
    planner.check_sources(step, rows)
    names = [plan.node.spec.source_names[number] for number in plan.node.source_of(rows.keys)]
    records_by_row = tracing.records_of(plan.node, plan.request(rows, Stopwatch()))
    origins = [
        Origin(
            records[-1].source_name if records else name,
            [record.number for record in records],
            [dataset_of(record.source) for record in records],
        )
        for name, records in zip(names, records_by_row, strict=True)
    ]
    return origins + [Origin("") for _ in range(plan.batch_size - len(origins))]
