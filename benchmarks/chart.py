"""The README's chart, from saved results: ``python -m benchmarks.chart RESULTS.json... CHART.svg``."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks import kernel
from benchmarks.settings import OURS

_OUR_COLOUR, _PEER_COLOUR = "#1f6fb5", "#b9bec5"
_BAR = 0.38


def draw(runs: Sequence[dict[str, Any]]) -> Figure:
    """Our time beside the faster peer's. A workload that is in several runs is taken whole from the last."""
    workloads: dict[str, list[dict[str, Any]]] = {}
    for table in (table for run in runs for table in run["tables"] if table["title"] == kernel.TIMES_TITLE):
        for name in dict.fromkeys(row["Workload"] for row in table["rows"]):
            rows = [row for row in table["rows"] if row["Workload"] == name]
            if len(rows) > 1 and name not in kernel.OUTSIDE_THE_MEANS:
                workloads[name] = rows
    if not workloads:
        raise ValueError("The results have no workload of the geometric mean that was run beside a peer.")

    figure = Figure(figsize=(9, 1.3 + 0.48 * len(workloads)), layout="constrained")
    for axes, call in zip(figure.subplots(1, 2, sharey=True), ("Fit", "Predict"), strict=True):
        seconds, longest = f"{call} (s)", 1.0
        for place, rows in enumerate(workloads.values()):
            ours = next(row[seconds] for row in rows if row["Contender"] == OURS)
            theirs, peer = min((row[seconds], row["Contender"]) for row in rows if row["Contender"] != OURS)
            longest = max(longest, theirs / ours)
            for offset, speed, colour, text in (
                (-_BAR / 2, theirs / ours, _OUR_COLOUR, f"{theirs / ours:.1f}×  ({ours:.3g} s)"),
                (_BAR / 2, 1, _PEER_COLOUR, f"{peer} ({theirs:.3g} s)"),
            ):
                bar = axes.barh(place + offset, speed, _BAR, color=colour)
                axes.bar_label(bar, [text], padding=3, fontsize=8)
        axes.set(
            title=call, xlim=(0, 1.35 * longest), xlabel="widemargin's speed, where the faster peer's is 1"
        )
        axes.set_yticks(range(len(workloads)), list(workloads))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].invert_yaxis()
    figure.supxlabel(runs[-1]["machine"], fontsize=7, color="#555555")
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description="Draw saved results.")
    parser.add_argument("results", nargs="+", type=Path, help="files written by --json")
    parser.add_argument("chart", type=Path, help="an SVG or PNG file")
    options = parser.parse_args(arguments)
    try:
        figure = draw([json.loads(path.read_bytes()) for path in options.results])
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
            figure.savefig(options.chart, dpi=150)
    except (OSError, ValueError) as error:
        parser.exit(1, f"Error: {error}\n")


if __name__ == "__main__":
    main()
