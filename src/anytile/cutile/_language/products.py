"""Matrix products."""

from anytile import ir
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language import dtypes as types
from anytile.cutile._language import operands
from anytile.cutile._language.arithmetic import binary_operator
from anytile.cutile._language.casts import convert, numeric, unify
from anytile.cutile._language.context import arithmetic, operation
from anytile.cutile._language.dtypes import DType, float16, float32, float64, int32
from anytile.cutile._language.tile import Tile

_FP8 = (types.float8_e4m3fn, types.float8_e5m2)
_BYTES = (types.int8, types.uint8)

# The accumulators for each type of input. `matmul` uses the first.
_ACCUMULATORS: dict[DType, tuple[DType, ...]] = {
    **dict.fromkeys((float16, *_FP8), (float32, float16)),
    **dict.fromkeys((types.bfloat16, types.tfloat32, float32), (float32,)),
    **dict.fromkeys(_BYTES, (int32,)),
    float64: (float64,),
}

# How many elements may share a scale, by the type of the input and of the scale.
_SCALE_BLOCKS = {
    **{(dtype, types.float8_e8m0fnu): (32,) for dtype in _FP8},
    (types.float4_e2m1fn, types.float8_e8m0fnu): (16, 32),
    (types.float4_e2m1fn, types.float8_e5m3fnu): (16, 32),
    (types.float4_e2m1fn, types.float8_e4m3fn): (16,),
}


def _accumulators(dtype: DType) -> tuple[DType, ...]:
    if dtype not in _ACCUMULATORS:
        allowed = ", ".join(map(str, _ACCUMULATORS))
        raise TileTypeError(f"Unsupported input dtype {dtype}", hint=f"use one of {allowed}")
    return _ACCUMULATORS[dtype]


def _product_shape(a: ir.Value, b: ir.Value) -> ir.Shape:
    if len(a.shape) < 2 or len(b.shape) < 2 or a.shape[-1] != b.shape[-2]:
        raise TileTypeError(f"Incompatible shapes for a matrix product: {a.shape} and {b.shape}")
    return (*ir.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def _dot(a: ir.Value, b: ir.Value, acc: ir.Value, is_reduced: bool) -> ir.Value:
    if acc.shape != (shape := _product_shape(a, b)):
        raise TileTypeError(f"Expect acc shape to be {shape}, not {acc.shape}")
    a, b = (ir.broadcast(x, shape[:-2] + x.shape[-2:]) for x in (a, b))
    return ir.dot(a, b, acc, "tf32" if is_reduced else "ieee")


@operation
def mma(x: Tile, y: Tile, /, acc: Tile, *, use_fast_acc: bool = False) -> Tile:
    """`acc + x @ y`, in the dtype of `acc`. Axes before the last two broadcast."""
    x, y, acc = operands.tile(x), operands.tile(y, "y"), operands.tile(acc, "acc")
    is_fast = operands.constant_bool(use_fast_acc, "use_fast_acc")
    if is_fast and x.dtype not in _FP8:
        raise TileTypeError(f"use_fast_acc is only supported for fp8, not {x.dtype}")
    if x.dtype is not y.dtype and not (x.dtype in _BYTES and y.dtype in _BYTES):
        raise TileTypeError(f"x and y must have the same dtype, not {x.dtype} and {y.dtype}")
    if acc.dtype not in (allowed := _accumulators(x.dtype)):
        raise TileTypeError(
            f"Unsupported acc dtype {acc.dtype} for {x.dtype}",
            hint=f"use {' or '.join(map(str, allowed))}",
        )
    return Tile(_dot(x._value, y._value, acc._value, is_fast or x.dtype is types.tfloat32))


@binary_operator("matmul")
@arithmetic
def matmul(x: Tile, y: Tile, /) -> Tile:
    """`x @ y`, as in NumPy. The result has the dtype of the operands."""
    x, y = unify(operands.tile(x), operands.tile(y, "y"))
    a = ir.reshape(x._value, (1, *x.shape)) if x.ndim == 1 else x._value
    b = ir.reshape(y._value, (*y.shape, 1)) if y.ndim == 1 else y._value
    shape = _product_shape(a, b)
    zero = ir.constant(0, _accumulators(x.dtype)[0]._ir, shape)
    product = _dot(a, b, zero, x.dtype is types.tfloat32)
    rows = x.shape[-2:-1] if x.ndim > 1 else ()
    columns = y.shape[-1:] if y.ndim > 1 else ()
    shape = shape[:-2] + rows + columns
    return convert(Tile(ir.reshape(product, shape)), x.dtype)


def _scaled(x: Tile, scale: Tile, axis: int) -> ir.Value:
    if (x.dtype, scale.dtype) not in _SCALE_BLOCKS:
        raise TileTypeError(f"Unsupported input dtype {x.dtype} with scale dtype {scale.dtype}")
    blocks = _SCALE_BLOCKS[x.dtype, scale.dtype]
    if x.ndim >= 2 and x.ndim == scale.ndim:
        axis %= x.ndim
        before, count, after = scale.shape[:axis], scale.shape[axis], scale.shape[axis + 1 :]
        for block in blocks:
            if x.shape == (*before, count * block, *after):
                factors = ir.reshape(ir.cast(numeric(scale), ir.F32), (*before, count, 1, *after))
                repeated = ir.broadcast(factors, (*before, count, block, *after))
                return ir.cast(numeric(x), ir.F32) * ir.reshape(repeated, x.shape)
    raise TileTypeError(
        f"scales of shape {scale.shape} do not fit a matrix of shape {x.shape}",
        hint=f"each scale covers {' or '.join(map(str, blocks))} elements along K",
    )


@operation
def mma_scaled(x: Tile, x_scale: Tile, y: Tile, y_scale: Tile, /, acc: Tile) -> Tile:
    """`mma` in float32, after each run of elements along K is multiplied by its scale."""
    x, x_scale, y, y_scale, acc = map(operands.tile, (x, x_scale, y, y_scale, acc))
    if (x.dtype, x_scale.dtype) != (y.dtype, y_scale.dtype):
        raise TileTypeError("x and y must have the same dtype, and so must their scales")
    if acc.dtype is not float32:
        raise TileTypeError(f"Unsupported acc dtype {acc.dtype}", hint="use float32")
    # A scaled element has at most 6 significant bits, which tfloat32 holds.
    return Tile(_dot(_scaled(x, x_scale, -1), _scaled(y, y_scale, -2), acc._value, is_reduced=True))
