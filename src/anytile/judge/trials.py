"""Turns a case into arrays: fresh inputs in their layout, poisoned outputs, and the answer."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from anytile.judge.cases import Array, Case, Layout, Shape, normal
from anytile.judge.catalog import Problem
from anytile.judge.tolerances import Expected

# NaNs that no arithmetic makes, and integers that are no index and no count.
_POISON = {"float32": 0x7FC5A5A5, "float16": 0x7EA5, "bfloat16": 0x7FE5}
_POISON |= {"int32": 0xA5A5A5A5, "int8": 0xA5}
_LEAST_SAMPLE = 3
_SAMPLED_SHARE = 16


class Strided(NamedTuple):
    """An array with all of its storage, which is what passes between the processes."""

    bits: Array  # flat, as integers of the elements' width
    dtype: str
    shape: Shape
    strides: Shape  # in elements
    offset: int

    def view(self, bits: Array | None = None) -> Array:
        """The elements, in this storage or in a later state of it."""
        flat = (self.bits if bits is None else bits).view(self.dtype)[self.offset :]
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat, self.shape, strides)


def poisoned(shape: Shape, dtype: str, layout: Layout = "contiguous") -> Strided:
    order = list(range(len(shape)))
    if layout == "transposed":
        order[-2:] = reversed(order[-2:])
    # A slice takes every second element, leaves gaps between rows, and starts out of alignment.
    span, gap, offset = (2, 3, 1) if layout == "sliced" else (1, 0, 0)
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = span
        span = span * max(shape[axis], 1) + gap
    width = np.dtype(dtype).itemsize
    bits = np.full(offset + span if math.prod(shape) else offset, _POISON[dtype], f"u{width}")
    return Strided(bits.view(f"i{width}"), dtype, shape, tuple(strides), offset)


@dataclass
class Trial:
    problem: Problem
    case: Case
    inputs: dict[str, Strided]
    outputs: dict[str, Strided]

    @staticmethod
    def of(problem: Problem, case: Case, random: np.random.Generator) -> "Trial":
        inputs = {}
        for name, axes in problem.inputs.items():
            inputs[name] = poisoned(case.shape(axes), case.dtype, case.layout)
            inputs[name].bits[:] ^= 1  # A gap that reaches an output must not look unwritten.
            inputs[name].view()[...] = case.values.get(name, normal())(random, case.shape(axes))
        dtype = problem.output_dtype or case.dtype
        sized = case
        if hasattr(problem.code, "output_sizes"):
            sized = replace(case, sizes=problem.code.output_sizes(**case.sizes))
        outputs = {name: poisoned(sized.shape(x), dtype) for name, x in problem.outputs.items()}
        return Trial(problem, case, inputs, outputs)

    def sample(self, random: np.random.Generator) -> Array | None:
        """Some indices along the independent axis, where the whole answer would take too long."""
        if not self.problem.independent_axis:
            return None
        size = self.case.sizes[self.problem.independent_axis]
        count = max(_LEAST_SAMPLE, size // _SAMPLED_SHARE)
        return np.unique([0, size - 1, *random.integers(size, size=count)])

    def sampled(self, name: str, array: Array, sample: Array | None) -> Array:
        axes = (self.problem.inputs | self.problem.outputs)[name]
        is_cut = sample is not None and axes[0] == self.problem.independent_axis
        return array[sample] if is_cut else array

    def expected(self, sample: Array | None = None) -> dict[str, Expected]:
        inputs = [self.sampled(name, x.view(), sample) for name, x in self.inputs.items()]
        with np.errstate(all="ignore"):
            found = self.problem.code.reference(self.case.dtype, *(x.astype("f8") for x in inputs))
        answers = [found] if isinstance(found, Expected) else found
        pairs = zip(self.outputs.items(), answers, strict=True)
        return {name: _rounded(answer, output.dtype) for (name, output), answer in pairs}

    def overflows(self) -> bool:
        """Whether a step of the reference, or of its tolerance, overflows in float32."""
        inputs = [x.view().astype("f4") for x in self.inputs.values()]
        try:
            with np.errstate(all="ignore", over="raise"):
                self.problem.code.reference(self.case.dtype, *inputs)
        except FloatingPointError:
            return True
        return False


def _rounded(answer: Expected, dtype: str) -> Expected:
    value, tolerance = answer.value, np.broadcast_to(answer.tolerance, answer.value.shape)
    if not np.issubdtype(dtype, np.integer):
        limits = ml_dtypes.finfo(dtype)
        size = np.where(np.isfinite(answer.value), np.abs(answer.value), 0)
        # A GPU may flush float32's subnormal numbers, whatever they are then stored as.
        floor = max(float(limits.smallest_subnormal), 4 * float(np.finfo(np.float32).tiny))
        tolerance = tolerance + float(limits.eps) * size + floor
        is_beyond = size - tolerance > float(limits.max)
        value = np.where(is_beyond, np.copysign(np.inf, value), value)
    return Expected(value, tolerance)
