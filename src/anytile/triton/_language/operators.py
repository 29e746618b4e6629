"""The operators of `tensor`, and the functions that combine tensors as operators do."""

from collections.abc import Callable
from enum import Enum
from functools import reduce
from numbers import Number
from typing import TypeGuard

from anytile import dialects, ir
from anytile.errors import CompileError
from anytile.frontend import UserValue
from anytile.triton._language import dtypes
from anytile.triton._language.casts import (
    SMALL_FLOATS,
    common_type,
    convert,
    integer,
    number,
    promote,
    truth,
    unify,
)
from anytile.triton._language.constants import unwrap
from anytile.triton._language.tensors import (
    Operand,
    broadcast_to_shape,
    builtin,
    choice,
    known,
    method,
    tensor,
    to_tensor,
)


class PropagateNan(Enum):
    """Whether a NaN operand gives NaN (`ALL`), or loses to the other operand (`NONE`)."""

    NONE = 0
    ALL = 0xFFFF


_NUMERIC = tensor, Number
_PROPAGATES = {PropagateNan.NONE: False, PropagateNan.ALL: True}


def arithmetic(name: str, *operands: ir.Value, **attrs: object) -> tensor:
    """An elementwise operation, in which booleans count as integers of one bit."""
    dtype = operands[0].dtype
    if dtype.kind in ir.ELEMENTWISE[name].kinds:
        return tensor(ir.elementwise(name, *operands, **attrs))
    if dtype is not ir.BOOL:
        raise CompileError(
            f"invalid operands of type {dtypes.FROM_IR[dtype]}: this operation is for integers",
            hint="convert with .to(tl.int32), or take the bits with bitcast=True",
        )
    wide = ir.elementwise(name, *(ir.cast(x, ir.U8) for x in operands), **attrs)
    return tensor(ir.cast(wide & 1, ir.BOOL))


def _fusing(name: str, x: Operand, y: Operand) -> tensor:
    a, b = unify(x, y)
    # Tests that are written for an NPU expect each 16-bit product to be rounded.
    fuses = a.dtype.is_float and not (dialects.ascend and a.dtype.bits == 16)
    return arithmetic(name, a, b, contract=True) if fuses else arithmetic(name, a, b)


def is_pointer(x: object) -> TypeGuard[tensor]:
    return isinstance(x, tensor) and x.dtype.is_ptr()


def _pointee(pointer: tensor) -> dtypes.dtype:
    assert isinstance(pointer.dtype, dtypes.pointer_type)
    return pointer.dtype.element_ty


def _offset(pointer: tensor, count: Operand, sign: int) -> tensor:
    size = sign * _pointee(pointer)._ir.size
    offsets = pointer.handle + ir.cast(integer(count, "a pointer's offset"), ir.I64) * size
    return tensor(offsets, pointer.dtype, broadcast_to_shape(pointer, offsets.shape)._base)


@builtin
def add(x: Operand, y: Operand, sanitize_overflow: bool = True) -> tensor:
    """`x + y`. Integers wrap, and a pointer moves by so many elements."""
    if is_pointer(x):
        return _offset(x, y, 1)
    return _offset(y, x, 1) if is_pointer(y) else _fusing("add", x, y)


@builtin
def sub(x: Operand, y: Operand, sanitize_overflow: bool = True) -> tensor:
    """`x - y`. Integers wrap, and a pointer moves back by so many elements."""
    return _offset(x, y, -1) if is_pointer(x) else _fusing("sub", x, y)


@builtin
def mul(x: Operand, y: Operand, sanitize_overflow: bool = True) -> tensor:
    """`x * y`. Integers wrap."""
    return _fusing("mul", x, y)


def divide(x: Operand, y: Operand, exact: bool = False) -> tensor:
    a, b = (v if v.dtype.is_float else ir.cast(v, ir.F32) for v in unify(x, y, divides=True))
    return arithmetic("div", a, b, approximate=a.dtype is ir.F32 and not exact)


def _shift_right(x: Operand, y: Operand) -> tensor:
    """The left operand alone says whether the sign is shifted in."""
    a, b = unify(x, y)
    if not a.dtype.is_integer or not isinstance(x, tensor):
        return arithmetic("shr", a, b)
    shifted_as = ir.integer_type(a.dtype.bits, x.dtype.is_int_signed())
    return tensor(ir.cast(ir.cast(a, shifted_as) >> ir.cast(b, shifted_as), a.dtype))


