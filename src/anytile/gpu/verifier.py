"""Checks what each level of IR promises, beyond the rules of its single operations."""

from collections.abc import Callable, Collection, Hashable, Iterable

from anytile import ir
from anytile.gpu import block_ir, thread_ir
from anytile.gpu.block_ir import IN_SHARED_MEMORY, DotOperand, result_bits, source_bits
from anytile.gpu.linear_layout import Layout, bits_below

_TILE_ACCESSES = ("load", "store", "atomic", "scratch", "address", "barrier")


def verify_block_ir(function: ir.Function, thread_operations: Collection[str]) -> None:
    """For a function that is laid out. `thread_operations` are the target's own."""
    foreign = {*thread_ir.OPERATIONS, *thread_operations, "dot"}
    ir.verify(function, {"vector"})
    _check(function, lambda op: op.name not in foreign, "is not of block IR")
    _check(function, _has_right_layouts, "has the wrong layouts")


def verify_thread_ir(function: ir.Function, block_operations: Collection[str]) -> None:
    foreign = {*block_ir.OPERATIONS, *block_operations, *_TILE_ACCESSES}

    def is_of_one_thread(op: ir.Op) -> bool:
        return op.name not in foreign and not any(x.shape for x in (*op.operands, *op.results))

    ir.verify(function)
    _check(function, is_of_one_thread, "is not of thread IR")


def _check(function: ir.Function, rule: Callable[[ir.Op], bool], fault: str) -> None:
    for op in function.body.walk():
        if not rule(op):
            raise ir.InvalidIR(f"internal error: {op.name} {fault}", op.location)


def _layouts(values: Iterable[ir.Value]) -> list[Hashable]:
    return [x.layout for x in values if x.shape]


def _is_in_registers(x: ir.Value) -> bool:
    return isinstance(x.layout, Layout) and x.layout.bits == bits_below(x.count)


def _has_right_layouts(op: ir.Op) -> bool:
    operands, results = _layouts(op.operands), _layouts(op.results)
    tiles = [x for x in (*op.operands, *op.results) if x.shape]
    if op.name == "shared_tile":
        return results == [IN_SHARED_MEMORY]
    if op.name in ("convert_layout", "to_dot_operand"):
        source, target = tiles
        is_placed = isinstance(target.layout, DotOperand)
        return (source.layout == IN_SHARED_MEMORY or _is_in_registers(source)) and (
            is_placed if op.name == "to_dot_operand" else _is_in_registers(target)
        )
    if op.name == "dot_start":
        accumulator = op.result.layout
        assert isinstance(accumulator, Layout)
        sides = [DotOperand(i, op.attrs["unit"], op.result.shape, accumulator) for i in range(2)]
        return operands == [*sides, accumulator]
    if op.name == "broadcast_in_dim" and operands == results == [IN_SHARED_MEMORY]:
        return op.operands[0].count == op.result.count
    return all(map(_is_in_registers, tiles)) and _agree(op, operands, results)


def _agree(op: ir.Op, operands: list[Hashable], results: list[Hashable]) -> bool:
    """Whether each thread holds the operands' elements that its results need."""
    if op.name == "broadcast_in_dim" and operands and isinstance(wide := op.result.layout, Layout):
        return operands == [wide.renamed(source_bits(op))]
    if op.name == "reduce" and isinstance(wide := operands[0], Layout):
        return len({*operands}) == 1 and {*results} <= {wide.renamed(result_bits(op))}
    if op.name == "take":  # it goes through shared memory, from any layout
        return len({*_layouts(op.operands[1:]), *results}) <= 1
    if op.name in ("for", "while", "if"):
        yields = op.regions if op.name == "if" else op.regions[-1:]
        lists = [region.results for region in yields]
        if op.name != "if":
            lists += [list(op.operands), *(region.params for region in op.regions)]
        return all(_layouts(values) == results for values in lists)
    return len({*operands, *results}) <= 1
