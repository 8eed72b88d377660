"""This checkout against an earlier commit, side by side.

python -m benchmarks.release [COMMIT]
"""

import argparse
import io
import os
import re
import subprocess
import sys
import tarfile

from benchmarks import data
from benchmarks.timing import ratio, spread, table

LAST_RELEASE = "3188439"

# Run by each version in a process of its own. It prints rows per second.
MEASURE = """
import sys, time
import jaxfeed as jf
from jaxfeed.image import random_resized_crop as crop

work, folder, seconds = sys.argv[1:]
rows, tokens = jf.load(f"{folder}/rows"), jf.load(f"{folder}/tokens")
photos, icons = jf.load(f"{folder}/photos"), jf.load(f"{folder}/icons")
light = lambda row: row | {"label": row["label"] + 1}
data, size = {
    "Rows": lambda: (rows, 256),
    "Rows, with a map": lambda: (rows.map(light), 256),
    "JPEGs, a crop and a map": lambda: (photos.random_map(crop(224)).map(light), 32),
    "JPEGs, decoded, and a map": lambda: (photos.map(light), 32),
    "Small PNGs, a crop and a map": lambda: (icons.random_map(crop(32)).map(light), 128),
    "Packed tokens": lambda: (tokens.pack(2048), 32),
    "Mix of 32, rows": lambda: (jf.mix({str(n): rows for n in range(32)}), 256),
    "Mix of 32, packed": lambda: (jf.mix({str(n): tokens.pack(2048) for n in range(32)}), 32),
}[work]()
with jf.Feed(data, size, shuffle=True, repeat=True, host=(0, 1)) as feed:
    batches = iter(feed)
    next(batches)
    for limit in (0.5, float(seconds)):  # the first is a warm-up
        count, started = 0, time.perf_counter()
        while (spent := time.perf_counter() - started) < limit:
            next(batches)
            count += size
print(count / spent)
"""
MEASURE_CONVERTING = """
import sys, tempfile, time
import jaxfeed as jf

work, folder, _ = sys.argv[1:]
source = {
    "Converting a CSV": lambda: "rows.csv",
    "Converting 200 small CSVs": lambda: "tables",
    "Converting JSON Lines": lambda: "rows.jsonl",
    "Converting Parquet": lambda: "rows.parquet",
    "Converting class folders": lambda: "classes",
}[work]()
for _ in range(2):  # the first is a warm-up
    with tempfile.TemporaryDirectory() as output:
        started = time.perf_counter()
        rate = len(jf.convert(f"{folder}/{source}", output)) / (time.perf_counter() - started)
print(rate)
"""
WORK = {
    work: script
    for script in (MEASURE, MEASURE_CONVERTING)
    for work in re.findall(r'^    "(.*)": lambda', script, re.MULTILINE)
}

# Each version converts for itself, since an earlier one cannot read a later format.
CONVERT = """
import io, os, sys
import numpy as np, pandas
from PIL import Image
import jaxfeed as jf

rng, folder = np.random.default_rng(0), sys.argv[1]
images = rng.integers(256, size=(60_000, 28, 28), dtype="u1")
jf.convert(({"image": x, "label": n % 10} for n, x in enumerate(images)), f"{folder}/rows")
lengths = rng.geometric(1 / 200, 100_000)
tokens = ({"tokens": rng.integers(50_000, size=n, dtype="u2")} for n in lengths)
jf.convert(tokens, f"{folder}/tokens")


def picture(size, kind):
    blurred = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype="u1")).resize(size)
    pixels = np.asarray(blurred) // 2 + rng.integers(32, size=(*size[::-1], 3), dtype="u1")
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return {"image": file.getvalue(), "label": 0}


for name, size, kind in (("photos", (500, 375), "JPEG"), ("icons", (32, 32), "PNG")):
    rows = [picture(size, kind) for _ in range(512)]
    jf.convert(rows, f"{folder}/{name}", schema={"image": jf.fields.Image()})

table = pandas.DataFrame({"id": range(500_000), "x": rng.random(500_000).round(5)})
table["text"] = [f"note {n} of a row" for n in rng.integers(10**9, size=len(table))]
table.to_csv(f"{folder}/rows.csv", index=False)
table.to_json(f"{folder}/rows.jsonl", orient="records", lines=True)
table.to_parquet(f"{folder}/rows.parquet")
for n in range(4000):
    os.makedirs(f"{folder}/classes/train/{n % 10}", exist_ok=True)
    with open(f"{folder}/classes/train/{n % 10}/{n}.png", "wb") as file:
        file.write(rows[n % 512]["image"])
os.mkdir(f"{folder}/tables")
for n in range(200):
    table[500 * n : 500 * (n + 1)].to_csv(f"{folder}/tables/{n}.csv", index=False)
"""


def _checkout(commit):
    def extract(folder):
        archive = subprocess.check_output(["git", "archive", commit, "jaxfeed"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")

    return data.made(f"commit-{commit}", extract)


def _run(code, script, *arguments):
    command = [sys.executable, "-P", "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(code)})


def _datasets(code, name):
    return data.made(f"release-inputs-{name}", lambda folder: _run(code, CONVERT, folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=LAST_RELEASE)
    parser.add_argument("--seconds", type=float, default=2.0, help="of each timing")
    parser.add_argument("--rounds", type=int, default=5, help="timings of each version")
    parser.add_argument("--work", action="append", choices=WORK)
    options = parser.parse_args()
    versions = _checkout(options.commit), data.WORK.parent.parent
    folders, lines = list(map(_datasets, versions, (options.commit, "checkout"))), []
    for work in options.work or WORK:
        rates = [
            [
                float(_run(code, WORK[work], work, folder, options.seconds))
                for code, folder in zip(versions, folders, strict=True)
            ]
            for _ in range(options.rounds)
        ]
        earlier, now = zip(*rates, strict=True)
        lines.append([work, spread(earlier), spread(now), f"{ratio(now, earlier):.2f}x"])
    table("Rows per second", ["Work", options.commit, "This checkout", "Ratio"], lines)
