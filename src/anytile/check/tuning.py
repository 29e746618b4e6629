"""Finds a tuned kernel whose results depend on how often the tuner has run it.

The tuner's trial, with all its hooks, is rehearsed twice. A checked launch is repeatable, so the
two leave different results only if the first has changed what the second reads.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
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
    arguments: Mapping[int, Argument]
    owners: object  # keeps their memory alive
    before: Contents
    after: Contents


class Update(NamedTuple):
    """An array that a trial changes, so that the next gives other results."""

    launch: _Launch
    number: int
    finding: Finding


_rehearsed: ContextVar[list[_Launch] | None] = ContextVar("rehearsed", default=None)
_spoilt: dict[Argument, tuple[int, Finding]] = {}  # with a checksum of what a search left there


def _copies(arguments: Mapping[int, Argument], numbers: Iterable[int]) -> Contents:
    return {number: arguments[number].contents().copy() for number in numbers}


def _checksum(array: Argument) -> int:
    return zlib.crc32(np.ascontiguousarray(array.contents()).data)


@contextmanager
def noting(survey: Survey, arguments: Mapping[int, Argument], owners: object) -> Iterator[None]:
    """Goes round each checked launch. `arguments` are by the number of the array."""
    launches, regions = _rehearsed.get(), {x: survey.arrays[x].region for x in arguments}
    for number, array in arguments.items():
        if (spoilt := _spoilt.pop(array, None)) and launches is None and regions[number].is_read:
            _report_use(array, *spoilt)
    if launches is None or not any(x.is_read and x.is_written for x in regions.values()):
        yield
        return
    known = [n for n, x in arguments.items() if x.is_writable and x.extent().is_known]
    before = _copies(arguments, (x for x in known if regions[x].is_written))
    launches.append(launch := _Launch(survey, arguments, owners, before, {}))
    yield
    launch.after.update(_copies(arguments, before))


def rehearse(trial: Callable[[], object]) -> list[Update]:
    """It undoes what the trials change."""
    token = _rehearsed.set(launches := list[_Launch]())
    try:
        trial()
        if count := len(launches):
            trial()
    finally:
        _rehearsed.reset(token)
        for launch in reversed(launches):
            for number, contents in launch.before.items():
                launch.arguments[number].contents()[...] = contents
    return [
        update
        for first, second in zip(launches[:count], launches[count:], strict=False)
        if first.survey is second.survey and _differing(first.after, second.after)
        for update in _updates(first, _differing(first.before, second.before))
    ]


def _differing(a: Contents, b: Contents) -> list[int]:
    return [number for number in a if not np.array_equal(a[number], b.get(number, ()))]


def _updates(launch: _Launch, changed: Iterable[int]) -> Iterator[Update]:
    survey = launch.survey
    for number in changed:
        name, region = survey.arrays[number].name, survey.arrays[number].region
        writes = [x for x in region.accesses if x.name != "load" and number in survey.reached[x]]
        if writes and region.is_read:
            message = f"this changes `{name}`, which the kernel reads, so tuning alters the result"
            finding = Finding("autotune", message, writes[0].location, argument=name)
            yield Update(launch, number, replace(finding, kernel=survey.function.name))


def report(updates: Iterable[Update]) -> None:
    """For a tuner that goes on to launch the kernel on the same arrays."""
    for launch, number, finding in updates:
        option = "restore_value" if launch.before[number].any() else "reset_to_zero"
        hint = f'give `autotune` the option {option}=["{finding.argument}"]'
        remark = "the tuner runs the kernel many times in this launch"
        journal.record(replace(finding, hint=hint, related=users_line(), related_message=remark))


def report_when_read(updates: Iterable[Update]) -> None:
    """For a search that has ended, and may have been given copies."""
    for launch, number, finding in updates:
        if not np.array_equal(
            (array := launch.arguments[number]).contents(), launch.before[number]
        ):
            _spoilt[array] = _checksum(array), finding


def _report_use(array: Argument, checksum: int, finding: Finding) -> None:
    if _checksum(array) == checksum:
        hint = "give the search a copy of it, or fill it again before this launch"
        remark = "this launch reads what the search left there"
        journal.record(replace(finding, hint=hint, related=users_line(), related_message=remark))
