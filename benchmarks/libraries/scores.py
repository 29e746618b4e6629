"""Sums up the cases' times. A speed above 1 means that anytile is faster."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.libraries import catalogue
from benchmarks.libraries.case import Language

CAP = 2  # so that one badly configured original hides no loss
LEAST_CASE_SPEED, LEAST_KERNEL_SPEED = 0.95, 0.85
LONG_MICROSECONDS = 50
TOLERANCE = 2e-2  # Each side rounds to bfloat16, and may do so on the way too.


def ratio(original: float | None, ours: float | None) -> float | None:
    return original / ours if original and ours else None


def figure(x: float | None, form: str = ".1f") -> str:
    return "-" if x is None else format(x, form)


@dataclass
class Kernel:
    name: str
    ours: float | None  # microseconds
    original: float | None


@dataclass
class Row:
    case: str
    ours: float | None = None
    original: float | None = None
    kernels: list[Kernel] = field(default_factory=list)
    differences: list[float] = field(default_factory=list)  # of each result
    first_call: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def speed(self) -> float | None:
        return ratio(self.original, self.ours)

    @property
    def differs(self) -> bool:
        return max(self.differences, default=0) > TOLERANCE


def capped_mean(speeds: Sequence[float]) -> float:
    return statistics.geometric_mean(min(x, CAP) for x in speeds)


def table(rows: Sequence[Row]) -> Iterator[str]:
    yield f"{'case':36} {'ours, us':>9} {'original':>9} {'speed':>5}  difference"
    for row in rows:
        times = f"{figure(row.ours):>9} {figure(row.original):>9} {figure(row.speed, '.2f'):>5}"
        notes = [f"{max(row.differences):.0e}"] if row.differences else []
        notes += ["DIFFERS"] * row.differs + [f"{side} FAILED" for side in row.errors]
        yield f"{row.case:36} {times}  {' '.join(notes)}".rstrip()


def _mean(title: str, rows: Sequence[Row]) -> Iterator[str]:
    if speeds := [x.speed for x in rows if x.speed]:
        yield f"{title}: capped mean {capped_mean(speeds):.3f}, of {len(speeds)} in {len(rows)}"


def summary(rows: Sequence[Row]) -> Iterator[str]:
    for language in Language:
        own = [x for x in rows if catalogue.LANGUAGES[x.case] is language]
        first = [x for x in own if not catalogue.CASES[x.case].is_extra]
        yield from _mean(language, first)
        if len(own) > len(first):
            yield from _mean(f"{language}, with the extra cases", own)
    cases = sorted((x.speed, x.case) for x in rows if x.speed and x.speed < LEAST_CASE_SPEED)
    if cases:
        listed = ", ".join(f"{name} {speed:.2f}" for speed, name in cases)
        yield f"{len(cases)} under {LEAST_CASE_SPEED}: {listed}"
    kernels = sorted(
        (speed, f"{row.case}: {x.name}, {x.ours:.0f} us")
        for row in rows
        for x in row.kernels
        if (speed := ratio(x.original, x.ours))
        and speed < LEAST_KERNEL_SPEED
        and x.ours >= LONG_MICROSECONDS
    )
    if kernels:
        yield f"Kernels of {LONG_MICROSECONDS} us or more under {LEAST_KERNEL_SPEED}:"
        yield from (f"  {speed:.2f}  {text}" for speed, text in kernels)
