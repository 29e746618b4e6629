"""What a language supplies for the comparison, and when two results agree."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Protocol

import ml_dtypes
import numpy as np

from anytile import ir
from anytile.interpreter import Interpreter
from conformance.expressions.cases import (
    CONDITION,
    FLOATS,
    INTEGERS,
    LANES,
    TYPES,
    Case,
    Form,
    Kind,
    Operand,
    Variable,
    samples,
)

_ULPS = 4


@dataclass(frozen=True)
class Result:
    type: str  # "literal" for a Python number
    values: np.ndarray | None = None  # by lane, or one for all of them


@dataclass(frozen=True)
class Mismatch:
    """A case that the original accepts, with another result here. `ours` is None if refused."""

    case: Case
    theirs: Result
    ours: Result | None
    detail: str
    lanes: np.ndarray | None = None  # those whose values differ, where the types agree

    @property
    def name(self) -> str:
        return self.case.form.name.rpartition(".")[2]

    @property
    def is_of_value(self) -> bool:
        return self.lanes is not None

    def changes(self, theirs: Collection[str], ours: Collection[str]) -> bool:
        """Whether one of the types `theirs` has become one of `ours`."""
        if self.ours is None or self.is_of_value:
            return False
        return self.theirs.type in theirs and self.ours.type in ours

    def differing(self, values: np.ndarray) -> np.ndarray:
        """`values` in the lanes that differ, as float64."""
        return np.broadcast_to(values, LANES)[self.lanes].astype(np.float64)

    def inputs(self) -> list[np.ndarray]:
        return [self.differing(lanes_of(x, i)) for i, x in enumerate(self.case.operands)]


@dataclass(frozen=True)
class Difference:
    """A reason that the language's page gives, and the mismatches that it explains."""

    reason: str
    explains: Callable[[Mismatch], bool]


class Implementation(Protocol):
    namespace: dict[str, ModuleType | Callable[..., object]]  # the globals of a form's function

    def evaluate(self, function: FunctionType, operands: Sequence[Operand]) -> Result:
        """Raises if the expression is refused."""


@dataclass(frozen=True)
class Language:
    package: str  # the original's folder
    types: Sequence[str]
    forms: Sequence[Form]
    original: Callable[[], Implementation]
    anytile: Callable[[], Implementation]
    differences: Sequence[Difference]


def of_number(value: bool | int | float) -> Result:
    return Result("literal", np.array(value))


def lanes_of(operand: Operand, position: int) -> np.ndarray:
    is_variable = isinstance(operand, Variable)
    return samples(operand.type, position) if is_variable else np.array(operand.value)


def has_values(operands: Sequence[Operand]) -> bool:
    return all(x.type in (*TYPES, "literal") for x in operands)


def interpreted(block: ir.Block, result: ir.Value, operands: Sequence[Operand]) -> np.ndarray:
    """`block` takes the condition, and then the operands that are variables."""
    variables = [samples(x.type, i) for i, x in enumerate(operands) if isinstance(x, Variable)]
    block.results = [result]
    return Interpreter().block(block, [CONDITION, *variables])[0]


def _defined(case: Case, type: str) -> np.ndarray:
    """The lanes for which every original defines the result."""
    if type not in ("bool", *INTEGERS) or case.form.kind not in (Kind.DIVISION, Kind.SHIFT):
        return np.array(True)
    a, b = (lanes_of(x, i).astype(type) for i, x in enumerate(case.operands))
    if type == "bool":
        return b if case.form.kind is Kind.DIVISION else ~b
    if case.form.kind is Kind.SHIFT:
        return (b >= 0) & (b < np.iinfo(type).bits)
    return (b != 0) & ~((b == -1) & (a == np.iinfo(type).min))


def _equal(theirs: np.ndarray, ours: np.ndarray, kind: Kind) -> np.ndarray:
    """NaNs are equal, and so are the two zeros."""
    if theirs.dtype.name not in FLOATS:
        return np.asarray(theirs == ours)
    info, ulps = ml_dtypes.finfo(theirs.dtype), 0
    if kind in (Kind.APPROXIMATE, Kind.POWER):
        ulps = _ULPS if info.bits > 8 else 1
    relative, absolute = (ulps * float(x) for x in (info.eps, info.smallest_subnormal))
    return np.isclose(ours.astype(float), theirs.astype(float), relative, absolute, equal_nan=True)


def mismatch(case: Case, theirs: Result, ours: Result) -> Mismatch | None:
    if theirs.type != ours.type:
        return Mismatch(case, theirs, ours, f"is {ours.type}, not {theirs.type}")
    if theirs.values is None or ours.values is None or case.form.kind is Kind.TYPE_ONLY:
        return None
    wanted, found = (np.broadcast_to(x.values, LANES) for x in (theirs, ours))
    lanes = ~_equal(wanted, found, case.form.kind) & _defined(case, theirs.type)
    if not lanes.any():
        return None
    at = lanes.argmax()
    inputs = [np.broadcast_to(lanes_of(x, i), LANES)[at] for i, x in enumerate(case.operands)]
    detail = f"gives {found[at]}, not {wanted[at]}, of {', '.join(map(str, inputs))}"
    return Mismatch(case, theirs, ours, detail, lanes)


def is_ceiling(x: Mismatch, times_divisor: bool = False) -> bool:
    """Whether ours is the exact quotient rounded up, in the lanes where the original differs."""
    if x.ours is None or not x.is_of_value:
        return False
    operands = [lanes_of(operand, i) for i, operand in enumerate(x.case.operands)]
    if x.ours.type in INTEGERS:
        operands = [values.astype(x.ours.type) for values in operands]
    a, b, ours = (np.broadcast_to(v, LANES)[x.lanes].tolist() for v in (*operands, x.ours.values))
    exact = [-(-m // n) * (n if times_divisor else 1) for m, n in zip(a, b, strict=True)]
    if x.ours.type in INTEGERS:
        exact = np.array([n % 2**64 for n in exact], np.uint64).astype(x.ours.type).tolist()
    return ours == exact
