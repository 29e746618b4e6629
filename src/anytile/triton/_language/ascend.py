"""What the Ascend dialect adds. Its hints place work on an NPU's units, so they go unused."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language import libdevice, memory, shapes
from anytile.triton._language.casts import convert, integer, scalar_integer, truth
from anytile.triton._language.operators import add
from anytile.triton._language.tensors import (
    Ints,
    Operand,
    Operands,
    as_axis,
    as_shape,
    as_tuple,
    builtin,
    method,
    rearranged,
    tensor,
)


def _windows(
    x: tensor, offsets: Operands, sizes: Ints, strides: Ints
) -> list[tuple[ir.Value, int, int]]:
    """The start, size and step along each axis."""
    parts = as_tuple(offsets), as_shape(sizes), as_shape(strides)
    if any(len(part) != len(x.shape) for part in parts):
        raise CompileError(
            f"a slice of {x} needs {len(x.shape)} offsets, sizes and strides",
            hint="give one of each for every axis",
        )
    starts = [ir.cast(scalar_integer(n, "an offset"), ir.I32, saturate=True) for n in parts[0]]
    return list(zip(starts, parts[1], parts[2], strict=True))


@method
def extract_slice(ful: tensor, offsets: Operands, sizes: Ints, strides: Ints) -> tensor:
    """The tile of shape `sizes` that starts at `offsets` in `ful`, and steps by `strides`."""
    windows, shape = _windows(ful, offsets, sizes, strides), as_shape(sizes)
    at = [ir.coordinates(shape, i) * step + start for i, (start, _, step) in enumerate(windows)]
    return rearranged(ful, lambda x: ir.take(x, at))


@method
def insert_slice(ful: tensor, sub: tensor, offsets: Operands, sizes: Ints, strides: Ints) -> tensor:
    """A copy of `ful`, with `sub` in the place that `extract_slice` would read."""
    inside, at = ir.TRUE, []
    for axis, (start, size, step) in enumerate(_windows(ful, offsets, sizes, strides)):
        distance = ir.coordinates(ful.shape, axis) - start
        at.append(ir.quotient(distance, step))
        inside &= (distance >= 0) & (at[-1] < size) & ir.equal(at[-1] * step, distance)
    part = shapes.reshape(convert(sub, ful.dtype), sizes)
    return shapes.pick(inside, rearranged(part, lambda x: ir.take(x, at)), ful)


@method
def get_element(src: tensor, indice: Operands) -> tensor:
    """The scalar at `indice`, which has an index for each axis."""
    ones = (1,) * len(src.shape)
    return shapes.item(extract_slice(src, indice, ones, ones))


@builtin
def signbit(arg0: Operand) -> tensor:
    """Whether the sign bit is set: a boolean, where CUDA's is an int32."""
    return tensor(truth(libdevice.FUNCTIONS["signbit"](arg0)))


@builtin
def compile_hint(ptr: object, hint_name: str, hint_val: object = None) -> None:
    """A hint for an NPU's compiler, which goes unused."""


@builtin
def multibuffer(src: tensor, size: int) -> None:
    """Asks an NPU to keep `size` buffers for `src`. It goes unused."""


@contextmanager
def scope(core_mode: str | None = None, **hints: object) -> Iterator[None]:
    """A `with` block for one kind of an NPU's cores. Its statements run as any others do."""
    yield


@builtin
def index_select_simd(
    src: tensor,
    dim: int,
    index: tensor,
    src_shape: Sequence[Operand],
    src_offset: Sequence[Operand],
    read_shape: Sequence[Operand],
) -> tensor:
    """Reads a box of a dense array, with `index` in place of its range along `dim`.

    The box is clipped to `src_shape` along the other axes.
    """
    picked, rows = as_axis(dim, len(src_shape)), integer(index, "the index")
    shape = as_shape((*read_shape[:picked], rows.count, *read_shape[picked + 1 :]))
    offsets: ir.Value = ir.constant(0, ir.I64)
    live = ir.TRUE
    for axis, bounds in enumerate(zip(src_offset, src_shape, strict=True)):
        start, size = (ir.cast(scalar_integer(x, "an offset or size"), ir.I64) for x in bounds)
        if axis == picked:
            at = ir.broadcast_in_dim(
                ir.cast(ir.reshape(rows, (rows.count,)), ir.I64), shape, (axis,)
            )
        else:
            at = ir.coordinates(shape, axis, ir.I64) + start
            live &= (at >= 0) & (at < size)
        offsets = offsets * size + at
    return memory.load(add(src, tensor(offsets)), tensor(live))
