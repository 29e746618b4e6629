"""Calls a solution under the profiler, for the pages that the browser shows."""

from collections.abc import Callable

from anytile import pages, profiler, runtime
from anytile.judge.messages import KernelPage

_MOST_KERNELS = 4


def pictures(call: Callable[[], object]) -> list[KernelPage]:
    with runtime.checking() as record, profiler.recording(draws=True, samples=False) as recorder:
        call()
    drawn = [x for x in profiler.summarise(recorder).kernels if x.pictures]
    return [
        KernelPage(x.name, pages.render_pictures(x, list(record.findings)), len(x.pictures), [])
        for x in drawn[:_MOST_KERNELS]
    ]


def lines(call: Callable[[], object]) -> list[KernelPage]:
    with profiler.recording() as recorder:
        call()
    profile = profiler.summarise(recorder)

    def page(kernel: profiler.Kernel) -> KernelPage:
        advice = [f"Line {x.line}: {x.text}" for x in profile.advice if x.kernel == kernel.name]
        return KernelPage(kernel.name, pages.render_lines(kernel), len(kernel.source), advice)

    return [page(x) for x in profile.kernels[:_MOST_KERNELS]]
