"""Matrix products."""

import math
import os

from anytile import ir, numerics
from anytile.errors import CompileError
from anytile.triton._language import dtypes
from anytile.triton._language.casts import convert, number
from anytile.triton._language.shapes import trans
from anytile.triton._language.tensors import Operand, builtin, choice, static, tensor, to_tensor

# The split forms promise nearly all of f32's precision, so they get all of it.
_PRECISIONS = {
    "tf32": "tf32",
    "ieee": "ieee",
    "tf32x3": "tf32x3",
    "bf16x3": "tf32x3",
    "bf16x6": "ieee",
}
_PRECISIONS["hf32"] = "tf32"  # Ascend's name


def _precision(input_precision: str | None, allow_tf32: bool | None) -> str:
    default = "tf32" if allow_tf32 is None or allow_tf32 else "ieee"
    name = input_precision or os.environ.get("TRITON_F32_DEFAULT") or default
    return choice("input_precision", str(name).lower(), _PRECISIONS)


def _narrows(source: dtypes.dtype, to: dtypes.dtype) -> bool:
    is_wider = source.primitive_bitwidth > to.primitive_bitwidth
    return is_wider or (source.is_floating() and to.is_int())


def multiply(
    a: ir.Value, b: ir.Value, acc: Operand | None, result: dtypes.dtype, precision: str = "ieee"
) -> tensor:
    if len(a.shape) < 2 or a.shape[:-2] != b.shape[:-2] or a.shape[-1:] != b.shape[-2:-1]:
        raise CompileError(
            f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}",
            hint="they must be [..., M, K] and [..., K, N]",
        )
    shape = (*a.shape[:-1], b.shape[-1])
    if isinstance(acc, tensor) and _narrows(acc.dtype, result):
        raise CompileError(
            f"the accumulator is {acc}, which a product of {result} cannot hold",
            hint=f"give one of {result}, or add it to the product afterwards",
        )
    start = convert(0 if acc is None else acc, result).handle
    if start.shape not in ((), shape):
        raise CompileError(
            f"the accumulator is {acc}, but the product has shape {list(shape)}",
            hint="they must have one shape",
        )
    return tensor(ir.dot(a, b, ir.broadcast(start, shape), precision))


@builtin
def dot(
    input: tensor,
    other: tensor,
    acc: Operand | None = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtypes.dtype | None = None,
) -> tensor:
    """`acc + input @ other`, over the last two axes."""
    a, b = number(input), number(other)
    if a.dtype is not b.dtype and not (a.dtype.bits == b.dtype.bits == 8):
        # Beside a rare 8-bit float, which `number` has widened, the other operand follows.
        if not (to_tensor(input).dtype.is_fp8() and to_tensor(other).dtype.is_fp8()):
            raise CompileError(
                f"both operands of dot must have the same dtype, not {input} and {other}",
                hint="cast one of them with .to(...)",
            )
        a, b = ir.cast(a, ir.F16), ir.cast(b, ir.F16)
    if a.dtype.is_float != b.dtype.is_float or a.dtype is ir.BOOL:
        raise CompileError(
            f"cannot multiply {input} by {other}", hint="cast both to one float type"
        )
    asked = dtypes.as_dtype(out_dtype) if out_dtype else getattr(acc, "dtype", dtypes.float32)
    if not a.dtype.is_float:
        result = dtypes.int64 if a.dtype.bits == 64 else dtypes.int32
    elif a.dtype is ir.F64:
        result = dtypes.float64
    else:
        is_half = asked == dtypes.float16 and a.dtype not in (ir.F32, ir.BF16)
        result = dtypes.float16 if is_half else dtypes.float32
    precision = _precision(input_precision, allow_tf32)
    if a.dtype is not ir.F32:
        # Products of 8-bit floats may be summed in the tensor cores' own, lower precision.
        depth = math.prod(a.shape[-1:])
        is_loose = max_num_imprecise_acc is None or static(max_num_imprecise_acc) > depth
        precision = "tf32" if a.dtype.saturates and is_loose else "ieee"
    product = multiply(a, b, acc, result, precision)
    return convert(product, asked) if asked == dtypes.bfloat16 else product


tensor.__matmul__ = dot  # type: ignore[operator]

_FORMATS = {"e2m1": ir.U8, "e4m3": ir.F8E4M3, "e5m2": ir.F8E5M2, "bf16": ir.BF16, "fp16": ir.F16}


def _from_e2m1(packed: ir.Value, axis: int) -> ir.Value:
    """Each byte holds two values along `axis`, the first in its low half."""
    shape = (*packed.shape[:axis], 2 * packed.shape[axis], *packed.shape[axis + 1 :])
    at = ir.coordinates(shape, axis)
    code = ir.cast(ir.take_along(packed, axis, at >> 1), ir.I32) >> (at & 1) * 4
    return numerics.E2M1.decode(code)


def _scaled_rows(x: ir.Value, scale: Operand | None, format: str, packs_rows: bool) -> ir.Value:
    """Decodes [..., rows, K], in which each scale covers a stretch of one row."""
    held_as, depth = choice("the format", format, _FORMATS), len(x.shape) - 1
    if x.dtype.bits != held_as.bits:
        raise CompileError(
            f"{format} cannot be held in {dtypes.FROM_IR[x.dtype]}",
            hint=f"pass a tensor of {held_as.bits} bits",
        )
    x = ir.bitcast(x, held_as)
    packed_axis = depth if packs_rows else depth - 1
    x = _from_e2m1(x, packed_axis) if format == "e2m1" else ir.cast(x, ir.F32)
    if scale is None:
        return x
    factors = number(scale)
    if factors.shape[:-1] != x.shape[:-1] or x.shape[-1] % factors.shape[-1]:
        raise CompileError(
            f"the scale {scale} does not fit {list(x.shape)} values",
            hint=f"its shape must be {[*x.shape[:-1], x.shape[-1] // 32]}",
        )
    stretch = ir.quotient(ir.coordinates(x.shape, depth), x.shape[-1] // factors.shape[-1])
    if factors.dtype is ir.I8 and held_as.bits == 16:  # Ascend's form, an exponent without a bias
        factors += 127
    is_power = factors.dtype.is_integer and factors.dtype.bits == 8
    factors = (
        numerics.E8M0.decode(ir.bitcast(factors, ir.U8)) if is_power else ir.cast(factors, ir.F32)
    )
    return x * ir.take_along(factors, depth, stretch)


@builtin
def dot_scaled(
    lhs: tensor,
    lhs_scale: Operand | None,
    lhs_format: str,
    rhs: tensor,
    rhs_scale: Operand | None,
    rhs_format: str,
    acc: Operand | None = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtypes.dtype = dtypes.float32,
) -> tensor:
    """A product of microscaled matrices. The scales are [M, K / 32] and [N, K / 32]."""
    narrow = dtypes.float16 if "fp16" in (lhs_format, rhs_format) else dtypes.bfloat16
    a = tensor(_scaled_rows(number(lhs), lhs_scale, lhs_format, bool(lhs_k_pack)))
    b = trans(tensor(_scaled_rows(number(trans(rhs)), rhs_scale, rhs_format, bool(rhs_k_pack))))
    product = multiply(convert(a, narrow).handle, convert(b, narrow).handle, acc, dtypes.float32)
    return convert(product, dtypes.as_dtype(out_dtype))
