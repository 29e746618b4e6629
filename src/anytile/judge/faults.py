"""Finds what is wrong with the outcome of one call."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, SupportsFloat

import ml_dtypes
import numpy as np

from anytile.check import Finding
from anytile.judge.cases import Array, Case
from anytile.judge.messages import Fault, Outcome, Reason, Tiling, quoted
from anytile.judge.tolerances import Expected
from anytile.judge.trials import Strided, Trial

_FINDINGS_SHOWN = 3
_NEAR = 0.02  # of the largest result: an error that 16-bit rounding may explain
_SLACK_PASSES = 0.5  # for a first element or tile that is read twice


def number(value: SupportsFloat, digits: int = 7) -> str:
    return f"{float(value) + 0.0:.{digits}g}"


def element(name: str, index: Sequence[int | np.integer], sample: Array | None = None) -> str:
    index = index if sample is None else (sample[index[0]], *index[1:])
    return f"{name}[{', '.join(map(str, index))}]"


def unwritten(output: Strided, bits: Array) -> Array:
    return (bits == output.bits)[: np.prod(output.shape)].reshape(output.shape)


def wrong(actual: Array, expected: Expected) -> Array:
    is_integer = np.issubdtype(actual.dtype, np.integer)
    largest = np.inf if is_integer else float(ml_dtypes.finfo(actual.dtype).max)
    with np.errstate(invalid="ignore"):
        actual = actual.astype("f8")
        is_close = np.abs(actual - expected.value) <= expected.tolerance
        # A value within the tolerance may be one that the type can only hold as an infinity.
        may_overflow = np.sign(actual) * expected.value + expected.tolerance > largest
    is_same = (actual == expected.value) | (np.isnan(actual) & np.isnan(expected.value))
    return ~(is_close | is_same | (np.isinf(actual) & may_overflow))


class Comparison(NamedTuple):
    """One output, or its sample. The last two are masks."""

    expected: Expected
    actual: Array
    errors: Array
    missed: Array


def compare(trial: Trial, outcome: Outcome, sample: Array | None) -> dict[str, Comparison]:
    found = {}
    for name, expected in trial.expected(sample).items():
        output, bits = trial.outputs[name], outcome.storages[name]
        actual = trial.sampled(name, output.view(bits), sample)
        missed = trial.sampled(name, unwritten(output, bits), sample)
        errors = wrong(actual, expected)
        if np.issubdtype(actual.dtype, np.integer):  # Its junk may be the right answer.
            missed &= errors
        found[name] = Comparison(expected, actual, errors | missed, missed)
    return found


def of_results(trial: Trial, outcome: Outcome, sample: Array | None = None) -> Iterator[Fault]:
    """What can be told from any call, checked or not."""
    nans = [x for x in outcome.findings if x.kind == "nan"]
    yield from _of_findings([x for x in outcome.findings if x not in nans])
    if faults := list(_of_values(trial, outcome, sample)):
        yield from faults
        yield from _of_findings(nans)  # Where the result is right, the problem asked for them.


def _of_findings(findings: Sequence[Finding]) -> list[Fault]:
    return [Fault(Reason.FINDING, str(x), x.location) for x in findings[:_FINDINGS_SHOWN]]


def _of_values(trial: Trial, outcome: Outcome, sample: Array | None) -> Iterator[Fault]:
    if outcome.fault:
        yield outcome.fault
        return
    for name, array in trial.inputs.items():
        if not np.array_equal(array.bits, outcome.storages[name]):
            text = _change(name, array, outcome.storages[name])
            yield Fault(Reason.CHANGED_INPUT, text, outcome.stores.get(name))
    for name, (expected, actual, errors, missed) in compare(trial, outcome, sample).items():
        store = outcome.stores.get(name)
        if sample is not None:  # What is unwritten shows without an answer to compare.
            missed = unwritten(trial.outputs[name], outcome.storages[name])
        if missed.any():
            text = _omission(name, missed, trial.case, outcome)
            yield Fault(Reason.UNWRITTEN, text, store or outcome.kernel_return)
        elif errors.any():
            text = _error(name, trial.case.dtype, actual, expected, errors, sample)
            yield Fault(Reason.WRONG, text, store)


def _change(name: str, array: Strided, bits: Array) -> str:
    before, after = array.view(), array.view(bits)
    changed = np.argwhere(before.view(bits.dtype) != after.view(bits.dtype))
    if not len(changed):
        return f"the memory between the elements of {name} was written"
    index = tuple(changed[0])
    change = f"was {number(before[index])}, and is now {number(after[index])}"
    return f"{element(name, index)} {change}; an input must be left as it is"


def _omission(name: str, missed: Array, case: Case, outcome: Outcome) -> str:
    first = element(name, np.argwhere(missed)[0])
    text = f"{first} was never written ({missed.sum():,} unwritten of {missed.size:,})"
    if outcome.kernel_return and missed.all() and not outcome.stores.get(name):
        text = "\n".join([text, *quoted(outcome.kernel_return)])
        hint = f"a kernel cannot return its result; store it in `{name}`"
    elif outcome.returned_array:
        hint = f"what solve returns is ignored; write the result into `{name}`"
    elif not missed.all():
        hint = "check the grid, and the offsets and the mask of the store"
    elif outcome.launches == 0 and all(case.sizes.values()):
        hint = "solve launched no kernel"
    elif outcome.launches and not outcome.origins[name].by_kernel:
        hint = f"no kernel stores its result in `{name}` yet"
    else:
        hint = f"`{name}` starts as junk: store to it, or zero it before you add to it"
    return f"{text}\nhint: {hint}"


def _error(
    name: str, dtype: str, actual: Array, expected: Expected, errors: Array, sample: Array | None
) -> str:
    at = tuple(np.argwhere(errors)[0])
    text = f"{element(name, at, sample)} should be {number(expected.value[at], 9)}"
    if tolerance := np.isfinite(expected.value[at]) and np.asarray(expected.tolerance)[at]:
        text += f" (within {number(tolerance, 2)})"
    text += f", but is {number(actual[at], 9)} ({errors.sum():,} wrong of {errors.size:,})"
    got, wanted = actual[errors].astype("f8"), expected.value[errors]
    if not np.isfinite(wanted).all():
        return text
    if not np.isfinite(got).all():
        return f"{text}\nhint: look for an overflow, 0 / 0, inf - inf, or memory that was never set"
    scale = np.abs(expected.value[np.isfinite(expected.value)]).max()
    if dtype != "float32" and tolerance and np.abs(got - wanted).max() < _NEAR * scale:
        return f"{text}\nhint: that is close; is some step done in {dtype} rather than float32?"
    return text


def of_pytorch(trial: Trial, outcome: Outcome) -> Iterator[Fault]:
    computed = next((x.computed for x in outcome.origins.values() if x.computed), None)
    if computed and all(trial.case.sizes.values()):
        text = f"it comes from PyTorch's `{computed[0]}`"
        work = "reorder the elements" if trial.problem.reorders else "do the arithmetic"
        hint = f"hint: PyTorch may allocate, copy and convert; {work} in a kernel"
        yield Fault(Reason.NO_KERNEL, "\n".join([text, *quoted(computed[1]), hint]), computed[1])


def of_launches(trial: Trial, outcome: Outcome) -> Iterator[Fault]:
    """What only a checked call shows of how the result was reached."""
    # Where a size is 0 or 1, a launcher may know the answer without a kernel.
    if min(trial.case.sizes.values()) <= 1:
        return
    if name := next((name for name, x in outcome.origins.items() if not x.by_kernel), None):
        text = f"what is in `{name}` was not made from the input by a kernel"
        yield Fault(Reason.NO_KERNEL, text if outcome.launches else "no kernel was launched")
    if trial.problem.windows_only and outcome.gathers:
        text = "an input is read through a tile of pointers or indices"
        hint = "hint: this problem is about block pointers; see its requirements"
        where = outcome.gathers[0]
        yield Fault(Reason.NO_WINDOWS, "\n".join([text, *quoted(where), hint]), where)
    if allowed := trial.case.passes:
        passes = outcome.reads / sum(x.view().size for x in trial.inputs.values())
        if passes > allowed + _SLACK_PASSES:
            text = f"the kernels read each input element {passes:.2g} times; the limit is {allowed}"
            yield Fault(Reason.PASSES, text)


class TileSizes:
    """Cases that differ only in `tile_size` must be tiled differently."""

    def __init__(self) -> None:
        self._firsts: dict[Hashable, Case] = {}

    def faults(self, case: Case, outcome: Outcome) -> Iterator[Fault]:
        key = case.about, *case.sizes.values(), case.dtype, case.layout, outcome.tilings
        first = self._firsts.setdefault(key, case)
        if first.tile_size != case.tile_size:
            yield Fault(Reason.TILE_SIZE, _sameness(first, case, outcome.tilings))


def _sameness(first: Case, second: Case, tilings: frozenset[Tiling]) -> str:
    shapes = sorted({shape for tiling in tilings for shape in tiling.loads if shape})
    tiles = ", ".join(" x ".join(map(str, shape)) for shape in shapes)
    return (
        f"with tile_size = {first.tile_size} and with {second.tile_size} alike, the kernels load "
        f"{f'tiles of {tiles} elements' if tiles else 'one element at a time'}\n"
        "hint: pass tile_size to the kernel, and make it the width of the tiles that you load"
    )
