#!/usr/bin/env python3
"""Draws the sweep of `veilbus bench bus --json`, read from standard input, into the file named."""

import json
import sys

from matplotlib import pyplot  # type: ignore[import-not-found, unused-ignore]

# What is varied, its axis's title, and the unit of that axis.
PANELS = [
    ("chunk_bytes", "Chunk size, KiB", 1024),
    ("payload_bytes", "Payload size, MB", 1_000_000),
    ("threads", "Threads at each client", 1),
    ("subscribers", "Subscribers", 1),
]
SERIES = [("publish_mb_per_s", "Publisher", "o"), ("subscribe_mb_per_s", "Each subscriber", "s")]


def main() -> None:
    sweep = json.load(sys.stdin)["sweep"]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "veilbus"})
    figure, grid = pyplot.subplots(2, 2, figsize=(9, 6), layout="constrained", sharey=True)
    for axes, (varied, title, unit) in zip(grid.flat, PANELS):
        points = [point for point in sweep if point["varied"] == varied]
        values = [point["value"] / unit for point in points]
        for field, label, marker in SERIES:
            axes.plot(values, [point[field] for point in points], marker=marker, label=label)
        axes.set(xscale="log", xlabel=title)
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    grid[0, 0].set_ylim(bottom=0)
    grid[0, 0].legend()
    figure.supylabel("MB/s")
    figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
