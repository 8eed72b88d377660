"""Draws docs/speed.svg from the medians that the last `make bench` left."""

import json

import matplotlib.pyplot as plt

from benchmarks.data import WORK
from benchmarks.timing import short

if __name__ == "__main__":
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fixed", "font.size": 9}
    figure, panels = plt.subplots(2, 2, figsize=(11, 5), layout="constrained")
    for panel, name in zip(panels.flat, ("rows", "segments", "jpeg", "flac"), strict=True):
        title, speeds = json.loads((WORK / f"{name}.json").read_text())
        loaders = sorted(speeds, key=speeds.get)
        colours = ["#1e5aa0" if loader == "jaxfeed" else "#b8bec6" for loader in loaders]
        bars = panel.barh(loaders, [speeds[loader] for loader in loaders], color=colours)
        panel.bar_label(bars, fmt=short, padding=3)
        panel.set_title(title, fontsize=9, fontweight="bold", loc="right")
        panel.set(xticks=[], xmargin=0.12)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(WORK.parent.parent / "docs/speed.svg", metadata={"Date": None, "Creator": None})
