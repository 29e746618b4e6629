"""Rewrites machine-level IR into the part of it that maps straight onto LLVM's instructions.

Afterwards narrow floats are only moved about, memory holds no booleans, atomics are on integers,
and no operation depends on a case that LLVM leaves undefined. The meaning is the same.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from anytile import ir
from anytile.ir import Value, Values
from anytile.llvm import integers, maths, native, outlining
from anytile.llvm.casts import cast
from anytile.llvm.division import share_reciprocals
from anytile.llvm.integers import unsigned
from anytile.llvm.machines import Machine
from anytile.llvm.narrow_division import narrow_quotient
from anytile.llvm.products import share_products
from anytile.llvm.widening import widen_vectors

_BOOLEAN_UPDATES = {"add": "or", "max": "or", "min": "and"}


def legalise(machine: Machine, function: ir.Function) -> ir.Function:
    if machine.is_gpu:
        return ir.hoist_invariants(
            _Legaliser(machine, share_products(share_reciprocals(function))).run()
        )
    legal = _Legaliser(machine, widen_vectors(function)).run()
    return ir.hoist_invariants(legal, outlining.LONGEST_BLOCK)


class _Legaliser(ir.Rewriter):
    def __init__(self, machine: Machine, function: ir.Function) -> None:
        super().__init__(function)
        self.machine = machine

    def rewrite(self, op: ir.Op, operands: Values) -> Values:
        if op.name == "fma" and op.result.dtype.is_narrow_float:
            wide = _narrow_fma(self.machine, *map(self._widened, op.operands))
            return [cast(self.machine, wide, op.result.dtype)]
        if op.name in ("cast", "div") and (quotient := self._narrow_quotient(op)):
            return [quotient]
        if op.name in ir.ELEMENTWISE:
            return [_elementwise(self.machine, op.name, *operands, **op.attrs)]
        if op.name == "update":
            return [_update(self.machine, *operands, **op.attrs)]
        if op.name == "read" and op.result.dtype is ir.BOOL:
            address, offset = operands
            return [ir.not_equal(ir.read(address, offset, ir.U8, op.result.shape, **op.attrs), 0)]
        if op.name == "write" and operands[-1].dtype is ir.BOOL:
            operands = [*operands[:-1], ir.cast(operands[-1], ir.U8)]
        elif op.name == "write" and (narrowed := self._narrowed(op.operands[-1])):
            operands = [*operands[:-1], narrowed]
        return super().rewrite(op, operands)

    def _narrow_quotient(self, op: ir.Op) -> Value | None:
        if self.machine.is_gpu or not op.result.dtype.is_narrow_float:
            return None
        if not (division := (_before_rounding(op.result) or op.result).defined_by("div")):
            return None
        a, b = (cast(self.machine, x, ir.F32) for x in self.operands(division))
        return narrow_quotient(self.machine, a, b, op.result.dtype)

    def _narrowed(self, x: Value) -> Value | None:
        """Only for a write: a bf16 that is widened again never leaves its 32-bit lane."""
        source = _before_rounding(x) if x.dtype is ir.BF16 else None
        if not source or self[x].defined_by("if"):  # a narrow quotient, which needs no rounding
            return None
        wide = self[source]
        return native.narrow_to_bf16(self.machine, wide, partial(cast, self.machine, wide, ir.BF16))

    def _widened(self, x: Value) -> Value:
        """An `fma` negates its operands for nothing, but only once they are wide."""
        if negation := x.defined_by("neg"):
            return -self._widened(negation.operands[0])
        return cast(self.machine, self[x], ir.F32)


def _before_rounding(x: Value) -> Value | None:
    """The f32 of which `x` is the nearest value, if it is cast so."""
    op = x.defined_by("cast")
    is_nearest = op and op.operands[0].dtype is ir.F32 and op.attrs["rounding"] == "nearest"
    return op.operands[0] if op and is_nearest else None


def _elementwise(machine: Machine, name: str, *operands: Value, **attrs: Any) -> Value:
    dtype = operands[-1].dtype
    if name == "cast":
        return cast(machine, operands[0], **attrs)
    if dtype.is_narrow_float and name not in ("select", "bitcast"):
        return _on_narrow_floats(machine, name, operands, attrs)
    rule = (_ON_FLOATS if dtype.is_float else _ON_INTEGERS).get(name)
    result = rule(machine, name, *operands, **attrs) if rule else None
    return result or ir.elementwise(name, *operands, **attrs)


def _on_narrow_floats(
    machine: Machine, name: str, operands: Values, attrs: dict[str, Any]
) -> Value:
    dtype = operands[0].dtype
    if name in ("neg", "abs"):
        bits, sign = unsigned(operands[0]), 1 << dtype.bits - 1
        return ir.bitcast(bits ^ sign if name == "neg" else bits & sign - 1, dtype)
    result = _elementwise(machine, name, *(cast(machine, x, ir.F32) for x in operands), **attrs)
    return result if result.dtype is ir.BOOL else cast(machine, result, dtype)


def _extreme(machine: Machine, name: str, a: Value, b: Value, propagate_nan: bool) -> Value | None:
    if machine.is_gpu and (a.dtype is ir.F32 or not propagate_nan):
        return None

    def pick(x: Value, y: Value) -> Value:
        """One instruction on x86. It gives `y` if either is NaN."""
        return ir.select(x < y if name == "min" else x > y, x, y)

    if isinstance(b, ir.Constant) and not math.isnan(b.value):
        return pick(b, a) if propagate_nan else pick(a, b)
    # Only `b` is tested: `a` is often an accumulator, on the critical path.
    if propagate_nan:
        return ir.select(ir.is_nan(b), b, pick(b, a))
    return ir.select(ir.is_nan(b), a, pick(a, b))


def _float_remainder(machine: Machine, name: str, a: Value, b: Value, rounding: str) -> Value:
    rest = ir.remainder(a, b)
    if rounding == "zero":
        return rest
    return ir.select(ir.not_equal(rest, 0) & ir.not_equal(rest < 0, b < 0), rest + b, rest)


def _flush(machine: Machine, name: str, x: Value) -> Value:
    is_subnormal = ir.absolute(x) < 2.0**x.dtype.least_exponent
    return native.flush(machine, x) or ir.select(is_subnormal, x * 0.0, x)


def _round_to_tf32(machine: Machine, name: str, x: Value) -> Value:
    if result := native.round_to_tf32(machine, x):
        return result
    bits, dropped = unsigned(x), x.dtype.fraction_bits - 10
    rounded = bits + (bits >> dropped & 1) + ((1 << dropped - 1) - 1) >> dropped << dropped
    return ir.select(ir.is_nan(x), math.nan, ir.bitcast(rounded, x.dtype))


def _function(
    machine: Machine, name: str, *operands: Value, approximate: bool = True, may_flush: bool = False
) -> Value | None:
    if approximate and (result := native.approximate(machine, name, *operands, flush=may_flush)):
        return result
    if name == "rsqrt":
        return 1.0 / ir.elementwise("sqrt", *operands)
    return maths.expand(machine, name, *operands)


def _fma(machine: Machine, name: str, a: Value, b: Value, c: Value) -> Value | None:
    """Without the instruction, LLVM would call the C library for each lane."""
    if machine.has_fma or a.dtype is not ir.F32:
        return None
    product, addend = ir.cast(a, ir.F64) * ir.cast(b, ir.F64), ir.cast(c, ir.F64)
    return ir.cast(_rounded_to_odd(product + addend, product, addend), ir.F32)


def _narrow_fma(machine: Machine, a: Value, b: Value, c: Value) -> Value:
    """Of narrow floats that are held in f32, where their product is exact unless it overflows."""
    return _rounded_to_odd(_elementwise(machine, "fma", a, b, c), a * b, c)


def _rounded_to_odd(total: Value, a: Value, b: Value) -> Value:
    """`total` is `a + b`, rounded to nearest. One that is rounded to odd can be rounded again."""
    late = total - a
    error = (a - (total - late)) + (b - late)
    bits = ir.bitcast(total, ir.integer_type(total.dtype.bits))
    odd = ir.select(ir.equal(error < 0, total < 0), bits, bits - 1) | 1
    return ir.select(ir.absolute(error) > 0, ir.bitcast(odd, total.dtype), total)


def _power(machine: Machine, name: str, base: Value, exponent: Value) -> Value | None:
    if isinstance(exponent, ir.Constant) and exponent.value in (1, 2, 3):
        return reduce(operator.mul, [base] * int(exponent.value))
    return None


_ON_FLOATS: dict[str, Callable[..., Value | None]] = {
    **dict.fromkeys((*ir.LIBRARY_FUNCTIONS, "div", "sqrt", "rsqrt"), _function),
    **dict.fromkeys(("min", "max"), _extreme),
    "fma": _fma,
    "pow": _power,
    "flush": _flush,
    "round_to_tf32": _round_to_tf32,
    "rem": _float_remainder,
}
_ON_INTEGERS: dict[str, Callable[..., Value | None]] = {
    **dict.fromkeys(("shl", "shr"), lambda machine, *rest: integers.shift(*rest)),
    **dict.fromkeys(("idiv", "rem"), lambda machine, *rest, **how: integers.divide(*rest, **how)),
}


def _update(machine: Machine, address: Value, *data: Value, kind: str, **attrs: Any) -> Value:
    dtype = data[0].dtype
    word = ir.integer_type(8 * dtype.size, dtype.is_signed)

    def convert(x: Value, to: ir.DType) -> Value:
        return cast(machine, x, to) if dtype is ir.BOOL else ir.bitcast(x, to)

    if dtype.is_integer or (dtype.is_float and kind not in ("add", "min", "max")):
        return convert(ir.update(kind, address, *(convert(x, word) for x in data), **attrs), dtype)

    def updated(old: Value) -> Value:
        if kind in ("exchange", "cas"):
            return ir.select(ir.equal(old, data[1]), data[0], old) if data[1:] else data[0]
        name = _BOOLEAN_UPDATES.get(kind, kind) if dtype is ir.BOOL else kind
        return _elementwise(machine, name, old, data[0], **ir.ELEMENTWISE[name].attrs)

    def change(old: Value) -> Value:
        return convert(updated(convert(old, dtype)), word)

    return convert(ir.update_with(change, address, word, **attrs), dtype)
