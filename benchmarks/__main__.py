"""Runs the benchmarks, and prints their tables as Markdown."""

import argparse
import importlib
import os

from benchmarks import data

SECTIONS = {
    "rows": "loaders",
    "tokens": "loaders",
    "token_rows": "loaders",
    "maps": "maps",
    "workers": "maps",
    "arrays": "in_place",
    "examples": "in_place",
    "jpeg": "loaders",
    "imagenet": "tf_data",
    "flac": "loaders",
    "video": "video",
    "converting": "converting",
    "cores": "converting",
    "tables": "converting",
    "tokenizing": "converting",
    "packing": "packing",
    "budgets": "packing",
    "speeds": "scale",
    "token_files": "token_files",
    "fast_paths": "fast_paths",
    "scale": "scale",
    "views": "runs",
    "changes": "runs",
    "buckets": "runs",
    "appends": "scale",
    "remote": "remote",
    "remote_starts": "remote",
    "crops": "partial_reads",
    "windows": "partial_reads",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=2.0, help="of each timing")
    parser.add_argument("--rounds", type=int, default=5, help="timings of each contender")
    shared = os.environ.get("JAXFEED_TEST_DATA")
    parser.add_argument("--photos", default=shared and f"{shared}/images/clothing", help="JPEGs")
    parser.add_argument("--audio", default=shared and f"{shared}/audio", help="WAV or FLAC files")
    parser.add_argument("--video", default=shared and f"{shared}/video/nasa_13013.mp4")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    for name in options.sections or SECTIONS:
        try:
            getattr(importlib.import_module(f"benchmarks.{SECTIONS[name]}"), name)(options)
        except data.Missing as missing:
            print(f"\nSkipping {name}: {missing}")
