"""Integer division and shifts, guarded so that no operand makes them undefined."""

from anytile import ir
from anytile.ir import Value


def unsigned(x: Value) -> Value:
    """The bits of a number, as an unsigned integer."""
    return ir.bitcast(x, ir.integer_type(x.dtype.bits, signed=False))


def shift(name: str, x: Value, amount: Value) -> Value:
    bits = x.dtype.bits
    if name == "shr" and x.dtype.is_signed:
        return x >> ir.cast(ir.minimum(unsigned(amount), bits - 1), x.dtype)
    # Without the mask, NVPTX drops the test and looks only at the low half of a 64-bit amount.
    return ir.select(unsigned(amount) < bits, ir.elementwise(name, x, amount & bits - 1), 0)


def divide(name: str, a: Value, b: Value, rounding: str) -> Value:
    """Builds `idiv` or `rem`."""
    floors = rounding == "down" and a.dtype.is_signed
    if floors and isinstance(b, ir.Constant) and b.value > 0 and b.value.bit_count() == 1:
        return a >> b.value.bit_length() - 1 if name == "idiv" else a & b.value - 1
    quotient = _truncated_quotient(a, b)
    rest = a - quotient * b
    if not floors:
        return quotient if name == "idiv" else rest
    too_high = ir.select(b > 0, rest < 0, (b < 0) & (rest > 0))
    if name == "idiv":
        return quotient - ir.cast(too_high, a.dtype)
    return ir.select(too_high, rest + b, rest)


def _truncated_quotient(a: Value, b: Value) -> Value:
    # Dividing by -1 can overflow, which traps as dividing by zero does. Both equal multiplying.
    special = unsigned(b + 1) < 2 if a.dtype.is_signed else ir.equal(b, 0)
    divisor = ir.select(special, 1, b)
    if a.count > 2 and a.dtype.bits <= 32 and not isinstance(b, ir.Constant):
        # Vector units divide only floats; with this many bits, the quotient truncates exactly.
        real, whole = (ir.F64, a.dtype) if a.dtype.bits == 32 else (ir.F32, ir.I32)
        quotient = ir.cast(ir.cast(ir.cast(a, real) / ir.cast(divisor, real), whole), a.dtype)
    else:
        quotient = ir.quotient(a, divisor)
    return ir.select(special, a * b, quotient)
