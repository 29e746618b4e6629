"""Finds the fastest of a kernel's configurations by timing each."""

import functools
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from anytile import runtime
from anytile.cutile._host.execution import kernel as _Kernel
from anytile.errors import AnytileError
from anytile.runtime.autotune import Search, checked_trials, device_among, summary_of, time_launch
from anytile.runtime.backends import Streams
from anytile.runtime.collector import uncollected
from anytile.runtime.rehearsals import Launch, Rehearsal
from anytile.runtime.saved_timings import SavedTimings
from anytile.runtime.timing import Timing

__all__ = ["Measurement", "TuningResult", "exhaustive_search"]

_Config = TypeVar("_Config")


@dataclass(frozen=True, kw_only=True)
class Measurement(Generic[_Config]):
    config: _Config
    mean_us: float
    num_samples: int
    error_margin_us: float  # half of a 95% confidence interval


@dataclass(frozen=True, kw_only=True)
class TuningResult(Generic[_Config]):
    best: Measurement[_Config]
    successes: Sequence[Measurement[_Config]]
    failures: Sequence[tuple[_Config, type[BaseException], str]]

    def summary(self, *, top_k: int = 10, bottom_k: int = 2) -> str:
        """The counts, the `top_k` fastest and `bottom_k` slowest, and the first failures."""
        ranked = sorted(self.successes, key=lambda each: each.mean_us)
        shown = ranked[:top_k] + ranked[max(top_k, len(ranked) - bottom_k) :]
        lines = [f"{len(ranked)} succeeded, {len(self.failures)} failed"]
        lines += [f"  {x.config}: {x.mean_us:.1f} ± {x.error_margin_us:.1f} us" for x in shown]
        for config, kind, message in self.failures[:top_k]:
            lines.append(f"  {config}: {kind.__name__}: {message.partition(chr(10))[0]}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.summary()


def _measurement(config: _Config, timing: Timing) -> Measurement[_Config]:
    samples = [1e3 * ms for ms in timing.samples]
    margin = 1.96 * statistics.pstdev(samples) / len(samples) ** 0.5
    mean = statistics.fmean(samples)
    return Measurement(
        config=config, mean_us=mean, num_samples=len(samples), error_margin_us=margin
    )


def exhaustive_search(
    search_space: Sequence[_Config],
    stream: object,
    grid_fn: Callable[[_Config], tuple[int, ...]],
    kernel: _Kernel | Callable[[_Config], _Kernel],
    args_fn: Callable[[_Config], tuple[object, ...]],
    hints_fn: Callable[[_Config], dict[str, object]] | None = None,
    *,
    quiet: bool = False,
    single_run_timeout_sec: float | None = None,
    flush_l2: bool = True,
) -> TuningResult[_Config]:
    """Times each configuration with no time limit, unless an earlier search has.

    One that does not compile or launch, or whose grid is empty, is listed in `failures`.
    """

    def launch_of(config: _Config) -> tuple[_Kernel, tuple[int, ...], tuple[object, ...]]:
        chosen = kernel if isinstance(kernel, _Kernel) else kernel(config)
        chosen = chosen.replace_hints(**hints_fn(config)) if hints_fn else chosen
        return chosen, grid_fn(config), args_fn(config)

    def trial_of(config: _Config) -> Callable[[], object]:
        launch = functools.cache(lambda: launch_of(config))  # made once it is called
        return lambda: launch()[0]._start(stream, *launch()[1:])

    def time_of(config: _Config) -> Timing:
        chosen, grid, arguments = launch_of(config)
        backend = chosen._start(stream, grid, arguments).backend
        if 0 in grid:  # It would win, by doing nothing.
            raise ValueError(f"the grid {grid} is empty")
        on_gpu = isinstance(backend, Streams)
        if backend and on_gpu:
            # The clock is read on PyTorch's current stream, so the timed launches go there.
            backend.synchronize(runtime.stream_handle(stream, 0))
        return time_launch(functools.partial(chosen._start, None, grid, arguments), on_gpu)

    def rehearse(config: _Config) -> list[Launch]:
        chosen, grid, arguments = launch_of(config)
        chosen._start(stream, Rehearsal(grid, launches := list[Launch]()), arguments)
        return launches

    search = Search("a kernel", list(search_space), runtime.HOST, time_of, rehearse)
    search.confirm = lambda config: trial_of(config)()  # callers may read what a search wrote
    search.is_exhaustive, described = True, list[object](search.configs)
    outline_of = functools.cache(lambda chosen: chosen._fingerprint().outline)
    for number, config in enumerate(search.configs):
        # The search lists one that fails among its failures.
        with uncollected(), suppress(AnytileError, ValueError):
            chosen, grid, arguments = launch_of(config)
            search.name, search.device = chosen._pyfunc.__name__, device_among(arguments)
            described[number] = config, outline_of(chosen), grid, summary_of(arguments)
    # This API has no key, so each configuration is saved with all of its launch.
    search.saved = SavedTimings(search.name, described, search.device)
    with checked_trials(map(trial_of, search.configs), is_exhaustive=True):
        results = search.run()
    successes, failures = [_measurement(*pair) for pair in results.timings], results.failures
    if not successes:
        reason = (
            f"the first failed with: {failures[0][2]}" if failures else "the search space is empty"
        )
        raise ValueError(f"No valid config was found; {reason}")
    best = min(successes, key=lambda each: each.mean_us)
    result = TuningResult(best=best, successes=tuple(successes), failures=tuple(failures))
    if not quiet:
        print(result)
    return result
