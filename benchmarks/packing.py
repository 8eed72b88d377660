"""Packing beside Grain's packers, which get their documents from memory."""

import grain
import numpy as np

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import apart, endless, in_turn, rate, ratio, spread, table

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
