"""Prints a run as a table."""

import statistics

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from anytile.errors import printable
from benchmarks.results import TINY_LAUNCH, Result, Run

_RIVALS = {"torch": "x PyTorch", "copy": "of a copy", "triton": "x Triton"}
_COMPILERS = {"anytile": "first call", "triton": "Triton's"}
_WIDTH = 160


def _speed(result: Result) -> str:
    if result.error:
        return "[red]FAILED"
    if (seconds := result.seconds.get("anytile")) is None:
        return "right"
    if result.flops:
        return f"{result.flops / seconds / 1e12:.3g} TFLOP/s"
    return (
        f"{result.bytes / seconds / 1e9:,.1f} GB/s" if result.bytes else f"{seconds * 1e6:.1f} us"
    )


def _figures(results: list[Result], rivals: list[str], compilers: list[str]) -> list[str]:
    """The geometric mean of each ratio and the median of each first call, where there are any."""
    ratios = [list(filter(None, (r.speedup(rival) for r in results))) for rival in rivals]
    firsts = [[r.first_call[who] for r in results if who in r.first_call] for who in compilers]
    return [
        *(f"{statistics.geometric_mean(values):.2f}" if values else "" for values in ratios),
        *(f"{statistics.median(values) * 1e3:,.0f} ms" if values else "" for values in firsts),
    ]


def show(run: Run) -> None:
    rivals = [who for who in _RIVALS if any(r.speedup(who) for r in run.results)]
    compilers = [who for who in _COMPILERS if any(who in r.first_call for r in run.results)]
    headings = [
        "anytile",
        *map(_RIVALS.__getitem__, rivals),
        *map(_COMPILERS.__getitem__, compilers),
    ]
    table = Table(
        "language",
        "case",
        *(Column(heading, justify="right") for heading in headings),
        box=box.SIMPLE_HEAD,
    )
    for result in run.results:
        figures = _figures([result], rivals, compilers)
        table.add_row(result.language, Text(result.name), _speed(result), *figures)

    timed = [result for result in run.results if "anytile" in result.seconds]
    groups = {
        "memory-bound": [result for result in timed if result.bytes],
        "compute-bound": [result for result in timed if result.flops],
    }
    table.add_section()
    for kind, members in groups.items():
        for language in dict.fromkeys(result.language for result in members):
            group = [result for result in members if result.language == language]
            title = f"mean of {len(group)} {kind}"
            table.add_row(language, title, "", *_figures(group, rivals, compilers), style="bold")

    console = Console(width=_WIDTH, highlight=False)
    console.print(Text(run.machine + f", shrunk {run.shrink} times" * (run.shrink > 1)), table)
    if timed:
        console.print("Means are geometric, but medians for first calls, which have cold caches.")
    for result in timed:
        if result.name == TINY_LAUNCH:
            times = (f"{who} {seconds * 1e6:.1f} us" for who, seconds in result.seconds.items())
            console.print(f"A warm launch of a tiny add: {', '.join(times)}.")
    for result in run.results:
        if result.error:
            print(printable(f"FAILED {result.language} {result.name}: {result.error}"))
