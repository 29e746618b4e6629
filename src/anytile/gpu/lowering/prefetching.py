"""In: thread IR. Out: the same, whose loops load an iteration ahead, into registers.

This hides the latency of loads that no channel holds: a row of a loop over rows, the scales between
dots, or the indices of a gather. It takes only loads of arrays that never change.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from anytile import ir, passes
from anytile.errors import Location
from anytile.gpu.thread_ir import WORD_BYTES, Space
from anytile.gpu.tiles.loops import address_slice

_LONGEST_CHAIN = 3  # of loads that give each other's addresses


def prefetch_loads(function: ir.Function, registers: int, uses_l2: bool) -> None:
    """Works in place, on innermost loops. Each may take so many `registers` for it.

    If it `uses_l2`, the loads that get no registers are prefetched into L2.
    """
    for block in (function.body, *(x for op in function.body.walk() for x in op.regions)):
        for loop in [op for op in block.ops if op.name == "for" and _is_innermost(op)]:
            left = registers
            if uses_l2:
                chosen = _choose(loop, left)
                _prefetch_l2(loop, [op for op in _streamed(loop) if op not in chosen])
            for _ in range(_LONGEST_CHAIN):
                if not (loads := _choose(loop, left)):
                    break
                left -= _registers(loads)
                at = block.ops.index(loop)
                block.ops[at:at] = _rotate(loop, loads)
                passes.remove_dead_code(function)


def _is_innermost(loop: ir.Op) -> bool:
    """Of the loops that read global memory."""
    inner = (x for op in loop.nested() if op.name == "for" for x in op.nested())
    may_stop = any(op.name in ("while", "halt") for op in loop.nested())
    return not may_stop and not any(op.attrs.get("space") is Space.GLOBAL for op in inner)


def _is_read_only(op: ir.Op) -> bool:
    return op.name == "thread_load" and op.attrs["read_only"]


def _can_repeat(op: ir.Op) -> bool:
    return ir.OPERATIONS[op.name].effect == "none" or _is_read_only(op)


def _registers(loads: Sequence[ir.Op]) -> int:
    return sum(-(-x.dtype.size // WORD_BYTES) for op in loads for x in op.results)


def _choose(loop: ir.Op, registers: int) -> list[ir.Op]:
    """The smallest tiles that fit. A load of another's address waits for its own turn."""
    (body,) = loop.regions
    tiles: dict[Location | None, list[ir.Op]] = defaultdict(list)
    for op in filter(_is_read_only, body.ops):
        tiles[op.location].append(op)
    used = {x for op in body.walk() for x in op.operands} if tiles else set()
    chosen: list[ir.Op] = []
    for tile in sorted(tiles.values(), key=_registers):
        loads = [op for op in tile if not used.isdisjoint(op.results)]
        if _registers([*chosen, *loads]) <= registers:
            chosen += loads if all(map(_can_repeat, address_slice(loop, loads)[0])) else ()
    addresses = {x for op in address_slice(loop, chosen)[0] for x in op.operands}
    return [op for op in chosen if addresses.isdisjoint(op.results)]


def _streamed(loop: ir.Op) -> Iterator[ir.Op]:
    """The loads of vectors whose addresses need only arithmetic on the loop's index."""
    (body,) = loop.regions
    changing, unknown = {body.params[0]}, {*body.params[1:]}
    for op in body.ops:
        is_known = unknown.isdisjoint(op.operands)
        if not changing.isdisjoint(op.operands):
            changing.update(op.results)
            is_global = op.name == "thread_load" and op.attrs["space"] is Space.GLOBAL
            if is_known and is_global and _registers([op]) > 1:
                yield op
        if not is_known or ir.OPERATIONS[op.name].effect != "none":
            unknown.update(op.results)


def _prefetch_l2(loop: ir.Op, loads: Sequence[ir.Op]) -> None:
    """Asks for what `loads` will read in the next iteration, once this one's have started."""
    if not loads:
        return
    (body,), (_, stop, step) = loop.regions, loop.operands[:3]
    ahead, index = ir.Function("ahead", ()), body.params[0]
    with ir.building(ahead):
        exists, values = ir.range_continues(index, stop, step), {index: index + step}
        for op in address_slice(loop, loads)[0]:
            ir.set_location(op.location)
            operands = [values.get(x, x) for x in op.operands]
            if op in loads:
                ir.emit("prefetch_l2", [operands[0], operands[1] & exists])
            else:
                copy = ir.emit(op.name, operands, [x.type for x in op.results], **op.attrs)
                values.update(zip(op.results, copy.results, strict=True))
    at = body.ops.index(loads[-1]) + 1
    body.ops[at:at] = ahead.body.ops


def _rotate(loop: ir.Op, loads: Sequence[ir.Op]) -> list[ir.Op]:
    """Makes `loop` carry what `loads` give. Gives the first iteration's, to go before it."""
    (body,), (start, stop, step, *initial) = loop.regions, loop.operands
    ops, state = address_slice(loop, loads)
    loaded = [x for op in loads for x in op.results]

    def load(index: ir.Value, exists: ir.Value, given: ir.Values) -> list[ir.Value]:
        """Gives the loaded values, and then the state for the iteration after."""
        values = dict(zip([body.params[1 + i] for i in state], given, strict=True))
        values[body.params[0]] = index
        for op in ops:
            ir.set_location(op.location)
            operands = [values.get(x, x) for x in op.operands]
            if op.name == "thread_load":
                operands[1] &= exists
            copy = ir.emit(op.name, operands, [x.type for x in op.results], **op.attrs)
            values.update(zip(op.results, copy.results, strict=True))
        return [values.get(x, x) for x in (*loaded, *(body.results[i] for i in state))]

    before, top, index = ir.Function("before", ()), ir.Function("top", ()), body.params[0]
    with ir.building(before):
        first = load(start, ir.range_is_entered(start, stop, step), [initial[i] for i in state])
    params = [ir.Value(x.dtype) for x in first]
    with ir.building(top):
        following = load(index + step, ir.range_continues(index, stop, step), params[len(loaded) :])

    carried = dict(zip(loaded, params, strict=False))
    for op in body.walk():
        op.operands = tuple(carried.get(x, x) for x in op.operands)
    for block in (body, *(x for op in body.walk() for x in op.regions)):
        block.results = [carried.get(x, x) for x in block.results]
    body.ops[:0] = top.body.ops
    body.params += params
    body.results += following
    loop.operands += tuple(first)
    loop.results += tuple(ir.Value(x.dtype, (), loop) for x in first)
    return before.body.ops
