"""What `triton.testing` offers: timing, comparing and tabulating."""

import csv
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from anytile import runtime
from anytile.frontend import UserValue
from anytile.runtime.timing import SUMMARIES, quantiles_of, time_calls
from anytile.triton._host.devices import current_device

Times = float | list[float]
Tolerance = float | Callable[[object], float] | None

_SUMMARIES: Mapping[str, Callable[[list[float]], Times]] = {**SUMMARIES, "all": list}


class _HasGradient(Protocol):
    grad: object


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[_HasGradient] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    fast_flush: bool = True,
) -> Times:
    """The milliseconds that `fn` takes, after `warmup` and over `rep` milliseconds of calls."""
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {[*_SUMMARIES]}, not {return_mode!r}")

    def clear_gradients() -> None:
        for tensor in grad_to_none or ():
            tensor.grad = None

    times = time_calls(fn, current_device() != runtime.HOST, warmup, rep, clear_gradients)
    return summarize(times, quantiles, return_mode)


def summarize(times: list[float], quantiles: Sequence[float] | None, return_mode: str) -> Times:
    return _SUMMARIES[return_mode](times) if quantiles is None else quantiles_of(times, quantiles)


def do_bench_cudagraph(
    fn: Callable[[], object], rep: float = 20, *args: UserValue, **kwargs: UserValue
) -> object:
    """As `do_bench`, of a captured graph where there is a GPU."""
    if current_device() == runtime.HOST:
        return do_bench(fn, 0, rep, *args, **kwargs)
    cuda = sys.modules["torch"].cuda
    fn()
    with cuda.graph(graph := cuda.CUDAGraph()):
        fn()
    return do_bench(graph.replay, 0, rep, *args, **kwargs)


def assert_close(
    x: UserValue, y: UserValue, atol: Tolerance = None, rtol: Tolerance = None, err_msg: str = ""
) -> None:
    """The tolerances are 0.01 and 0 by default. Each may be a function of the type of `x`."""
    absolute, relative = (t(x.dtype) if callable(t) else t for t in (atol, rtol))
    a, b = (v.detach().double().cpu().numpy() if hasattr(v, "detach") else v for v in (x, y))
    absolute = 0.01 if absolute is None else absolute
    np.testing.assert_allclose(a, b, relative or 0, absolute, err_msg=err_msg)


@dataclass
class Benchmark:
    """A table with a row for each of `x_vals`, and a column for each of `line_vals`."""

    x_names: Sequence[str]
    x_vals: Sequence[object]
    line_arg: str
    line_vals: Sequence[object]
    line_names: Sequence[str]
    plot_name: str
    args: Mapping[str, object]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[str, str]] | None = None


Table = list[list[object]]  # a header, then rows


@dataclass
class Mark:
    fn: Callable[..., object]
    benchmarks: Benchmark | Sequence[Benchmark]

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **kwargs: object,
    ) -> object:
        """Plots are drawn where matplotlib is installed. `return_df` needs pandas."""
        given, frames = self.benchmarks, []
        for bench in [given] if isinstance(given, Benchmark) else given:
            table = self._measure(bench, kwargs)
            if print_data:
                _print(bench.plot_name, table)
            if save_path:
                Path(save_path).mkdir(parents=True, exist_ok=True)
                with Path(save_path, f"{bench.plot_name}.csv").open("w", newline="") as file:
                    csv.writer(file).writerows(_texts(table, save_precision))
            if (show_plots or save_path) and bench.plot_name and find_spec("matplotlib"):
                _plot(bench, table, show_plots, save_path)
            if return_df:
                frames.append(import_module("pandas").DataFrame(table[1:], columns=table[0]))
        return (frames[0] if isinstance(given, Benchmark) else frames) if return_df else None

    def _measure(self, bench: Benchmark, extra: Mapping[str, object]) -> Table:
        table: Table = [[*bench.x_names, *bench.line_names]]
        for x in bench.x_vals:
            row = list(x) if isinstance(x, list | tuple) else [x] * len(bench.x_names)
            shared = {**dict(zip(bench.x_names, row, strict=True)), **bench.args, **extra}
            results = [self.fn(**shared, **{bench.line_arg: line}) for line in bench.line_vals]
            table.append(row + [y[0] if isinstance(y, list | tuple) else y for y in results])
        return table


def _texts(table: Table, precision: int) -> list[list[str]]:
    return [
        [f"{x:.{precision}f}" if isinstance(x, float) else str(x) for x in row] for row in table
    ]


def _print(title: str, table: Table) -> None:
    rows = _texts(table, 6)
    widths = [max(map(len, column)) for column in zip(*rows, strict=False)]
    print(f"{title}:", *("  ".join(map(str.rjust, row, widths)) for row in rows), sep="\n")


def _plot(bench: Benchmark, table: Table, show: bool, folder: str) -> None:
    pyplot = import_module("matplotlib.pyplot")
    figure, axes = pyplot.subplots()
    columns = list(zip(*table[1:], strict=True))
    lines = zip(bench.line_names, columns[len(bench.x_names) :], strict=False)
    for i, (name, ys) in enumerate(lines):
        color, style = bench.styles[i] if bench.styles else (None, None)
        axes.plot(columns[0], ys, label=name, color=color, linestyle=style)
    axes.set(xlabel=bench.xlabel or bench.x_names[0], xscale="log" if bench.x_log else "linear")
    axes.set(ylabel=bench.ylabel, yscale="log" if bench.y_log else "linear")
    axes.legend()
    if folder:
        figure.savefig(Path(folder, f"{bench.plot_name}.png"))
    if show:
        pyplot.show()


def perf_report(
    benchmarks: Benchmark | Sequence[Benchmark],
) -> Callable[[Callable[..., object]], Mark]:
    """Decorates a function that gives one measurement. Call `.run()` on the result."""
    return lambda fn: Mark(fn, benchmarks)
