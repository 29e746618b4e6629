"""Inline PTX. What `ptx` can translate runs on every target; the rest goes to the GPU as text."""

from collections.abc import Sequence

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language import dtypes, ptx
from anytile.triton._language.elementwise import repacked, unpacked
from anytile.triton._language.pointers import stored
from anytile.triton._language.state import launch_state
from anytile.triton._language.tensors import (
    Operands,
    as_tuple,
    builtin,
    static_int,
    tensor,
    to_tensor,
)

_REGISTER_BITS = 32


def _per_register(dtype: ir.DType, pack: int) -> int:
    return 1 if dtype is ir.BOOL else min(max(_REGISTER_BITS // dtype.bits, 1), pack)


def _registers(x: ir.Value, pack: int) -> list[ir.Value]:
    """Narrow elements share registers."""
    parts, each = unpacked(x, pack), _per_register(x.dtype, pack)
    return [ptx.concatenated(parts[i : i + each]) for i in range(0, pack, each)]


def _register_types(dtype: ir.DType, pack: int) -> list[ir.DType]:
    each = _per_register(dtype, pack)
    return [dtype if each == 1 else ptx.bits_type(each * dtype.bits)] * (pack // each)


def _is_translatable(
    asm: str, constraints: str, inputs: Sequence[ir.Value], types: Sequence[ir.DType]
) -> bool:
    try:
        with ir.inside(ir.Block()):
            ptx.translate(asm, constraints, inputs, types)
    except ptx.Untranslatable:
        return False
    return True


@builtin
def inline_asm_elementwise(
    asm: str,
    constraints: str,
    args: Operands,
    dtype: dtypes.dtype | tuple[dtypes.dtype, ...],
    is_pure: bool,
    pack: int,
) -> tensor | tuple[tensor, ...]:
    """Runs `asm` on `pack` elements of each argument at a time. Outputs are numbered first."""
    if (pack := static_int(pack, "pack")) < 1 or pack & (pack - 1):
        raise CompileError(f"cannot pack {pack} elements", hint="pack must be a power of 2")
    tensors, results = [*map(to_tensor, as_tuple(args))], [*map(dtypes.as_dtype, as_tuple(dtype))]
    shape = ir.broadcast_shapes((), *(x.shape for x in tensors))
    inputs = [r for x in tensors for r in _registers(ir.broadcast(stored(x, x.dtype), shape), pack)]
    types = [register for x in results for register in _register_types(x._ir, pack)]
    # Earlier PTX may have given each thread its own address, which a translated store would lose.
    is_tainted = launch_state().has_untranslated_ptx and not is_pure
    if is_tainted or not _is_translatable(asm, constraints, inputs, types):
        launch_state().has_untranslated_ptx = True
        shaped = [(x, inputs[0].shape if inputs else ()) for x in types]
        constraints = "".join(constraints.split())
        op = ir.emit("asm", inputs, shaped, text=asm, constraints=constraints, volatile=not is_pure)
        outputs = iter(op.results)
    else:
        outputs = iter(ptx.translate(asm, constraints, inputs, types))
    tiles = []
    for result in results:
        registers = [next(outputs) for _ in _register_types(result._ir, pack)]
        each = _per_register(result._ir, pack)
        parts = [part for x in registers for part in ptx.fields(x, result._ir, each)]
        tiles.append(tensor(repacked(parts, shape), result))
    return tuple(tiles) if isinstance(dtype, tuple) else tiles[0]
