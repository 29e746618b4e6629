"""Draws each kernel's speed under the limits of the machine's memory and arithmetic."""

import io
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, NullLocator

from anytile.profiler import Kernel
from anytile.profiler.units import in_bytes, in_count

_MOST_KERNELS = 8  # as many as the page has colours
# Stand-ins for the page's own colours, which follow the reader's theme.
_INK, _RULE = "#010101", "#020202"
_COLOURS = [f"#0303{i:02}" for i in range(_MOST_KERNELS)]
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "anytile",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _RULE,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}


class Roofline(NamedTuple):
    svg: Markup
    legend: list[tuple[str, str]]  # each colour's kernel, and its limits


def roofline(kernels: Sequence[Kernel]) -> Roofline | None:
    """Each kernel has its own roof, for its size of data and its kind of arithmetic."""
    points = [
        (x, x.operations / x.bytes, x.operations / x.seconds_per_call, bandwidth, peak)
        for x in kernels
        if x.operations and x.bytes and x.seconds_per_call
        if (bandwidth := x.peak_bytes_per_second) and (peak := x.peak_operations_per_second)
    ][:_MOST_KERNELS]
    if not points:
        return None
    intensities = [y for _, at, _, bandwidth, peak in points for y in (at, peak / bandwidth)]
    left, right, text = min(intensities) / 4, max(intensities) * 4, io.StringIO()
    with style.context(["default", _STYLE]):
        figure = Figure((5.6, 3.0), layout="constrained")
        axes = figure.add_subplot(xscale="log", yscale="log", xlim=(left, right))
        for (_, at, speed, bandwidth, peak), colour in zip(points, _COLOURS, strict=False):
            roof = [left, peak / bandwidth, right], [left * bandwidth, peak, peak]
            axes.plot(*roof, color=colour, linewidth=1, alpha=0.6)
            axes.plot([at, at], [speed, min(at * bandwidth, peak)], ":", color=colour, linewidth=1)
            axes.plot(at, speed, "o", color=colour)
        axes.set(xlabel="operations for each byte", ylabel="operations a second")
        axes.xaxis.set(major_formatter=FuncFormatter(lambda x, _: f"{x:g}"))
        axes.yaxis.set(major_formatter=EngFormatter())
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(color=_RULE, linewidth=0.5)
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=blank)
    svg = text.getvalue()
    variables = {_INK: "ink", _RULE: "rule"} | {x: f"c{i}" for i, x in enumerate(_COLOURS)}
    for colour, name in variables.items():
        svg = svg.replace(f": {colour}", f": var(--{name})")
    legend = [
        (x.name, f"{in_bytes(speed)}/s, {in_count(peak)} op/s") for x, *_, speed, peak in points
    ]
    return Roofline(Markup(svg[svg.index("<svg") :]), legend)
