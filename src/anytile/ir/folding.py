"""Constant folding and algebraic identities, applied to each elementwise operation as it is built.

Every rule is exact. Float arithmetic is left alone, as few of its identities survive NaN and -0.
"""

import math
import operator
from collections.abc import Callable, Sequence

from anytile import ir
from anytile.ir.constants import constant, equals
from anytile.ir.core import Attrs, Constant, Value
from anytile.ir.types import BOOL, DType


def divide(a: int, b: int, rounding: str) -> int:
    """The quotient of `idiv`, before it wraps."""
    if b == 0:
        return 0
    return a // b if rounding == "down" or (a < 0) == (b < 0) else -(-a // b)


def _shift_amount(amount: int, dtype: DType) -> int:
    return min(amount % (1 << dtype.bits), dtype.bits)


_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
_ON_INTEGERS: dict[str, Callable[..., int]] = {
    **_COMPARISONS,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": min,
    "max": max,
    "abs": abs,
}
_ON_TYPED_INTEGERS: dict[str, Callable[..., int]] = {
    "not": lambda dtype, attrs, a: not a if dtype is BOOL else ~a,
    "shl": lambda dtype, attrs, a, b: a << _shift_amount(b, dtype),
    "shr": lambda dtype, attrs, a, b: a >> _shift_amount(b, dtype),
    "idiv": lambda dtype, attrs, a, b: divide(a, b, attrs["rounding"]),
    "rem": lambda dtype, attrs, a, b: a - b * divide(a, b, attrs["rounding"]),
}
_ON_FLOATS: dict[str, Callable[..., float]] = {**_COMPARISONS, "neg": operator.neg, "abs": abs}

# For `x op c` on integers: the c that gives x, and the c that gives c. -1 stands for all ones.
_NEUTRAL = {
    "add": 0,
    "sub": 0,
    "mul": 1,
    "idiv": 1,
    "and": -1,
    "or": 0,
    "xor": 0,
    "shl": 0,
    "shr": 0,
}
_ABSORBING = {"mul": 0, "and": 0, "or": -1}
# For `x op x` on integers: those that give a constant, and those that give x.
_ON_ITSELF = {"sub": 0, "xor": 0, "ne": 0, "lt": 0, "eq": 1, "le": 1}
_ON_ITSELF_KEPT = ("and", "or", "min", "max")


def fold(name: str, operands: Sequence[Value], attrs: Attrs, result: DType) -> Value | None:
    """A simpler value that equals the operation, if there is one."""
    first = operands[0]
    if name == "select":
        return _fold_select(*operands)
    if name == "cast":
        return _fold_cast(first, attrs)
    numbers = []
    if isinstance(first, Constant):
        numbers = [x.value for x in operands if isinstance(x, Constant)]
    if len(numbers) == len(operands):
        if _hides_a_wrap(name, numbers, first.dtype):
            return None
        if rule := (_ON_FLOATS if first.dtype.is_float else _ON_INTEGERS).get(name):
            return constant(rule(*numbers), result, first.shape)
        if not first.dtype.is_float and (rule := _ON_TYPED_INTEGERS.get(name)):
            return constant(rule(first.dtype, attrs, *numbers), result, first.shape)
    if name == "not" and (inner := first.defined_by("not")):
        return inner.operands[0]
    if first.dtype.is_float or len(operands) != 2:
        return None
    return _fold_integer_pair(name, first, operands[1], result)


def _hides_a_wrap(name: str, numbers: Sequence[int], dtype: DType) -> bool:
    """Whether folding would keep the checker from seeing an overflow."""
    if not (dtype.is_signed and name in ("add", "sub", "mul") and ir.is_checked()):
        return False
    return not dtype.lowest <= _ON_INTEGERS[name](*numbers) <= dtype.highest


def _fold_integer_pair(name: str, a: Value, b: Value, result: DType) -> Value | None:
    if a is b and name in _ON_ITSELF:
        return constant(_ON_ITSELF[name], result, a.shape)
    if a is b and name in _ON_ITSELF_KEPT:
        return a
    if not isinstance(b, Constant):
        return None
    if name in _NEUTRAL and b.value == a.dtype.wrap(_NEUTRAL[name]):
        return a
    if name in _ABSORBING and b.value == a.dtype.wrap(_ABSORBING[name]):
        return b
    if name == "rem" and b.value == 1:
        return constant(0, result, a.shape)
    inner = a.defined_by(name) if name in ("add", "mul") else None
    if inner and isinstance(inner.operands[1], Constant):
        if _hides_a_wrap(name, [inner.operands[1].value, b.value], a.dtype):
            return None
        return ir.elementwise(name, inner.operands[0], ir.elementwise(name, inner.operands[1], b))
    return None


def _fold_select(condition: Value, if_true: Value, if_false: Value) -> Value | None:
    if isinstance(condition, Constant):
        return if_true if condition.value else if_false
    if if_true is if_false:
        return if_true
    if if_true.dtype is BOOL and isinstance(if_true, Constant):
        return condition | if_false if if_true.value else ~condition & if_false
    if if_true.dtype is BOOL and equals(if_false, 0):
        return condition & if_true
    return None


def _fold_cast(x: Value, attrs: Attrs) -> Value | None:
    to: DType = attrs["to"]
    if attrs["rounding"] != "nearest":
        return None
    if isinstance(x, Constant):
        number = x.value
        if to is BOOL:
            number = number != 0
        elif to.is_integer and (x.dtype.is_float or attrs["saturate"]):
            number = 0 if math.isnan(number) else max(to.lowest, min(number, to.highest))
        elif to.is_float and not x.dtype.is_float and abs(number) > 2**53:
            return None  # a Python float would round it a first time
        return constant(number, to, x.shape)
    if to.is_integer and (whole := x.defined_by("round")) and whole.attrs["rounding"] == "zero":
        return ir.cast(whole.operands[0], to)
    inner = x.defined_by("cast")
    if inner and x.dtype.is_integer and to.is_integer and not attrs["saturate"]:
        source = inner.operands[0]
        holds_source = x.dtype.lowest <= source.dtype.lowest and source.dtype.bits < x.dtype.bits
        if holds_source and not source.dtype.is_float:
            return ir.cast(source, to)
    return None
