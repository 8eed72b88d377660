"""Packing beside Grain's packers, which get their documents from memory."""

import tracemalloc

import grain
import numpy as np

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import apart, endless, in_turn, rate, ratio, seconds_for, spread, table

WIDTH = 2048


def _grains(documents):
    return grain.MapDataset.source(documents).shuffle(0).to_iter_dataset(grain.ReadOptions(0, 0))


def _grains_fill(documents, bins):
    short = [{"tokens": row["tokens"][:WIDTH]} for row in documents]
    rows = grain.experimental.BestFitPackIterDataset(
        _grains(short), length_struct={"tokens": WIDTH}, num_packing_bins=bins
    )
    return np.mean([np.count_nonzero(row["tokens_segment_ids"]) for row in rows]) / WIDTH


def packing(options):
    folder = data.tokens()
    documents = apart(lambda: list(jf.load(folder)))
    fills = {
        'jaxfeed "whole"': apart(
            lambda: jf.load(folder).pack(WIDTH, mode="whole", overlong="truncate").fill
        )
    }
    fills |= {
        f"Grain best-fit, {bins} bins": apart(_grains_fill, documents, bins) for bins in (128, 1024)
    }
    table(
        "Fill of rows of 2048",
        ["Packer", "Fill"],
        [[n, f"{fill:.3%}"] for n, fill in fills.items()],
    )

    def ours(**how):
        feed = jf.Feed(jf.load(folder).pack(WIDTH, **how), 32, shuffle=True, host=(0, 1))
        return rate(endless(feed.__iter__), options.seconds)

    def theirs():
        rows = grain.experimental.ConcatThenSplitIterDataset(
            _grains(documents), length_struct={"tokens": WIDTH}
        )
        return rate(endless(rows.batch(32).__iter__), options.seconds)

    measures = {
        'jaxfeed "concat"': ours,
        'jaxfeed "concat" with targets': lambda: ours(targets=True),
        'jaxfeed "whole"': lambda: ours(mode="whole", overlong="split"),
        "Grain concat-then-split": theirs,
    }
    found = in_turn(measures, options.rounds)
    base = found["Grain concat-then-split"]
    lines = [
        [n, spread(rates, 32 * WIDTH), f"{ratio(rates, base):.1f}x"] for n, rates in found.items()
    ]
    table("Packing speed", ["Packer", "Tokens/s", "Against Grain"], lines)


BUDGETS = {"inputs": 512, "targets": 128}


def _pairs(count):
    """Inputs and targets whose lengths are log-normal and loosely related."""

    def convert(folder):
        import pyarrow as pa
        import pyarrow.parquet

        rng, columns = np.random.default_rng(0), {}
        shared = rng.normal(size=count)
        for (name, budget), middle in zip(BUDGETS.items(), (60, 15), strict=True):
            lengths = middle * np.exp(0.5 * shared + 0.5 * rng.normal(size=count))
            offsets = np.append(0, lengths.astype(int).clip(1, budget).cumsum())
            tokens = rng.integers(50_000, size=offsets[-1], dtype="u2")
            columns[name] = pa.LargeListArray.from_arrays(offsets, tokens)
        pa.parquet.write_table(pa.table(columns), file := folder / "rows.parquet")
        jf.convert(file, folder / "data")
        file.unlink()

    return data.made(f"pairs-{count}", convert) / "data"


def _planning(folder):
    def plan():
        return jf.load(folder).pack(BUDGETS, mode="whole")

    seconds = seconds_for(plan)
    tracemalloc.start()
    fill = plan().fill
    return f"{seconds:.1f}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}", f"{fill:.2%}"


def budgets(options):
    folder = _pairs(50_000)
    documents = apart(lambda: list(jf.load(folder)))

    def ours():
        return jf.load(folder).pack(BUDGETS, mode="whole")

    def theirs():
        return grain.experimental.FirstFitPackIterDataset(
            _grains(documents), length_struct=BUDGETS, num_packing_bins=128
        )

    counts = apart(lambda: len(ours())), apart(lambda: sum(1 for _ in theirs()))
    epochs = {
        "jaxfeed": lambda: jf.Feed(ours(), 32, shuffle=True, host=(0, 1)).__iter__,
        "Grain first-fit, 128 bins": lambda: theirs().batch(32).__iter__,
    }
    timed = {n: lambda e=epoch: rate(endless(e()), options.seconds) for n, epoch in epochs.items()}
    found = in_turn(timed, options.rounds)
    lines = [
        [name, f"{count:,}", spread(rates, 32), f"{ratio(found['jaxfeed'], rates):.1f}x"]
        for count, (name, rates) in zip(counts, found.items(), strict=True)
    ]
    table("Two budgets, 50,000 documents", ["Packer", "Rows", "Rows/s", "jaxfeed"], lines)
    lines = [[f"{n:,}", *apart(_planning, _pairs(n))] for n in (250_000, 1_000_000, 4_000_000)]
    table("Planning", ["Documents", "Seconds", "Peak MB", "Fill"], lines)
