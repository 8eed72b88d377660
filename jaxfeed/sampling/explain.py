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
    request = plan.request(rows, Stopwatch())
    names = [plan.node.spec.source_names[number] for number in plan.node.source_of(rows.keys)]
    origins = [Origin("") for _ in range(plan.batch_size)]
    is_excluded = exclusions.excluded_rows(plan.node, request)
    for row, records in enumerate(tracing.records_of(plan.node, request)):
        if is_excluded is None or not is_excluded[row]:
            origins[row] = Origin(
                records[-1].source_name if records else names[row],
                [record.number for record in records],
                [dataset_of(record.source) for record in records],
            )
    return origins
