"""Packing token files in place, beside the same documents converted."""

import functools
import struct

import numpy as np

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import endless, in_turn, rate, ratio, spread, table

WIDTH, BATCH_SIZE, END = 2048, 32, 50256
# With this many copies, there are too many documents for a process to list them.
COPIES = 16


def _write_megatron(prefix, tokens, lengths):
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(lengths) + 1)
    arrays = lengths.astype("<i4"), 2 * (lengths.cumsum() - lengths), np.arange(len(lengths) + 1)
    prefix.with_suffix(".idx").write_bytes(b"".join([header, *arrays]))
    tokens.tofile(prefix.with_suffix(".bin"))


def _write(converted, folder):
    documents = jf.load(converted)
    tokens, lengths = np.concatenate(documents.column("tokens")), documents.lengths("tokens")
    tokens.tofile(folder / "flat.bin")
    _write_megatron(folder / "small", tokens, lengths)
    for number in range(COPIES):
        _write_megatron(folder / f"large-{number}", tokens, lengths)
    jf.convert(jf.concat([documents] * COPIES), folder / "converted")


def token_files(options):
    converted = data.tokens()
    folder = data.made("token_files", functools.partial(_write, converted))
    for path in (*converted.rglob("*.*"), *folder.rglob("*.*")):
        path.read_bytes()  # into the page cache
    flat = functools.partial(jf.load_tokens, folder / "flat.bin", dtype="uint16")
    groups = {
        "127k documents": {
            "Converted": lambda: jf.load(converted),
            "Megatron": lambda: jf.load_tokens(folder / "small"),
            "Flat": flat,
            "Flat, with eos_id": lambda: flat(eos_id=END),
        },
        "2M documents": {
            "Converted": lambda: jf.load(folder / "converted"),
            f"Megatron, {COPIES} files": lambda: jf.load_tokens(folder / "large-*.idx"),
        },
    }

    def measure(open_data):
        rows = open_data().pack(WIDTH, targets=True)
        feed = jf.Feed(rows, BATCH_SIZE, shuffle=True, host=(0, 1))
        return rate(endless(feed.__iter__), options.seconds)

    lines = []
    for size, openers in groups.items():
        measures = {name: functools.partial(measure, each) for name, each in openers.items()}
        found = in_turn(measures, options.rounds)
        for name, rates in found.items():
            against = f"{ratio(rates, found['Converted']):.2f}x"
            lines.append([size, name, spread(rates, BATCH_SIZE * WIDTH), against])
    table("Token files in place", ["Size", "Form", "Tokens/s", "Against converted"], lines)
