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


def _unary(name: str, operation: str | None = None, **attrs: object) -> Callable[[Operand], tensor]:
    @method
    @named(name)
    def function(x: Operand) -> tensor:
        if operation == "round" and isinstance(x, tensor) and x.dtype.is_int():
            return x
        return arithmetic(operation or name, *floats(name, x), **attrs)

    return function


exp, log, log2 = map(_unary, ("exp", "log", "log2"))
exp2 = _unary("exp2", may_flush=True)
cos, sin, erf, rsqrt = map(_unary, ("cos", "sin", "erf", "rsqrt"))
sqrt_rn = _unary("sqrt_rn", "sqrt")
floor = _unary("floor", "round", rounding="down")
ceil = _unary("ceil", "round", rounding="up")


@method
def sqrt(x: Operand) -> tensor:
    (value,) = floats("sqrt", x)
    return arithmetic("sqrt", value, approximate=value.dtype is not ir.F64)


@method
def abs(x: Operand) -> tensor:
    if (x := to_tensor(x)).dtype == dtypes.float8e4b15:  # it holds a value that casts never give
        return tensor(x.handle & 0x7F, x.dtype)
    return convert(arithmetic("abs", number(x)), x.dtype)


tensor.__abs__ = abs  # type: ignore[attr-defined]


@builtin
def fdiv(x: Operand, y: Operand, ieee_rounding: bool = False, approx: bool = False) -> tensor:
    return divide(x, y, exact=bool(ieee_rounding))


@builtin
def div_rn(x: Operand, y: Operand) -> tensor:
    return divide(x, y, exact=True)


@builtin
def fma(x: Operand, y: Operand, z: Operand) -> tensor:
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
    (value,) = floats("sigmoid", x)
    result = divide(1, tensor(ir.elementwise("exp", -ir.widened(value)) + 1))
    return tensor(ir.cast(result.handle, value.dtype))
