"""Sums up the kernels' and the steps' times. A speed above 1 means that anytile is faster."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.inductor.steps import Measured
from benchmarks.libraries import samples
from benchmarks.libraries.case import Side
from benchmarks.libraries.launches import Kernel
from benchmarks.libraries.scores import LEAST_KERNEL_SPEED

LONG_MICROSECONDS = 20


def _line(title: str, kernels: Sequence[Kernel]) -> str:
    speeds = [x.original / x.ours for x in kernels]
    total = sum(x.original for x in kernels) / sum(x.ours for x in kernels)
    figures = total, statistics.geometric_mean(speeds), min(speeds), max(speeds)
    return f"{title:12} {len(kernels):7} " + " ".join(f"{x:6.3f}" for x in figures)


def kernel_table(kernels: Sequence[Kernel]) -> Iterator[str]:
    if not (timed := [x for x in kernels if x.ours and x.original]):
        return
    yield f"{'model':12} kernels  total   mean  worst   best"
    for model in dict.fromkeys(x.case for x in timed):
        yield _line(model, [x for x in timed if x.case == model])
    yield _line("all", timed)
    long = (x for x in timed if x.ours / x.count >= LONG_MICROSECONDS)
    slow = [x for x in long if x.original / x.ours < LEAST_KERNEL_SPEED]
    yield f"{len(slow)} of {LONG_MICROSECONDS} us or more are under {LEAST_KERNEL_SPEED}."
    for x in sorted(slow, key=lambda x: x.original / x.ours):
        yield f"  {x.original / x.ours:.2f}  {x.ours / x.count:5.0f} us  {x.title[:100]}"


def step_table(steps: Mapping[str, Mapping[Side, Measured]]) -> Iterator[str]:
    yield "Each pair is anytile's and Triton's. Differences are of the loss and of the gradients."
    yield f"{'model':12} {'step, ms':^15} {'first step, s':^13} {'from eager':^35} from each other"
    for model, sides in steps.items():
        if len(sides) == len(Side):
            pair = [sides[side] for side in Side]
            apart = samples.differences(*(x.results for x in pair))
            errors = [*(x.from_eager[i] for i in range(len(apart)) for x in pair), *apart]
            cells = [f"{x.milliseconds:7.2f}" for x in pair]
            cells += [f"{x.first_step:6.1f}" for x in pair]
            yield " ".join([f"{model:12}", *cells, *(f"{x:8.1e}" for x in errors)])