def _power(x: Operand, y: Operand) -> tensor:
    if isinstance(y, tensor):  # its type counts, even where its value is known
        x = convert(x, common_type(x, y))
    if isinstance(exponent := known(y), int) and exponent >= 0:
        result, square = convert(1, to_tensor(x).dtype), x
        for bit in range(exponent.bit_length()):
            square = mul(square, square) if bit else square
            result = mul(result, square) if exponent >> bit & 1 else result
        return broadcast_to_shape(result, to_tensor(x).shape)
    a, b = unify(x, y)
    if a.dtype.is_integer and ir.equals(a, 2):
        if (is_whole := b >= 0) is not ir.TRUE:
            ir.emit("assert", [is_whole], message="an integer cannot have a negative exponent")
        return arithmetic("shl", ir.constant(1, *a.type), b)
    if not a.dtype.is_float:
        raise CompileError("an integer's exponent must be a constant", hint="cast to a float first")
    return arithmetic("pow", a, b)


def _plain(name: str, divides: bool = False) -> Callable[[Operand, Operand], tensor]:
    return lambda x, y: arithmetic(name, *unify(x, y, divides))


def _as_compared(x: tensor, y: Operand) -> Operand:
    """A literal keeps its own type in a comparison, so 1e-8 is not zero beside f16.

    One that the type of `x` holds exactly compares alike in that type, which saves widening `x`.
    """
    if not isinstance(y, int | float) or x.dtype == dtypes.float64:
        return y
    if x.dtype.is_int():
        is_held = isinstance(y, int) and x.dtype._ir.lowest <= y <= x.dtype._ir.highest
    elif isinstance(y, int) and abs(y) > 2**53:  # its conversion is not folded
        is_held = False
    else:
        is_held = x.dtype not in SMALL_FLOATS and known(convert(y, x.dtype)) == y
    return y if is_held else to_tensor(y)


def _comparison(name: str, swapped: bool = False) -> Callable[[tensor, Operand], tensor]:
    def compare(x: tensor, y: Operand) -> tensor:
        if not isinstance(y := unwrap(y), _NUMERIC):  # a Fraction is refused, not unequal
            return NotImplemented
        x = convert(x, dtypes.int64) if is_pointer(x) else x
        y = convert(y, dtypes.int64) if is_pointer(y) else y
        a, b = unify(x, _as_compared(x, y))
        return arithmetic(name, b, a) if swapped else arithmetic(name, a, b)

    return compare


_BINARY: dict[str, Callable[[Operand, Operand], tensor]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "truediv": divide,
    "floordiv": _plain("idiv", divides=True),
    "mod": _plain("rem", divides=True),
    "pow": _power,
    "and": _plain("and"),
    "or": _plain("or"),
    "xor": _plain("xor"),
    "lshift": _plain("shl"),
    "rshift": _shift_right,
}
_UNREFLECTED: dict[str, Callable[..., tensor]] = {
    **{name: _comparison(name) for name in ("eq", "ne", "lt", "le")},
    "gt": _comparison("lt", swapped=True),
    "ge": _comparison("le", swapped=True),
    "neg": lambda x: arithmetic("neg", number(x)),
    "pos": lambda x: x,
    "invert": lambda x: arithmetic("not", number(x)),
}
for _name, _function in _BINARY.items():
    setattr(tensor, f"__{_name}__", builtin(_function))
    setattr(tensor, f"__r{_name}__", builtin(lambda x, y, function=_function: function(y, x)))
for _name, _unreflected in _UNREFLECTED.items():
    setattr(tensor, f"__{_name}__", _unreflected)


@method
def logical_and(x: Operand, y: Operand) -> tensor:
    """Whether both elements of each pair are not zero."""
    return tensor(truth(x) & truth(y))


@method
def logical_or(x: Operand, y: Operand) -> tensor:
    """Whether either element of each pair is not zero."""
    return tensor(truth(x) | truth(y))


