"""Builds elementwise operations.

Operands broadcast, and Python numbers take the type of the value beside them. An operation on
repeated operands is done before the repetition, so `rows[:, None] < n` compares one column.
"""

from typing import Any

from anytile.ir.builder import append
from anytile.ir.constants import constant
from anytile.ir.core import Constant, Operand, Value
from anytile.ir.folding import fold
from anytile.ir.operations import ELEMENTWISE
from anytile.ir.shapes import broadcast, broadcast_in_dim, broadcast_shapes, compact, varying_axes
from anytile.ir.types import BOOL, F32, DType


def elementwise(name: str, *operands: Operand, **attrs: Any) -> Value:
    operation = ELEMENTWISE[name]
    # Most of a compilation is spent here, so these are plain loops.
    for x in operands[1:] if name == "select" else operands:
        if isinstance(x, Value):
            dtype = x.dtype
            break
    else:
        raise TypeError(f"{name} needs an operand with a type")
    values = []
    for x in operands:
        values.append(x if isinstance(x, Value) else constant(x, dtype))
    shape = values[0].shape
    for value in values:
        if value.shape != shape:
            shape = broadcast_shapes(*(x.shape for x in values))
            values = [broadcast(x, shape) for x in values]
            break
    if operation.commutes and isinstance(values[0], Constant):
        values.reverse()
    if operation.attrs:
        attrs = {**operation.attrs, **attrs}
    result_type = BOOL if operation.compares else attrs.get("to", dtype)
    if (folded := fold(name, values, attrs, result_type)) is not None:
        return folded
    if shape and _is_repeated(values[0]) and all(map(_is_repeated, values)):
        axes = sorted(set().union(*map(varying_axes, values)))
        if len(axes) < len(shape):
            smaller = elementwise(name, *(compact(x, axes) for x in values), **attrs)
            return broadcast_in_dim(smaller, shape, axes)
    return append(name, values, ((result_type, shape),), (), attrs, True).results[0]


def _is_repeated(x: Value) -> bool:
    return x.op.name == "broadcast_in_dim" if x.op else isinstance(x, Constant)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return elementwise("select", condition, if_true, if_false)


def cast(x: Value, to: DType, rounding: str = "nearest", saturate: bool = False) -> Value:
    if x.dtype is to:
        return x
    rounding = rounding if x.dtype.is_float and to.is_float else "nearest"
    saturate = saturate and x.dtype.is_integer and to.is_integer
    return elementwise("cast", x, to=to, rounding=rounding, saturate=saturate)


def widened(x: Value) -> Value:
    """A narrow float as f32, and anything else as it is."""
    return cast(x, F32) if x.dtype.is_narrow_float else x


def bitcast(x: Value, to: DType) -> Value:
    if inner := x.defined_by("bitcast"):
        x = inner.operands[0]
    if x.dtype is to or (x.dtype.is_integer and to.is_integer):
        return cast(x, to)
    return elementwise("bitcast", x, to=to)


def equal(a: Operand, b: Operand) -> Value:
    return elementwise("eq", a, b)


def not_equal(a: Operand, b: Operand) -> Value:
    return elementwise("ne", a, b)


def is_nan(x: Value) -> Value:
    return not_equal(x, x)


def minimum(a: Operand, b: Operand, propagate_nan: bool = False) -> Value:
    return elementwise("min", a, b, propagate_nan=propagate_nan)


def maximum(a: Operand, b: Operand, propagate_nan: bool = False) -> Value:
    return elementwise("max", a, b, propagate_nan=propagate_nan)


def clamp(x: Value, low: Operand, high: Operand, propagate_nan: bool = False) -> Value:
    return minimum(maximum(x, low, propagate_nan), high, propagate_nan)


def absolute(x: Value) -> Value:
    return elementwise("abs", x)


def quotient(a: Operand, b: Operand, rounding: str = "zero") -> Value:
    return elementwise("idiv", a, b, rounding=rounding)


def remainder(a: Operand, b: Operand, rounding: str = "zero") -> Value:
    return elementwise("rem", a, b, rounding=rounding)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return elementwise("fma", a, b, c)
