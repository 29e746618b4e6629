"""Finds the lanes of one store that lose an update, as those of `y[ids] = y[ids] + 1` do.

They read one element and write the same sum to it, so memory does not show that there were two.
Each lane therefore writes its own number first, and sees whether that is still there.
"""

from anytile import ir
from anytile.passes.analysis.flow import carried

# Those that give another result if they are applied to an element twice.
_ACCUMULATING = ("add", "sub", "mul", "fma", "div", "idiv", "xor", "shl", "shr")


def updated_loads(function: ir.Function, store: ir.Op) -> list[ir.Op]:
    """The loads that may have read the old values from which `store` computes its new ones.

    It leaves out those inside a loop or a branch that has ended, as the store cannot see them.
    """
    access, (value,) = ir.Access.split(store.operands)
    seen, pending, loads = set(), [(value, False)], []
    hidden, starts = set[ir.Op](), dict[ir.Value, ir.Value]()  # each carried value's first
    while pending:
        x, accumulates = state = pending.pop()
        if state in seen:
            continue
        seen.add(state)
        if not (op := x.op):
            pending += [(starts[x], accumulates)] if x in starts else []
        elif op.name in ir.ELEMENTWISE or op.name == "undefined":
            pending += [(y, accumulates or op.name in _ACCUMULATING) for y in op.operands]
        elif op.name == "dot":
            pending.append((op.operands[2], True))
        elif op.name in ("if", "for", "while"):
            hidden.update(op.nested())
            bodies, i = op.regions, op.results.index(x)
            if op.name != "if":
                bodies, first = bodies[-1:], carried(op, op.operands)
                starts.update(zip(carried(op, bodies[0].params), first, strict=True))
            pending += [(body.results[i], accumulates) for body in bodies]
        elif op.name == "load" and accumulates and x.dtype is value.dtype and op not in hidden:
            loads.append(op)
    return [op for op in loads if ir.may_overlap(function, access.base, op.operands[0])]


def bits(x: ir.Value) -> ir.Value:
    unsigned = ir.integer_type(8 * x.dtype.size, signed=False)
    return ir.bitcast(x, unsigned) if x.dtype.is_float else ir.cast(x, unsigned)


def same_elements(a: ir.Access, b: ir.Access) -> ir.Value:
    if (a.base, a.start, a.offsets, a.strides) == (b.base, b.start, b.offsets, b.strides):
        return ir.TRUE
    return ir.equal(*(ir.address_of(x.base) + x.lane_offsets() for x in (a, b)))


def overwritten(access: ir.Access, old: ir.Value, new: ir.Value) -> ir.Value:
    """The live lanes that would change an element which another such lane would change too.

    It spoils those elements, so the store itself must follow.
    """
    old = bits(old)
    changes = ir.not_equal(old, bits(new))
    numbers = old + ir.cast(ir.lane_numbers(access.shape) + 1, old.dtype)
    ir.store(access, ir.select(changes, numbers, old))
    held = ir.load(access, old.dtype)
    # A write that is out of bounds is dropped, and leaves what was read before.
    return access.live_lanes() & changes & ir.not_equal(held, numbers) & ir.not_equal(held, old)
