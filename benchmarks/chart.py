"""Draws the chart: a panel for each run, with each case's speed over its rival's."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.results import WORKLOADS, Result, Run, Suite
from benchmarks.tables import NAMES, case_title

_WIN, _LOSS, _EVEN = "#2a78b5", "#d9622b", "#9aa3ab"
_NOISE = 0.03  # ratios this near to 1 are drawn as a draw
_STYLE = {"font.size": 8, "svg.hashsalt": "anytile", "svg.fonttype": "none"}

_Row = tuple[str, list[float]]  # a heading has no ratios, a case one, and the sweep many


def _rows(run: Run) -> list[_Row]:
    def ratios(results: list[Result]) -> list[_Row]:
        return [(case_title(r), [ratio]) for r in results if (ratio := r.speedup(run.rival))]

    workloads = run.of(*WORKLOADS)
    sweep = [ratio for _, [ratio] in ratios(run.of(Suite.sweep))]
    mean = statistics.geometric_mean(sweep or [1])
    groups = {
        "Memory-bound workloads": ratios([r for r in workloads if not r.flops]),
        "Matmul and attention workloads": ratios([r for r in workloads if r.flops]),
        "More matmuls and attention": ratios(run.of(Suite.dots)),
        "Paged attention and experts": ratios(run.of(Suite.serving)),
        "The sweep": [(f"{len(sweep)} points, geometric mean {mean:.2f}", sweep)] if sweep else [],
    }
    return [row for name, rows in groups.items() if rows for row in [(name, []), *rows]]


def _colour(ratio: float) -> str:
    return _EVEN if abs(ratio - 1) <= _NOISE else _WIN if ratio > 1 else _LOSS


def _panel(axes: Axes, run: Run, rows: list[_Row]) -> None:
    for y, (_, ratios) in enumerate(rows):
        if not ratios:
            continue
        mean = statistics.geometric_mean(ratios)
        if len(ratios) == 1:
            axes.barh(y, mean - 1, left=1, height=0.7, color=_colour(mean))
            tip = max(mean, 1), y
            axes.annotate(f"{mean:.2f}", tip, (3, 0), textcoords="offset points", va="center")
        else:
            spread = [y + (i % 5 - 2) / 7 for i in range(len(ratios))]
            axes.scatter(ratios, spread, 5, [*map(_colour, ratios)], linewidths=0)
            axes.vlines(mean, y - 0.5, y + 0.5, "black")

    everything = [ratio for _, ratios in rows for ratio in ratios]
    low, high = min([0.5, *everything]) / 1.15, max([2, *everything]) * 1.9
    axes.set_xscale("log")
    ticks = [x for x in (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if low < x < high]
    axes.set_xticks(ticks, [f"{x:g}" for x in ticks])
    axes.minorticks_off()
    axes.set(xlim=(low, high), ylim=(len(rows), -1))
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    for text, (_, ratios) in zip(axes.get_yticklabels(), rows, strict=True):
        text.set_fontweight("normal" if ratios else "bold")
    axes.tick_params(left=False)
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#e6e6e6")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel(f"times as fast as {NAMES[run.rival]}")
    machine, _, details = run.title.partition(", ")
    axes.set_title(f"{machine} against {NAMES[run.rival]}\n{details}", loc="right")


def draw(runs: Sequence[Run], path: Path) -> None:
    rows = [_rows(run) for run in runs]
    with mpl.rc_context(_STYLE):
        size = 6.2 * len(runs), 1.2 + 0.17 * max(map(len, rows))
        figure = Figure(size, layout="constrained")
        for panel in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs, rows, strict=True):
            _panel(*panel)
        figure.savefig(path, metadata={"Date": None})
