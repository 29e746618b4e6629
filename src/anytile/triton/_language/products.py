"""Matrix products."""

import os
from typing import Any

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language import dtypes
from anytile.triton._language.casts import convert, number
from anytile.triton._language.tensors import builtin, choice, tensor, to_tensor

# The split forms promise nearly all of f32's precision, so they get all of it.
_PRECISIONS = {"tf32": "tf32"} | dict.fromkeys(("ieee", "tf32x3", "bf16x3", "bf16x6"), "ieee")
_PRECISIONS["hf32"] = "tf32"  # Ascend's name


def _precision(input_precision: str | None, allow_tf32: bool | None) -> str:
    if input_precision is None and allow_tf32 is not None:
        return "tf32" if allow_tf32 else "ieee"
    name = input_precision or os.environ.get("TRITON_F32_DEFAULT") or "tf32"
    return choice("input_precision", str(name).lower(), _PRECISIONS)


def multiply(
    a: ir.Value, b: ir.Value, acc: Any, result: dtypes.dtype, precision: str = "ieee"
) -> tensor:
    if len(a.shape) < 2 or a.shape[:-2] != b.shape[:-2] or a.shape[-1:] != b.shape[-2:-1]:
        raise CompileError(
            f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}",
            hint="they must be [..., M, K] and [..., K, N]",
        )
    shape = (*a.shape[:-1], b.shape[-1])
    start = convert(0 if acc is None else acc, result).handle
    if start.shape not in ((), shape):
        raise CompileError(
            f"the accumulator is {acc}, but the product has shape {list(shape)}",
            hint="they must have one shape",
        )
    return tensor(ir.dot(a, b, ir.broadcast(start, shape), precision))


@builtin
def dot(
    input: Any,
    other: Any,
    acc: Any = None,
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
    product = multiply(a, b, acc, result, precision if a.dtype is ir.F32 else "ieee")
    return convert(product, asked) if asked == dtypes.bfloat16 else product


tensor.__matmul__ = dot  # type: ignore[attr-defined]
