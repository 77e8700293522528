"""The plot of the docs: a row for each operation, and a dot for each case."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import matplotlib.figure

from .summary import Figure

# Text stays text, and the same data gives the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "tensorcraft", "font.size": 10}
_TICKS = (0.125, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 16, 32, 64)


def draw(figures: Sequence[Figure], path: Path, digest: str) -> None:
    rows = range(len(figures))
    means = [each.summary.geometric_mean for each in figures]
    dots = [ratio for each in figures for ratio in each.ratios]
    dot_rows = [row for row, each in enumerate(figures) for _ in each.ratios]
    low, high = min(0.7, min(dots) / 1.1), max(2, max(dots) * 1.1)
    with matplotlib.rc_context(_STYLE):
        canvas = matplotlib.figure.Figure((10, 1.1 + 0.26 * len(figures)), layout="constrained")
        axes = canvas.add_subplot()
        axes.axvspan(low, 1, color="0.94", zorder=0)
        axes.axvline(1, color="0.3", linewidth=1, zorder=1)
        axes.scatter(dots, dot_rows, s=30, alpha=0.55, linewidths=0, label="one case")
        axes.scatter(means, rows, s=170, marker="|", color="C3", label="geometric mean")
        axes.set_xscale("log", base=2)
        axes.set_xticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
        axes.set_xlim(low, high)
        axes.set_xlabel("the peer's time over ours (above 1, TensorCraft is faster)")
        axes.set_yticks(rows, [each.operation.replace("`", "") for each in figures])
        axes.set_ylim(len(figures) - 0.5, -0.5)
        labels = [f"{mean:.2f}x {each.against}" for mean, each in zip(means, figures)]
        axes.secondary_yaxis("right").set_ticks(rows, labels)
        axes.grid(color="0.88")
        axes.set_axisbelow(True)
        canvas.legend(loc="outside upper center", ncols=2, frameon=False)
        canvas.savefig(path, metadata={"Date": None, "Identifier": digest})
