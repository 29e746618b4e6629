"""The text of `run` and `submit`."""

import textwrap
from collections.abc import Iterator

import numpy as np

from anytile.judge import faults
from anytile.judge.cases import Array
from anytile.judge.judging import Result, Verdict
from anytile.judge.messages import Fault, Reason, Speed
from anytile.judge.pages import columns
from anytile.judge.trials import Trial

_WHOLE_INPUT = 40  # elements; of a larger one, only the ends are shown
_ROWS_SHOWN = 8
_ROWS_BEFORE = 2  # the first that is wrong


def verdict(found: Verdict) -> Iterator[str]:
    result = found.last
    if result.faults:
        yield f"Rejected: {result.faults[0].reason}"
        if result.trial:
            yield f"\nIt passed {found.passed} of {found.total} cases. The smallest that fails:"
        yield from _details(result, result.faults)
        return
    assert result.trial and found.speed
    yield f"Accepted: it passed all {found.total} cases, and the checker found nothing."
    yield f"\nKernel performance on the {result.gpu or 'CPU'}, for {_summary(result.trial)}"
    yield from columns(list(_speed(result.trial, found.speed)), "  ")


def case(result: Result, to_explain: list[Fault]) -> Iterator[str]:
    name = result.trial.case.about.capitalize() if result.trial else "The file"
    yield f"{name}: {f'failed ({result.faults[0].reason})' if result.faults else 'passed'}"
    yield from _details(result, to_explain, name.lower())


def _details(result: Result, to_explain: list[Fault], already_said: str = "") -> Iterator[str]:
    if trial := result.trial:
        if trial.case.about != already_said:
            yield f"  {trial.case.about}{f', on the {result.gpu}' if result.gpu else ''}"
        yield f"  {_summary(trial)}"
        yield from _inputs(trial)
        if result.outcome.storages:
            yield from _outputs(trial, result)
    if printed := result.outcome.printed.rstrip():
        yield f"\nIt printed:\n{textwrap.indent(printed, '  ')}"
    for fault in to_explain:
        heading = fault.reason if fault.reason is Reason.TILE_SIZE else fault.reason.capitalize()
        yield f"\n{heading}:\n{textwrap.indent(fault.text, '  ')}"


def _summary(trial: Trial) -> str:
    parts = []
    for name, array in trial.inputs.items():
        strides = "" if trial.case.layout == "contiguous" else f" with strides {array.strides}"
        parts.append(f"{name} of shape {array.shape}{strides}")
    parts.append(f"dtype = {trial.case.dtype}")
    if trial.case.tile_size:
        parts.append(f"tile_size = {trial.case.tile_size}")
    return ", ".join(parts)


def _inputs(trial: Trial) -> Iterator[str]:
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
    """Expected beside actual: all of a small output, or the elements around its first error."""
    for name, expected in trial.expected(result.sample).items():
        output, bits = trial.outputs[name], result.outcome.storages[name]
        actual = trial.sampled(name, output.view(bits), result.sample)
        missed = trial.sampled(name, faults.unwritten(output, bits), result.sample)
        errors = faults.wrong(actual, expected)
        rows = [["", "expected", "actual", ""]]
        for flat in (shown := _around_the_first(errors)):
            at = np.unravel_index(flat, errors.shape)
            element = faults.element(name, at, result.sample)
            got = "unwritten" if missed[at] else faults.number(actual[at])
            mark = "<- wrong" if errors[at] else ""
            rows.append([element, faults.number(expected.value[at]), got, mark])
        yield ""
        yield from columns(rows, "  ") if errors.size else [f"  {name} has no elements"]
        if hidden := errors.size - len(shown):
            yield f"  and {hidden:,} more"


def _around_the_first(errors: Array) -> range:
    if errors.size <= 2 * _ROWS_SHOWN:
        return range(errors.size)
    start = min(max(int(errors.argmax()) - _ROWS_BEFORE, 0), errors.size - _ROWS_SHOWN)
    return range(start, start + _ROWS_SHOWN)


def _speed(trial: Trial, speed: Speed) -> Iterator[list[str]]:
    """It is held to whichever of memory and arithmetic it comes closer to exhausting."""
    moved = sum(array.bits.nbytes for array in (trial.inputs | trial.outputs).values())
    bounds = [("memory", "GB/s", moved, speed.machine_bytes)]
    if speed.machine_operations:
        operations = trial.problem.code.operations(**trial.case.sizes)
        bounds.append(("arithmetic", "GFLOP/s", operations, speed.machine_operations))
    kind, unit, work, peak = max(bounds, key=lambda bound: bound[2] / bound[3])
    # The machine can also do whatever it has just been seen to do.
    peak = max(peak, 1e3 * work / min(speed.submission, speed.pytorch, speed.solution))
    rate = 1e3 * work / speed.submission
    share = f"{rate / peak:.0%} of this machine's measured {kind} speed ({peak / 1e9:,.1f} {unit})"
    yield ["time", f"{speed.submission:.3g} ms", ""]
    yield [kind, f"{rate / 1e9:,.1f} {unit}", share]
    for name, time in ("PyTorch", speed.pytorch), ("our solution", speed.solution):
        yield [name, f"{time:.3g} ms", f"yours is {time / speed.submission:.2f} x as fast"]
