"""The mathematical functions of `triton.language`."""

from collections.abc import Callable
from functools import reduce

from anytile import ir
from anytile.errors import CompileError
from anytile.frontend import named
from anytile.triton._language import dtypes
from anytile.triton._language.casts import convert, number, promote, unify
from anytile.triton._language.operators import add, arithmetic, divide, mul
from anytile.triton._language.tensors import (
    Operand,
    builtin,
    literal_type,
    method,
    tensor,
    to_tensor,
)


def floats(name: str, *operands: Operand) -> list[ir.Value]:
    """The operands in their common float type. Python's numbers follow the tensors."""
    types = [x.dtype for x in operands if isinstance(x, tensor)]
    if all(x.is_int() for x in types):
        literals = [literal_type(x) for x in operands if isinstance(x, float)]
        types = literals or types or [dtypes.float32]
    dtype = reduce(promote, dict.fromkeys(types))
    dtype = promote(dtype, dtype)  # which widens a type that has no arithmetic
    if not dtype.is_floating():
        raise CompileError(f"{name}() is for floats, not {dtype}", hint="cast with .to(tl.float32)")
    return [convert(x, dtype).handle for x in operands]


def _unary(
    name: str, summary: str, operation: str | None = None, **attrs: object
) -> Callable[[Operand], tensor]:
    @method
    @named(name, summary)
    def function(x: Operand) -> tensor:
        if operation == "round" and isinstance(x, tensor) and x.dtype.is_int():
            return x
        return arithmetic(operation or name, *floats(name, x), **attrs)

    return function


exp = _unary("exp", "e to the power of each element.")
exp2 = _unary("exp2", "2 to the power of each element. A subnormal may become 0.", may_flush=True)
log = _unary("log", "The natural logarithm of each element.")
log2 = _unary("log2", "The logarithm of each element to base 2.")
cos = _unary("cos", "The cosine of each element, which is in radians.")
sin = _unary("sin", "The sine of each element, which is in radians.")
erf = _unary("erf", "The error function of each element.")
rsqrt = _unary("rsqrt", "One over the square root of each element.")
sqrt_rn = _unary("sqrt_rn", "The square root of each element, correctly rounded.", "sqrt")
floor = _unary("floor", "Rounds each element down to a whole number.", "round", rounding="down")
ceil = _unary("ceil", "Rounds each element up to a whole number.", "round", rounding="up")


@method
def sqrt(x: Operand) -> tensor:
    """The square root of each element. In float32 it may be off by two units in the last place."""
    (value,) = floats("sqrt", x)
    return arithmetic("sqrt", value, approximate=value.dtype is not ir.F64)


@method
def abs(x: Operand) -> tensor:
    """The magnitude of each element."""
    if (x := to_tensor(x)).dtype == dtypes.float8e4b15:  # it holds a value that casts never give
        return tensor(x.handle & 0x7F, x.dtype)
    return convert(arithmetic("abs", number(x)), x.dtype)


tensor.__abs__ = abs  # type: ignore[attr-defined]


@builtin
def fdiv(x: Operand, y: Operand, ieee_rounding: bool = False, approx: bool = False) -> tensor:
    """`x / y`, in floats. Only with `ieee_rounding` is a float32 quotient correctly rounded."""
    return divide(x, y, exact=bool(ieee_rounding))


@builtin
def div_rn(x: Operand, y: Operand) -> tensor:
    """`x / y`, correctly rounded."""
    return divide(x, y, exact=True)


@builtin
def fma(x: Operand, y: Operand, z: Operand) -> tensor:
    """`x * y + z`, rounded once."""
    if all(to_tensor(operand).dtype.is_int() for operand in (x, y, z)):
        return add(mul(to_tensor(x), y), z)
    if all(to_tensor(operand).dtype != dtypes.float64 for operand in (x, y, z)):
        x, y, z = map(to_tensor, (x, y, z))  # a literal keeps its own type
    return arithmetic("fma", *floats("fma", x, y, z))


@builtin
def umulhi(x: Operand, y: Operand) -> tensor:
    """The upper half of the product of two integers, both read as unsigned."""
    a, b = unify(to_tensor(x), to_tensor(y))
    unsigned = ir.integer_type(a.dtype.bits, signed=False) if a.dtype.is_integer else a.dtype
    product = arithmetic("mulhi", ir.cast(a, unsigned), ir.cast(b, unsigned))
    return tensor(ir.cast(product.handle, a.dtype))


@method
def sigmoid(x: Operand) -> tensor:
    """`1 / (1 + exp(-x))` of each element."""
    (value,) = floats("sigmoid", x)
    result = divide(1, tensor(ir.elementwise("exp", -ir.widened(value)) + 1))
    return tensor(ir.cast(result.handle, value.dtype))
