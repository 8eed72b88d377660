"""Say which stored records were in a step."""

from __future__ import annotations

import argparse

from jaxfeed.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="the run's .yaml config")
    parser.add_argument("--step", type=int, required=True)
    common.add_state(parser)
    common.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    origins = common.open_feed(arguments.config, arguments.state).explain(arguments.step)
    if arguments.json:
        return common.print_json(
            [
                {
                    "row": row,
                    "source": o.source,
                    "records": o.records,
                    "datasets": list(map(str, o.datasets)),
                }
                for row, o in enumerate(origins)
            ]
        )
    common.print_table(
        [
            {
                "row": row,
                "source": origin.source,
                "dataset": " ".join(dict.fromkeys(map(str, origin.datasets))),
                "records": _runs(origin.records) or "(padding)",
            }
            for row, origin in enumerate(origins)
        ]
    )


def _runs(records: list[int]) -> str:
    runs: list[list[int]] = []
    for record in records:
        if runs and record == runs[-1][1] + 1:
            runs[-1][1] = record
        else:
            runs.append([record, record])
    return " ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
