"""Conversions, and the rules that give operands of different types a common one."""

from anytile import ir, numerics
from anytile.errors import CompileError
from anytile.triton._language import dtypes
from anytile.triton._language.dtypes import as_dtype, bfloat16, float16, float32, float64
from anytile.triton._language.tensors import choice, literal_type, method, tensor, to_tensor

_ROUNDINGS = {None: "nearest", "rtne": "nearest", "rtz": "zero"}
_SATURATES = {None: False, "trunc": False, "saturate": True}

# The types that the IR lacks. A tensor holds their codes.
SMALL_FLOATS = {
    dtypes.float8e4b15: numerics.E4M3B15,
    dtypes.float8e4b8: numerics.E4M3B8,
    dtypes.float8e5b16: numerics.E5M2B16,
}


@method
def cast(
    input: object,
    dtype: object,
    fp_downcast_rounding: str | None = None,
    bitcast: bool = False,
    overflow_mode: str | None = None,
) -> tensor:
    """Converts by value, or with `bitcast` keeps the bits.

    A narrower float is rounded to nearest even ("rtne") or towards zero ("rtz"). A narrower
    integer wraps ("trunc") or saturates ("saturate").
    """
    x, to = to_tensor(input), as_dtype(dtype)
    rounding = choice("fp_downcast_rounding", fp_downcast_rounding, _ROUNDINGS)
    saturate = choice("overflow_mode", overflow_mode, _SATURATES)
    if x.dtype == to:
        return x
    if bitcast and not (x.dtype.is_ptr() or to.is_ptr()):
        if x.dtype.primitive_bitwidth != to.primitive_bitwidth:
            raise CompileError(
                f"cannot bitcast {x.dtype} to {to}", hint="both must have the same number of bits"
            )
        return tensor(ir.bitcast(x.handle, to._ir), to)
    are_floats = x.dtype.is_floating() and to.is_floating()
    if fp_downcast_rounding and not (are_floats and to.itemsize < x.dtype.itemsize):
        raise CompileError(
            f"fp_downcast_rounding does not apply to a cast from {x.dtype} to {to}",
            hint="it is only for casts to a narrower float",
        )
    return convert(x, to, rounding, saturate)


tensor.to = cast  # type: ignore[attr-defined]


def convert(
    x: object, to: dtypes.dtype, rounding: str = "nearest", saturate: bool = False
) -> tensor:
    """A Python number goes straight to `to`, with no rounding to a type of its own first."""
    if isinstance(x, float) and to.is_floating():
        x = tensor(ir.constant(x, ir.F64))
    if (x := to_tensor(x)).dtype == to:
        return x
    if x.dtype.is_ptr() or to.is_ptr():
        return _convert_pointer(x, to)
    value = SMALL_FLOATS[x.dtype].decode(x.handle) if x.dtype in SMALL_FLOATS else x.handle
    if to in SMALL_FLOATS:
        return tensor(SMALL_FLOATS[to].encode(ir.cast(value, ir.F32, rounding), rounding), to)
    return tensor(ir.cast(value, to._ir, rounding, saturate), to)


def _convert_pointer(x: tensor, to: dtypes.dtype) -> tensor:
    if x.dtype.is_floating() or to.is_floating():
        raise CompileError(
            f"cannot convert {x.dtype} to {to}", hint="tl.load gives the value at a pointer"
        )
    if to.is_ptr():
        return tensor(ir.cast(x.handle, ir.I64), to, x._base)
    return tensor(ir.cast(address_of(x), to._ir))


def address_of(pointer: tensor) -> ir.Value:
    base = pointer._base
    if base is ir.ABSOLUTE:
        return pointer.handle
    return ir.address_of(base) + pointer.handle


def promote(a: dtypes.dtype, b: dtypes.dtype, divides: bool = False) -> dtypes.dtype:
    """The type in which an operation on tensors of `a` and `b` is done."""
    if a.is_ptr() or b.is_ptr():
        raise CompileError(
            f"this operation does not apply to {a} and {b}",
            hint="tl.load gives the value at a pointer",
        )
    if a.is_int() and b.is_int():
        if divides and a.is_int_signed() != b.is_int_signed():
            raise CompileError(
                f"Cannot use {b} to divide {a} because they have different signedness",
                hint="cast one of them with .to(...)",
            )
        return max(a, b, key=lambda x: (x.primitive_bitwidth, x.is_int_unsigned()))
    if float64 in (a, b):
        return float64
    if float32 in (a, b) or divides or (bfloat16 in (a, b) and a != b and float16 not in (a, b)):
        return float32
    return a if a == b and a not in SMALL_FLOATS else float16


def common_type(a: object, b: object, divides: bool = False) -> dtypes.dtype:
    """As `promote`, where a Python number takes the type of a tensor of its kind or higher."""
    types = [to_tensor(x).dtype for x in (a, b)]
    number, other = (b, a) if isinstance(a, tensor) else (a, b)
    if isinstance(number, int | float) and isinstance(other, tensor):
        strong = other.dtype
        if literal_type(number).kind().value <= strong.kind().value:
            if strong.is_int() and not strong._ir.lowest <= number <= strong._ir.highest:
                raise CompileError(
                    f"the number {number} is out of range for {strong}",
                    hint="cast the tensor to a type that holds it",
                )
            types = [strong, strong]
    return promote(types[0], types[1], divides)


def unify(a: object, b: object, divides: bool = False) -> tuple[ir.Value, ir.Value]:
    dtype = common_type(a, b, divides)
    return convert(a, dtype).handle, convert(b, dtype).handle


def number(x: object) -> ir.Value:
    """The value of a tensor that is not of pointers, in a type that the IR computes with."""
    dtype = to_tensor(x).dtype
    return convert(x, promote(dtype, dtype)).handle


def integer(x: object, what: str) -> ir.Value:
    if not (x := to_tensor(x)).dtype.is_int():
        raise CompileError(
            f"{what} must be of integers, not {x}", hint="cast it with .to(tl.int32)"
        )
    return x.handle


def scalar_integer(x: object, what: str) -> ir.Value:
    if (value := integer(x, what)).count != 1:
        raise CompileError(f"{what} must be a scalar, not {x}", hint="reduce it, as tl.max does")
    return ir.reshape(value, ())


def truth(x: object) -> ir.Value:
    return convert(x, dtypes.int1).handle
