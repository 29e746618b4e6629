"""What the passes that move or repeat loads need to know about loops, and to tidy after."""

from collections.abc import Sequence

from anytile import ir, passes


def constant_range(start: ir.Value, stop: ir.Value, step: ir.Value) -> range | None:
    """The indices of a `for`, if they are known. A vast range is cut, so that it has a length."""
    bounds = [int(x.value) for x in (start, stop, step) if isinstance(x, ir.Constant)]
    return range(*bounds)[: 1 << 30] if len(bounds) == 3 and bounds[2] else None


def deciding(op: ir.Op) -> Sequence[ir.Value]:
    """The values that say which way a loop or branch goes. Other operations have none."""
    if op.name == "while":
        return op.regions[0].results
    return op.operands[: {"for": 3, "if": 1}.get(op.name, 0)]


def carried_as(op: ir.Op, position: int) -> list[ir.Value]:
    """The values that become a result of a loop or branch, or stand for it inside."""
    back = position - len(op.results)
    found = [] if op.name == "if" else [op.operands[back], *(x.params[back] for x in op.regions)]
    return found + [x.results[back] for x in (op.regions if op.name == "if" else op.regions[-1:])]


def needed_by(roots: Sequence[ir.Op], ops: Sequence[ir.Op]) -> set[ir.Op]:
    """Those of a block's `ops` that are among `roots`, or whose results lead to them."""
    needed = set(roots)
    for op in reversed(ops):
        if op in needed:
            users = [op, *op.nested()]
            results = (x for user in users for region in user.regions for x in region.results)
            needed.update(x.op for x in results if x.op)
            needed.update(x.op for user in users for x in user.operands if x.op)
    return needed.intersection(ops)


def address_slice(loop: ir.Op, loads: Sequence[ir.Op]) -> tuple[list[ir.Op], list[int]]:
    """The operations and carried values that the loads need, in this or any later iteration."""
    (body,) = loop.regions
    state: list[int] = []
    while True:
        updates = [body.results[i] for i in state]
        needed = needed_by([*loads, *(x.op for x in updates if x.op)], body.ops)
        used = {*updates, *(x for op in needed for x in op.operands)}
        wanted = [i for i, x in enumerate(body.params[1:]) if x in used]
        if wanted == state:
            return [op for op in body.ops if op in needed], state
        state = wanted


def polls_of(function: ir.Function) -> list[ir.Op]:
    """The reads by which a program may wait for another, or for the host."""
    if not any(op.name == "while" for op in function.body.walk()):
        return []
    return [op for polls in ir.Waits(function).loops.values() for op in polls]


def may_synchronise(function: ir.Function, ops: Sequence[ir.Op]) -> bool:
    """Whether it could learn that something outside it has written, which takes a strong read."""
    if not any(ir.is_fence(op) or op.attrs.get("volatile") for op in ops):
        return False
    used = passes.use_counts(function.body)
    reads = (op for op in ops if op.name != "store" and (op.name != "atomic" or op.result in used))
    return any(
        op.name == "asm" or ir.is_strong(op) or op.attrs.get("cache") is ir.Cache.GLOBAL
        for op in reads
    )


def read_only_arrays(function: ir.Function) -> set[ir.Value]:
    """The arrays that cannot change while the kernel runs, as far as it could tell."""
    ops = list(function.body.walk())
    if may_synchronise(function, ops):
        return set()
    written = {op.operands[0] for op in ops if op.name in ("store", "atomic", "bulk_store")}
    written |= {op.operands[0] for op in polls_of(function)}
    arrays = [x for x in function.body.params if x.dtype is ir.MEMORY]
    return {x for x in arrays if not any(ir.may_overlap(function, x, y) for y in written)}


def may_load_early(function: ir.Function, loop: ir.Op, loads: Sequence[ir.Op]) -> bool:
    """Whether nothing in the loop can change what `loads` read, or keep them from happening."""
    ops = list(loop.regions[0].walk())
    if any(op.name in ("halt", "scratch") for op in ops):
        return False
    if any(ir.is_fence(op) or op.attrs.get("volatile") for op in ops):
        return read_only_arrays(function).issuperset(op.operands[0] for op in loads)
    written = [op.operands[0] for op in ops if op.name in ("store", "atomic")]
    return not any(ir.may_overlap(function, op.operands[0], x) for op in loads for x in written)


def speculate(function: ir.Function) -> None:
    """Moves arithmetic that needs nothing from inside a branch to just before it, in place."""
    for block in (x for op in function.body.walk() if op.name == "for" for x in op.regions):
        ops: list[ir.Op] = []
        for op in block.ops:
            for region in op.regions if op.name == "if" else ():
                kept: dict[ir.Op, None] = {}
                for inner in region.ops:
                    if ir.OPERATIONS[inner.name].effect == "none" and not any(
                        x.op in kept for x in inner.operands
                    ):
                        ops.append(inner)
                    else:
                        kept[inner] = None
                region.ops = list(kept)
            ops.append(op)
        block.ops = ops
