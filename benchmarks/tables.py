"""Arranges a run's figures as tables, which the terminal and the documentation share."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.results import WORKLOADS, Result, Run, Suite

NAMES = {
    "triton": "Triton",
    "cutile": "cuTile",
    "tilelang": "TileLang",
    "torch": "PyTorch",
    "anytile": "anytile",
}
_WORST = 5


@dataclass
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class _Column:
    heading: str
    figure: Callable[[Result], float | None]
    form: str = "{:.2f}"

    def cell(
        self,
        results: Iterable[Result],
        summary: Callable[[list[float]], float] = statistics.geometric_mean,
    ) -> str:
        figures = [x for x in map(self.figure, results) if x is not None]
        if not figures:
            return ""
        return self.form.format(summary(figures) if len(figures) > 1 else figures[0])


def _speedup(heading: str, rival: str) -> _Column:
    return _Column(heading, lambda result: result.speedup(rival))


def _first_call(heading: str, who: str) -> _Column:
    def milliseconds(result: Result) -> float | None:
        is_new = "anytile" in result.first_call
        return result.first_call[who] * 1e3 if is_new and who in result.first_call else None

    return _Column(heading, milliseconds, "{:,.0f} ms")


_RATIOS = [
    _speedup("x Triton", "triton"),
    _speedup("x PyTorch", "torch"),
    _speedup("x OpenBLAS", "numpy"),
    _speedup("of a copy", "copy"),
    _Column("thread gain", lambda result: result.gain("anytile")),
    _Column("PyTorch's gain", lambda result: result.gain("torch")),
]
_FIRST_CALLS = [
    _first_call("cold", "anytile"),
    _first_call("Triton's, cold", "triton"),
    _first_call("from the disk cache", "disk"),
]


def case_title(result: Result) -> str:
    is_foreign = result.suite in (Suite.cutile, Suite.tilelang)
    return f"{NAMES[result.suite]} {result.name}" if is_foreign else result.name


def _speed(result: Result) -> str:
    if result.error:
        return "FAILED"
    if (seconds := result.seconds.get("anytile")) is None:
        return "right"
    if result.flops:
        rate = result.flops / seconds / 1e9
        return f"{rate / 1e3:,.1f} TFLOP/s" if rate >= 1e3 else f"{rate:,.0f} GFLOP/s"
    if result.bytes:
        rate = result.bytes / seconds / 1e9
        return f"{rate:,.{int(rate < 100)}f} GB/s"
    return f"{seconds * 1e6:.1f} µs"


def _speeds(title: str, listed: Sequence[Result], averaged: dict[str, list[Result]]) -> Table:
    columns = [column for column in _RATIOS if column.cell(listed)]
    rows = [[case_title(r), _speed(r), *(x.cell([r]) for x in columns)] for r in listed]
    for name, group in averaged.items():
        timed = [result for result in group if "anytile" in result.seconds]
        if len(timed) > 1:
            label = f"geometric mean of {len(timed)} {name}"
            rows.append([label, "", *(column.cell(timed) for column in columns)])
    return Table(title, ["case", "anytile", *(column.heading for column in columns)], rows)


def _sweep(run: Run, in_full: bool) -> Iterator[Table]:
    points = run.of(Suite.sweep)
    if in_full:
        yield _speeds("The sweep", points, {})
    timed = [point for point in points if point.speedup(run.rival)]
    worst = sorted(timed, key=lambda point: point.speedup(run.rival) or 0)[:_WORST]
    title = f"The sweep's worst points against {NAMES[run.rival]}"
    yield _speeds(title, worst, {"points": points})


def _launches(run: Run) -> Table:
    results = [result for result in run.of(Suite.launch) if "anytile" in result.seconds]
    who = [x for x in ("anytile", "triton", "torch") if all(x in r.seconds for r in results)]
    rows = [[r.name, *(f"{r.seconds[x] * 1e6:.1f} µs" for x in who)] for r in results]
    return Table("A warm launch of a tiny add", ["arguments", *map(NAMES.__getitem__, who)], rows)


def _first_calls(run: Run) -> Table:
    columns = [column for column in _FIRST_CALLS if column.cell(run.results, max)]
    rows = []
    for suite in WORKLOADS:
        if new := [result for result in run.of(suite) if "anytile" in result.first_call]:
            for name, summary in {"median": statistics.median, "slowest": max}.items():
                label = f"{NAMES[suite]}, {name} of {len(new)}"
                rows.append([label, *(column.cell(new, summary) for column in columns)])
    return Table("First call of a new kernel", ["kernels", *(x.heading for x in columns)], rows)


def _memory(run: Run) -> Table:
    rows = []
    for shrink in sorted({size for result in run.results for size in result.memory}, key=int):
        peak = max(run.results, key=lambda result: result.memory.get(shrink, 0))
        size = "full" if shrink == "1" else f"1/{shrink}"
        rows.append([size, f"{peak.memory.get(shrink, 0) / 1e6:.1f} MB", case_title(peak)])
    return Table("Peak memory beyond the arguments", ["grid", "largest", "in"], rows)


def tables_of(run: Run, whole_sweep: bool) -> list[Table]:
    workloads = run.of(*WORKLOADS)
    memory_bound = [result for result in workloads if not result.flops]
    in_triton = [result for result in memory_bound if result.suite == Suite.triton]
    dots = [result for result in workloads if result.flops]
    tables = [
        _speeds("Memory-bound workloads", memory_bound, {"in Triton": in_triton}),
        _speeds("Matmul and attention workloads", dots, {}),
        _speeds("More matmuls and attention", run.of(Suite.dots), {}),
        _speeds("Paged attention and experts", run.of(Suite.serving), {}),
        *_sweep(run, whole_sweep),
        _launches(run),
        _first_calls(run),
        _memory(run),
    ]
    return [table for table in tables if table.rows]


def failures(run: Run) -> list[str]:
    return [
        f"FAILED under {NAMES[compiler]}: {result.key}: {error}"
        for result in run.results
        for compiler, error in result.errors.items()
    ]
