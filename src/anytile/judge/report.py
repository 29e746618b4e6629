"""The text of `run` and `submit`."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from anytile.check import Finding
from anytile.judge import faults
from anytile.judge.cases import Array
from anytile.judge.judging import Result, Verdict
from anytile.judge.messages import Fault, Reason, quoted
from anytile.judge.pages import columns
from anytile.judge.trials import Trial

_WHOLE_INPUT = 40  # elements; of a larger one, only the ends are shown
_ROWS_SHOWN = 8
_ROWS_BEFORE = 2  # the first that is wrong


REFUSALS = "It runs here, but not under the original compiler"


def verdict(found: Verdict) -> Iterator[str]:
    result = found.last
    if result.faults:
        yield f"Rejected: {result.faults[0].reason}"
        if result.trial:
            yield f"\n{standing(found)}"
        yield from _details(result, result.faults)
        return
    assert result.trial
    yield f"Accepted: it passed all {found.total} cases, and the checker found nothing."
    yield from refusals(result)
    yield f"\nKernel performance on the {found.device}, for {summary(result.trial)}"
    yield from columns(list(speed(found)), "  ")


def standing(found: Verdict) -> str:
    """Of a rejection."""
    text = f"It fails at case {found.passed + 1} of {found.total}."
    if found.passed + 1 == found.total:
        return f"{text} All the smaller ones pass."
    return f"{text} The cases run smallest first, and the later ones were not tried."


def tally(results: list[Result], total: int) -> str:
    passed = sum(not result.faults for result in results)
    if len(results) < total:
        return (
            f"It stopped at example {len(results)} of {total}, and the later ones were not tried."
        )
    return f"Passed {passed} of {total}."


def refusals(result: Result) -> Iterator[str]:
    if result.outcome.refusals:
        yield f"\n{REFUSALS}:"
    for finding in result.outcome.refusals:
        yield textwrap.indent(refusal(finding), "  ")


def refusal(finding: Finding) -> str:
    return "\n".join([finding.message, *quoted(finding.location), f"hint: {finding.hint}"])


def case(result: Result, to_explain: list[Fault]) -> Iterator[str]:
    yield headline(result)
    yield from _details(result, to_explain, _name(result).lower())


def _name(result: Result) -> str:
    return result.trial.case.about.capitalize() if result.trial else "The file"


def headline(result: Result) -> str:
    return (
        f"{_name(result)}: {f'failed ({result.faults[0].reason})' if result.faults else 'passed'}"
    )


def heading(fault: Fault) -> str:
    return fault.reason if fault.reason is Reason.TILE_SIZE else fault.reason.capitalize()


def _details(result: Result, to_explain: list[Fault], already_said: str = "") -> Iterator[str]:
    if trial := result.trial:
        if trial.case.about != already_said:
            yield f"  {trial.case.about}{f', on the {result.gpu}' if result.gpu else ''}"
        yield f"  {summary(trial)}"
        yield from inputs(trial)
        if result.outcome.storages:
            yield from _outputs(trial, result)
    if printed := result.outcome.printed.rstrip():
        yield f"\nIt printed:\n{textwrap.indent(printed, '  ')}"
    for fault in to_explain:
        yield f"\n{heading(fault)}:\n{textwrap.indent(fault.text, '  ')}"


def summary(trial: Trial) -> str:
    parts = []
    for name, array in trial.inputs.items():
        strides = "" if trial.case.layout == "contiguous" else f" with strides {array.strides}"
        parts.append(f"{name} of shape {array.shape}{strides}")
    parts.append(f"dtype = {trial.case.dtype}")
    if trial.case.tile_size:
        parts.append(f"tile_size = {trial.case.tile_size}")
    return ", ".join(parts)


def inputs(trial: Trial) -> Iterator[str]:
    for name, array in trial.inputs.items():
        if array.view().size:
            prefix = f"  {name} = "
            yield prefix + np.array2string(
                array.view() if array.dtype == "float32" else array.view().astype("f4"),
                max_line_width=100,
                separator=", ",
                prefix=prefix,
                formatter={"float_kind": lambda x: faults.number(x, 6)},
                threshold=_WHOLE_INPUT,
                edgeitems=2,
            )


def _outputs(trial: Trial, result: Result) -> Iterator[str]:
    for name, found in faults.compare(trial, result.outcome, result.sample).items():
        shown = elements(name, found, result.sample)
        rows = [[x.name, x.expected, x.actual, "<- wrong" if x.is_wrong else ""] for x in shown]
        yield ""
        if rows:
            yield from columns([["", "expected", "actual", ""], *rows], "  ")
        else:
            yield f"  {name} has no elements"
        if hidden := found.errors.size - len(shown):
            yield f"  and {hidden:,} more"


class Element(NamedTuple):
    name: str
    expected: str
    actual: str
    is_wrong: bool


def elements(name: str, found: faults.Comparison, sample: Array | None) -> list[Element]:
    """Expected beside actual: all of a small output, or the elements around its first error."""
    places = [np.unravel_index(x, found.errors.shape) for x in _around_the_first(found.errors)]
    return [
        Element(
            faults.element(name, at, sample),
            faults.number(found.expected.value[at]),
            "unwritten" if found.missed[at] else faults.number(found.actual[at]),
            bool(found.errors[at]),
        )
        for at in places
    ]


def _around_the_first(errors: Array) -> range:
    if errors.size <= 2 * _ROWS_SHOWN:
        return range(errors.size)
    start = min(max(int(errors.argmax()) - _ROWS_BEFORE, 0), errors.size - _ROWS_SHOWN)
    return range(start, start + _ROWS_SHOWN)


def rate(found: Verdict) -> tuple[str, str]:
    """That of an accepted solution, and its share of the machine's."""
    assert found.speed
    kind, unit, work, peak = found.bound
    reached = 1e3 * work / found.speed.submission
    machine = f"this machine's measured {kind} speed ({peak / 1e9:,.1f} {unit})"
    return f"{reached / 1e9:,.1f} {unit}", f"{reached / peak:.0%} of {machine}"


def speed(found: Verdict) -> Iterator[list[str]]:
    times = found.speed
    assert times
    yield ["time", f"{times.submission:.3g} ms", ""]
    yield [found.bound.kind, *rate(found)]
    for name, time in ("PyTorch", times.pytorch), ("our solution", times.solution):
        yield [name, f"{time:.3g} ms", f"yours is {time / times.submission:.2f} x as fast"]
