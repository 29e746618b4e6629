"""A vector's quotients by one divisor, rounded to 16 bits, mostly without dividing.

They are exactly what a division gives, which takes up to ten times as long as a product.
"""

import math
import operator
from collections.abc import Callable

from anytile import ir
from anytile.ir import Value
from anytile.llvm.casts import cast
from anytile.llvm.division import corrected_quotient, is_safe_divisor
from anytile.llvm.integers import unsigned
from anytile.llvm.machines import Machine

_LEAST_LANES = 8


def narrow_quotient(machine: Machine, a: Value, b: Value, to: ir.DType) -> Value | None:
    """The `to` that is nearest to the f32 `a / b`."""
    if a.count < _LEAST_LANES or not ir.is_uniform(b) or ir.is_uniform(a):
        return None
    if isinstance(b, ir.Constant) and abs(math.frexp(b.value)[0]) == 0.5:
        return None  # LLVM multiplies by the inverse of a power of two
    if to is ir.BF16:
        return _bfloat16(machine, a, ir.compact(b, ()))
    pays = machine.has_fma and machine.cpu != "znver5"  # which divides about as fast
    return _float16(machine, a, ir.compact(b, ())) if to is ir.F16 and pays else None


def _float16(machine: Machine, a: Value, b: Value) -> Value:
    """Where the correction underflows, the result is zero with or without it."""
    reciprocal = 1.0 / b

    def corrected() -> list[Value]:
        estimate, quotient = a * reciprocal, corrected_quotient(a, b, reciprocal)
        return [ir.select(ir.is_nan(quotient), estimate, quotient)]  # from an infinity

    return cast(machine, ir.if_(is_safe_divisor(b), corrected, lambda: [a / b])[0], ir.F16)


def _bfloat16(machine: Machine, a: Value, b: Value) -> Value:
    """A product with a normal reciprocal is at most one step of f32 from the rounded quotient.

    So both round alike, unless the product is that near to a tie. Then its vector is divided.
    """
    reciprocal = 1.0 / b
    size, product = ir.absolute(reciprocal), a * reciprocal
    is_normal = (size >= 2.0**ir.F32.least_exponent) & (size < math.inf)
    # This rounds each upper half, and leaves 0, 1 or 2 in the lower half of one that is in doubt.
    halves = ir.reinterpret(unsigned(product) + 0x8001, ir.U16)
    least = ir.reinterpret(_in_one_register(machine, halves, ir.minimum), ir.U32)
    is_sure = ir.not_equal(least & ir.select(is_normal, ir.constant(0xFFFC, ir.U32), 0), 0)
    is_sure &= ~ir.is_nan(_in_one_register(machine, product, operator.add))
    result = ir.bitcast(ir.shuffle(halves, halves, range(1, halves.count, 2)), ir.BF16)
    are_sure = ir.all_lanes(is_sure)
    return ir.if_(are_sure, lambda: [result], lambda: [cast(machine, a / b, ir.BF16)])[0]


def _in_one_register(machine: Machine, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """A test of each register would be slower."""
    while x.count * x.dtype.size > machine.vector_bytes:
        half = x.count // 2
        x = combine(ir.shuffle(x, x, range(half)), ir.shuffle(x, x, range(half, x.count)))
    return x
