"""Check every shard and record, and name each damaged one."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator

from jaxfeed.cli import common
from jaxfeed.datasets.core.nodes import Source
from jaxfeed.datasets.core.tracing import sources_in
from jaxfeed.datasets.dataset import node_of
from jaxfeed.datasets.saved_views import verify_arrays
from jaxfeed.datasets.sources.foreign import Foreign
from jaxfeed.datasets.sources.stored import Stored
from jaxfeed.errors import InputError
from jaxfeed.files.stores import open_store
from jaxfeed.storage.format import manifest
from jaxfeed.storage.verify import Finding, verify_foreign, verify_stored
from jaxfeed.support import checks
from jaxfeed.support.paths import location
from jaxfeed.support.progress import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dataset or a saved view")
    parser.add_argument("--split", help="only this split")
    common.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    findings: list[Finding] = []
    splits = common.open_splits(arguments.path, arguments.split)
    for name, data in splits.items():
        if not isinstance(node_of(data), Source):
            findings += verify_arrays(location("PATH", arguments.path))
        for source in {each.location: each for each in sources_in(node_of(data))}.values():
            with progress(name, source.spec.rows * source.spec.row_bytes, "B") as bar:
                findings += _verify_source(source, bar.update)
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


def _verify_source(source: Source, report: Callable[[int], object]) -> Iterator[Finding]:
    if isinstance(source, Foreign):
        return verify_foreign(source.records, report)
    if isinstance(source, Stored):
        return verify_stored(source.location, manifest.read(open_store(source.location)), report)
    raise InputError(f"The token files {source.location} have no checksums to verify.")