@builtin
def where(condition: Operand, x: Operand, y: Operand) -> tensor:
    """Picks from `x` where `condition` holds, and from `y` elsewhere. Both are evaluated."""
    picks = truth(condition)
    if not (is_pointer(x) or is_pointer(y)):
        dtype = common_type(x, y)
        if len(types := {v.dtype for v in (x, y) if isinstance(v, tensor)}) == 1:
            (own,) = types
            dtype = own if own.is_fp8() else dtype  # choosing needs no arithmetic
        return tensor(ir.select(picks, convert(x, dtype).handle, convert(y, dtype).handle), dtype)
    if not (is_pointer(x) and is_pointer(y) and _pointee(x) == _pointee(y)):
        raise CompileError(f"cannot choose between {x} and {y}", hint="cast them to one type")
    offsets = ir.select(picks, x.handle, y.handle)
    base = x._base if x._base is y._base else ir.select(picks, x._base, y._base)
    dtype = x.dtype if x.dtype.is_const() else y.dtype
    return tensor(offsets, dtype, ir.broadcast(base, offsets.shape) if base.shape else base)


def _extreme(name: str, x: Operand, y: Operand, propagate_nan: PropagateNan) -> tensor:
    """Unlike the operators, this keeps a literal's own type, so that 1e-12 is not lost in f16."""
    propagates = choice("propagate_nan", propagate_nan, _PROPAGATES)
    types = [to_tensor(v).dtype for v in (x, y)]
    first, second = (dtypes.float32 if t == dtypes.bfloat16 else t for t in types)
    a, b = (convert(v, promote(first, second)).handle for v in (x, y))
    return arithmetic(name, a, b, propagate_nan=propagates)


@builtin
def minimum(x: Operand, y: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The lesser of each pair of elements. A NaN loses, unless `propagate_nan` is `ALL`."""
    return _extreme("min", x, y, propagate_nan)


@builtin
def maximum(x: Operand, y: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The greater of each pair of elements. A NaN loses, unless `propagate_nan` is `ALL`."""
    return _extreme("max", x, y, propagate_nan)


def _integer_type_of(*operands: Operand) -> dtypes.dtype:
    """A literal has a say only if the tensors' type cannot hold it."""
    types = [x.dtype for x in operands if isinstance(x, tensor)] or [dtypes.int1]
    held = reduce(promote, types)._ir
    for x in operands:
        if isinstance(x, int) and (held is ir.BOOL or not held.lowest <= x <= held.highest):
            types.append(to_tensor(x).dtype)
    return reduce(promote, types)


@method
def clamp(
    x: Operand, min: Operand, max: Operand, propagate_nan: PropagateNan = PropagateNan.NONE
) -> tensor:
    """Keeps each element between `min` and `max`: `minimum(maximum(x, min), max)`."""
    if all(to_tensor(operand).dtype.is_int() for operand in (x, min, max)):
        dtype = _integer_type_of(x, min, max)
        x, min, max = (convert(operand, dtype) for operand in (x, min, max))
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


@method
def cdiv(x: Operand, div: Operand) -> Operand:
    """The quotient rounded up, whatever the signs."""
    if not (isinstance(x, tensor) or isinstance(div, tensor)):
        return -(-x // div)
    if (dtype := common_type(x, div)).is_floating():
        ceiling = arithmetic("round", divide(x, div).handle, rounding="up")
        return convert(ceiling, to_tensor(x).dtype)
    a, b = unify(convert(x, dtypes.int32 if dtype.is_bool() else dtype), div, divides=True)
    # Truncating rounds up already, unless the quotient is positive. Adding `b - 1` could wrap.
    step = ir.cast(ir.select(b < 0, a < 0, a > 0), a.dtype)
    return tensor(ir.quotient(a - ir.select(b < 0, -step, step), b) + step)


@builtin
def swizzle2d(
    i: UserValue, j: UserValue, size_i: UserValue, size_j: UserValue, size_g: UserValue
) -> tuple[tensor, tensor]:
    """Renumbers a row-major grid, so that each band of `size_g` rows is walked column by column."""
    position, band = to_tensor(i) * size_j + j, size_g * size_j
    top, within = position // band * size_g, position % band
    height = minimum(size_i - top, size_g)
    return top + within % height, within // height
