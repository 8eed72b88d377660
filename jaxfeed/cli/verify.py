"""Check every shard and record, and name each damaged one."""

from __future__ import annotations

import argparse

from jaxfeed.cli import common
from jaxfeed.datasets.dataset import node_of
from jaxfeed.datasets.sources.foreign import Foreign
from jaxfeed.storage import manifest
from jaxfeed.storage.stores import open_store
from jaxfeed.storage.verify import Finding, verify_foreign, verify_stored
from jaxfeed.support import checks
from jaxfeed.support.progress import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dataset")
    parser.add_argument("--split", help="only this split")
    common.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    findings: list[Finding] = []
    splits = common.open_splits(arguments.path, arguments.split)
    for name, data in splits.items():
        node = node_of(data)
        with progress(name, len(data) * node.spec.row_bytes, "B") as bar:
            if isinstance(node, Foreign):
                findings += verify_foreign(node.records, bar.update)
            else:
                findings += verify_stored(
                    str(data), manifest.read(open_store(str(data))), bar.update
                )
    records = sum(map(len, splits.values()))
    if arguments.json:
        common.print_json({"ok": not findings, "records": records, "damaged": findings})
        return bool(findings)
    for finding in findings:
        which = f": {checks.listing(finding['records'], 20)}" if finding["records"] else ""
        print(f"{finding['file']}: {finding['problem']}{which}")
    if findings:
        print(f"Damaged files: {len(findings)}. Copy them again, or convert again.")
    else:
        print(f"All {records:,} records are sound.")
    return bool(findings)
