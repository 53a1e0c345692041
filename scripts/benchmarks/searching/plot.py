"""Draws recall against speed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

Curve = Sequence[tuple[float, float]]  # Of (recall, queries a second).


def draw(panels: Mapping[str, Mapping[str, Curve]], path: Path) -> None:
    """A panel for each set, and in it a line for each index. The first is ours."""
    figure = Figure(figsize=(5 * len(panels), 4.6), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for number, (name, curve) in enumerate(curves.items()):
            axes.plot(
                *zip(*sorted(curve), strict=True), marker="o", markersize=3, linewidth=1 if number else 2.5, label=name
            )
        axes.set(
            title=title,
            xlabel="Recall of the 10 nearest",
            ylabel="Queries a second, on one core",
            xlim=(0.85, 1.002),
            yscale="log",
        )
        axes.grid(which="both", alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=8, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "recall"}):
        figure.savefig(path, metadata={"Date": None})
