"""Finds a tuned kernel whose results depend on how often the tuner has run it.

The tuner's trial, with all its hooks, is rehearsed twice. A checked launch is repeatable, so the
two leave different results only if the first has changed what the second reads.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytile.check import journal
from anytile.check.callers import users_line
from anytile.check.extents import Argument
from anytile.check.findings import Finding
from anytile.check.survey import Survey

Contents = dict[int, NDArray[np.uint8]]  # by the number of the array


class _Launch(NamedTuple):
    survey: Survey
    views: Contents
    before: Contents
    after: Contents


_rehearsed: ContextVar[list[_Launch] | None] = ContextVar("rehearsed", default=None)


def _copied(views: Contents) -> Contents:
    return {number: view.copy() for number, view in views.items()}


@contextmanager
def noting(survey: Survey, arguments: Mapping[int, Argument]) -> Iterator[None]:
    """Goes round each checked launch. `arguments` are by the number of the array."""
    launches = _rehearsed.get()
    written = [x for x in arguments if launches is not None and survey.arrays[x].region.is_written]
    if launches is None or not any(survey.arrays[x].region.is_read for x in written):
        yield
        return
    known = (x for x in written if arguments[x].is_writable and arguments[x].extent().is_known)
    views = {number: arguments[number].contents() for number in known}
    launches.append(launch := _Launch(survey, views, _copied(views), {}))
    yield
    launch.after.update(_copied(views))


def rehearse(trial: Callable[[], object]) -> None:
    """Records what is wrong with running `trial` many times, and undoes its updates."""
    token = _rehearsed.set(launches := list[_Launch]())
    try:
        trial()
        if count := len(launches):
            trial()
        for first, second in zip(launches[:count], launches[count:], strict=False):
            if first.survey is second.survey and _differing(first.after, second.after):
                for number in _differing(first.before, second.before):
                    _report(first, number)
    finally:
        _rehearsed.reset(token)
        for launch in reversed(launches):
            for number, view in launch.views.items():
                view[...] = launch.before[number]


def _differing(a: Contents, b: Contents) -> list[int]:
    return [number for number in a if not np.array_equal(a[number], b.get(number, ()))]


def _report(launch: _Launch, number: int) -> None:
    survey = launch.survey
    name, region = survey.arrays[number].name, survey.arrays[number].region
    writes = [op for op in region.accesses if op.name != "load" and number in survey.reached[op]]
    if not (writes and region.is_read):
        return
    option = "restore_value" if launch.before[number].any() else "reset_to_zero"
    finding = Finding(
        "autotune",
        f"this changes `{name}`, which the kernel reads, so each tuning run alters the result",
        writes[0].location,
        f'give `autotune` the option {option}=["{name}"]',
        survey.function.name,
        argument=name,
        related=users_line(),
        related_message="the tuner runs the kernel many times in this launch",
    )
    journal.record(finding)
