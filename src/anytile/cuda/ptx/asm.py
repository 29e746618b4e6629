"""Builds inline PTX for LLVM, from a text and the values that it names."""

from collections.abc import Sequence

from anytile import ir


def _constraint(dtype: ir.DType) -> str:
    special = {ir.BOOL: "b", ir.F32: "f", ir.F64: "d"}
    return special.get(dtype) or {2: "h", 4: "r", 8: "l"}[dtype.size]


def asm(
    text: str,
    inputs: ir.Values = (),
    outputs: Sequence[ir.DType] = (),
    *,
    pure: bool = False,
    initial: ir.Values = (),
) -> ir.Values:
    """In `text`, the outputs are numbered first. `initial` is what they hold beforehand."""
    parts = [f"={_constraint(dtype)}" for dtype in outputs]
    parts += [*(_constraint(x.dtype) for x in inputs), *map(str, range(len(initial)))]
    operands, types = [*inputs, *initial], [(dtype, ()) for dtype in outputs]
    return ir.emit(
        "asm", operands, types, text=text, constraints=",".join(parts), volatile=not pure
    ).results


def predicated(
    text: str,
    address: ir.Value,
    live: ir.Value,
    values: ir.Values,
    outputs: Sequence[ir.DType] = (),
    initial: ir.Values = (),
) -> ir.Values:
    """`text` has `[]` for the address. The values are numbered straight after the outputs."""
    at = len(outputs) + len(values)
    text = text.replace("[]", f"[${at}]")
    if live is ir.TRUE:
        return asm(text, [*values, address], outputs)
    return asm(f"@${at + 1} {text}", [*values, address, live], outputs, initial=initial)


def special(name: str, dtype: ir.DType = ir.U32) -> ir.Value:
    return asm(f"mov.u32 $0, {name};", (), [dtype], pure=True)[0]


def in_block(address: ir.Value, rank: ir.Value) -> ir.Value:
    """The same place in the shared memory of one of the cluster's blocks."""
    return asm("mapa.shared::cluster.u32 $0, $1, $2;", [address, rank], [ir.U32], pure=True)[0]


def listed(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


def listed_if_many(first: int, count: int) -> str:
    return listed(first, count) if count > 1 else f"${first}"
