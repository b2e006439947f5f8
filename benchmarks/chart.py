"""Draws the recorded races: `python -m benchmarks.chart benchmarks/results.json docs/images/benchmarks.png`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import OURS

FASTER, SLOWER = "#1f6fb2", "#c8552b"


def ratios(results):
    """Each race's title, with the fastest peer's time over ours; the best first."""
    found = []
    # The races of the outputs are against our own exports.
    for race in (race for key, race in results.items() if not key.startswith("outputs")):
        if peers := [seconds for name, seconds in race["seconds"].items() if name != OURS]:
            found.append((race["title"], min(peers) / race["seconds"][OURS]))
    return sorted(found, key=lambda race: -race[1])


def draw(races):
    half = -(-len(races) // 2)
    figure = Figure(figsize=(14, 0.21 * half + 1), layout="constrained")
    for axes, part in zip(figure.subplots(1, 2), (races[:half], races[half:])):
        titles, values = zip(*part)
        colours = [FASTER if value >= 1 else SLOWER for value in values]
        axes.barh(titles, [value - 1 for value in values], 0.6, left=1, color=colours)
        axes.set(
            xscale="log",
            xlim=(0.008, 300),
            ylim=(half - 0.4, -0.6),
            xlabel="Times faster than the fastest peer",
        )
        axes.set_xticks([0.01, 0.1, 1, 2, 10, 100], ["0.01", "0.1", "1", "2", "10", "100"])
        axes.minorticks_off()
        axes.tick_params(axis="y", labelsize=9, length=0)
        axes.grid(axis="x", color="0.88")
        axes.set_axisbelow(True)
        axes.spines[["top", "right", "left"]].set_visible(False)
    return figure


if __name__ == "__main__":
    draw(ratios(json.loads(Path(sys.argv[1]).read_text()))).savefig(sys.argv[2], dpi=90)
