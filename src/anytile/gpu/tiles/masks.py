"""Skips the mask on a dot's result in the iterations where it hides nothing.

In attention those are all but the last few, and the mask costs as much as the rest of the softmax.
A few scalar comparisons of the tile's corners decide.
"""

from typing import NamedTuple

from anytile import ir, passes
from anytile.gpu.thread_ir import Among
from anytile.gpu.tiles.static import STATIC

_LEAST_ELEMENTS = 16  # for each thread, to be worth a branch
_WIDEST_SPREAD = 1 << 30
_DOTS = ("dot", "dot_start", "dot_wait")


def mask_after_dots(function: ir.Function) -> ir.Function:
    """In: `dot(a, b, where(mask, 0, c))`. Out: the dot starts from zero, and `c` is added after."""
    dots = (op for op in function.body.walk() if op.name == "dot")
    masked = {op: found for op in dots if (found := _masked_start(op))}

    class Moving(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
            if op not in masked:
                return super().rewrite(op, operands)
            (a, b, start), (mask, *sides) = operands, masked[op].operands
            view = op.operands[2].defined_by("broadcast_in_dim")
            axes = view.attrs["axes"] if view else range(len(start.shape))
            total = ir.dot(a, b, ir.constant(0, *start.type), **op.attrs)
            results = (total if ir.equals(x, 0) else total + ir.compact(x, ()) for x in sides)
            return [ir.select(ir.broadcast_in_dim(self[mask], start.shape, axes), *results)]

    return passes.remove_dead_code(Moving(function).run()) if masked else function


def _masked_start(dot: ir.Op) -> ir.Op | None:
    start = dot.operands[2]
    view = start.defined_by("broadcast_in_dim")
    choice = (view.operands[0] if view else start).defined_by("select")
    if not choice or start.dtype is not ir.F32:
        return None
    mask, *sides = choice.operands
    if not all(isinstance(x, ir.Constant) for x in sides) or not any(
        ir.equals(x, 0) for x in sides
    ):
        return None
    with ir.building(ir.Function("trial", [])):
        is_decided = _is_everywhere(mask, ir.equals(sides[0], 0)) is not ir.FALSE
    return choice if is_decided else None


def skip_idle_masks(function: ir.Function, threads: int) -> ir.Function:
    """Changes `function` in place. It follows pipelining, which a branch in a loop would hinder."""
    from_dots: set[ir.Value] = set()
    masks: dict[ir.Op, bool] = {}
    for op in function.body.walk():
        if op.name in _DOTS or (op.name in ir.ELEMENTWISE and from_dots.intersection(op.operands)):
            from_dots.add(op.result)
            if op.name == "select" and op.result.count >= _LEAST_ELEMENTS * threads:
                _, a, b = op.operands
                if _is_hidden(b, a) or _is_hidden(a, b):
                    masks[op] = _is_hidden(b, a)
    if masks:
        with ir.building(function):
            _add_branches(function.body, masks)
    return passes.remove_dead_code(function) if masks else function


def keep_mask_branches(function: ir.Function, threads: int) -> ir.Function:
    """In place, for a kernel's own branch around a mask, which would be flattened into it."""

    def visit(block: ir.Block) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            for region in op.regions:
                with ir.inside(region):
                    visit(region)
            if (select := _only_masks(op)) and select.result.count >= _LEAST_ELEMENTS * threads:
                block.ops += [x for x in op.regions[0].ops if x is not select]
                is_idle, op.operands = ~op.operands[0], select.operands
                _make_optional(op, is_idle, True)
            block.ops.append(op)

    with ir.building(function):
        visit(function.body)
    return function


def _only_masks(op: ir.Op) -> ir.Op | None:
    """The `select` of a branch that otherwise leaves its tile as it is."""
    if op.name != "if" or len(op.results) != 1 or op.regions[1].ops:
        return None
    then, (plain,) = op.regions[0], op.regions[1].results
    select = then.results[0].defined_by("select")
    is_pure = all(x.name in STATIC for x in then.ops)
    if not (select and is_pure and then.ops[-1:] == [select] and select.operands[1] is plain):
        return None
    return select if isinstance(select.operands[2], ir.Constant) else None


def _is_hidden(x: ir.Value, plain: ir.Value) -> bool:
    """Whether `x` is what a mask makes of the elements of `plain` that it hides."""
    shift = x.defined_by("add")
    is_shifted = shift and shift.operands[0] is plain and isinstance(shift.operands[1], ir.Constant)
    return bool(is_shifted) or isinstance(x, ir.Constant)


def _add_branches(block: ir.Block, masks: dict[ir.Op, bool]) -> None:
    """`masks` has the value of each one's condition in the elements that it leaves alone."""
    ops, block.ops = block.ops, []
    for op in ops:
        for region in op.regions:
            with ir.inside(region):
                _add_branches(region, masks)
        if op in masks:
            ir.set_location(op.location)
            if (is_idle := _is_everywhere(op.operands[0], masks[op])) is not ir.FALSE:
                _make_optional(op, is_idle, masks[op])
        block.ops.append(op)


def _make_optional(select: ir.Op, is_idle: ir.Value, is_shown: bool) -> None:
    """It becomes a loop of at most one iteration. Arithmetic is hoisted out of an `if`."""
    mask, *sides = select.operands
    plain, hidden = sides if is_shown else sides[::-1]
    body = ir.Block([(ir.I32, ()), plain.type])
    with ir.inside(body) as (_, x):
        ir.emit("thread_barrier", among=Among.WARP)  # a branch with no effect becomes a `select`
        hidden = x + hidden.op.operands[1] if hidden.op else hidden
        body.results = [ir.select(mask, x, hidden) if is_shown else ir.select(mask, hidden, x)]
    bounds = ir.constant(0, ir.I32), ir.cast(~is_idle, ir.I32), ir.constant(1, ir.I32)
    select.name, select.operands, select.regions = "for", (*bounds, plain), (body,)


def restore_branches(function: ir.Function) -> None:
    """Makes those loops branches, in place in thread IR, once nothing would hoist from them."""
    for loop in [op for op in function.body.walk() if _is_optional(op)]:
        (start, count, _, *initial), (body,) = loop.operands, loop.regions
        given = dict(zip(body.params, [start, *initial], strict=True))
        for op in body.ops:
            op.operands = tuple(given.get(x, x) for x in op.operands)
        body.params, body.results = [], [given.get(x, x) for x in body.results]
        skipped = ir.Block()
        skipped.results = initial
        assert count.op
        loop.name, loop.operands, loop.regions = "if", count.op.operands, (body, skipped)


def _is_optional(op: ir.Op) -> bool:
    count = op.operands[1].defined_by("cast") if op.name == "for" else None
    if not count or count.operands[0].dtype is not ir.BOOL:
        return False
    others = [x for x in op.nested() if ir.OPERATIONS[x.name].effect != "none"]
    return [x.attrs.get("among") for x in others] == [Among.WARP] and ir.equals(op.operands[0], 0)


class _Spread(NamedTuple):
    """The elements of a tile are `least` plus up to `width`, in arithmetic that may wrap."""

    least: ir.Value
    width: int
    is_valid: ir.Value = ir.TRUE

    @property
    def greatest(self) -> ir.Value:
        return self.least + self.width

    @property
    def is_in_order(self) -> ir.Value:
        return self.is_valid & (self.least <= self.greatest)

    def times(self, factor: int) -> "_Spread":
        first = self.least if factor >= 0 else self.greatest
        return _Spread(first * factor, self.width * abs(factor), self.is_valid)


def _spread(x: ir.Value) -> _Spread | None:
    if not x.dtype.is_integer or x.dtype.bits < 32:
        return None
    if ir.is_uniform(x) and not (x.shape and x.count == 1):
        return _Spread(ir.compact(x, ()), 0)
    if not (op := x.defined_by("iota", "broadcast_in_dim", "add", "sub", "mul", "cast")):
        return None
    if op.name == "iota":
        return _Spread(ir.constant(0, x.dtype), x.count - 1)
    if not (a := _spread(op.operands[0])) or op.name == "broadcast_in_dim":
        return a
    if op.name == "cast":
        is_valid = a.is_in_order if op.operands[0].dtype.bits < x.dtype.bits else a.is_valid
        return (
            None if op.attrs["saturate"] else _Spread(ir.cast(a.least, x.dtype), a.width, is_valid)
        )
    if op.name == "mul":
        factor = op.operands[1]
        found = a.times(int(factor.value)) if isinstance(factor, ir.Constant) else None
    elif b := _spread(op.operands[1]):
        least = a.least + b.least if op.name == "add" else a.least - b.greatest
        found = _Spread(least, a.width + b.width, a.is_valid & b.is_valid)
    else:
        found = None
    return found if found and found.width < _WIDEST_SPREAD else None


def _is_everywhere(mask: ir.Value, wanted: bool) -> ir.Value:
    """Builds a scalar that is true only if every element of `mask` is `wanted`."""
    if ir.is_uniform(mask) and not (mask.shape and mask.count == 1):
        return ir.compact(mask, ()) if wanted else ~ir.compact(mask, ())
    if not (op := mask.defined_by("broadcast_in_dim", "not", "and", "or", "lt", "le")):
        return ir.FALSE
    if op.name in ("broadcast_in_dim", "not"):
        return _is_everywhere(op.operands[0], wanted != (op.name == "not"))
    if op.name in ("and", "or"):
        first, second = (_is_everywhere(x, wanted) for x in op.operands)
        return first & second if wanted == (op.name == "and") else first | second
    low, high = map(_spread, op.operands if wanted else op.operands[::-1])
    if not (low and high):
        return ir.FALSE
    name = "lt" if wanted == (op.name == "lt") else "le"
    return ir.elementwise(name, low.greatest, high.least) & low.is_in_order & high.is_in_order
