"""In: gathers, whose offsets and masks are tiles. Out: views, along every axis that allows one.

An access that is a view only under guards becomes `if guards: view, else: gather`.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace

from anytile import ir
from anytile.passes.affine import Affine, Box, Reason, guard, merged

# These are affine on most tiles but not all: `offsets % n` is, unless the tile crosses n.
_SPECULATED = ("rem", "idiv", "min", "max", "select")


def raise_views(function: ir.Function) -> ir.Function:
    """What speculation leaves in its fallback is then raised as far as it goes without."""
    indexing = indexing_operations(function)
    if any(op.name in _SPECULATED for op in indexing):
        function = Raiser(function, indexing, speculates=True).run()
        indexing = indexing_operations(function)
    return Raiser(function, indexing, speculates=False).run()


def indexing_operations(function: ir.Function) -> set[ir.Op]:
    """The operations on integer and boolean tiles that offsets and masks are computed by."""
    found: set[ir.Op] = set()
    for op in reversed(list(function.body.walk())):
        if op in found or op.name in ir.ACCESSES:
            sources = op.operands if op in found else op.operands[2:4]
            tiles = (x for x in sources if x.dtype.is_integer or x.dtype is ir.BOOL)
            found |= {x.op for x in tiles if x.op and x.op.name in RULES and not ir.is_uniform(x)}
    return found


def _load_once(view: ir.Access, fill: ir.Value, load: ir.Op) -> ir.Value:
    """Along an axis on which every lane reads the same element, one lane reads it."""
    kept = [
        axis
        for axis, size in enumerate(view.shape)
        if size == 1
        or axis in view.gathered_axes
        or not all(
            map(ir.equals, (view.strides[axis], view.lows[axis], view.highs[axis]), (0, 0, size))
        )
    ]
    base = ir.compact(view.base, kept) if view.base.shape else view.base
    tiles = ir.compact(view.offsets, kept), ir.compact(view.mask, kept)
    scalars = [x[axis] for x in (view.strides, view.lows, view.highs) for axis in kept]
    operands = [base, view.start, *tiles, *scalars, fill]
    loaded = ir.emit("load", operands, [(fill.dtype, tiles[0].shape)], **load.attrs).result
    return ir.broadcast_in_dim(loaded, view.shape, kept)


class Raiser(ir.Rewriter):
    """`forms` has each indexing tile's form, or why it has none, as `RULES` gives it."""

    def __init__(self, function: ir.Function, indexing: set[ir.Op], speculates: bool) -> None:
        super().__init__(function)
        self.indexing = indexing
        self.speculates = speculates
        self.forms: dict[ir.Value, Affine | Box | Reason] = {}

    def affine(self, old: ir.Value) -> Affine:
        return form if isinstance(form := self.forms.get(old), Affine) else Affine.of(self[old])

    def box(self, old: ir.Value) -> Box:
        return form if isinstance(form := self.forms.get(old), Box) else Box.of(self[old])

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name in ir.ACCESSES:
            return self.raise_access(op, operands)
        if op in self.indexing:
            self.forms[op.result] = RULES[op.name](self, op, *op.operands)
        return super().rewrite(op, operands)

    def raise_access(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        old, (access, data) = ir.Access.split(op.operands)[0], ir.Access.split(operands)
        offsets, box = self.affine(old.offsets), self.box(old.mask)
        if op.name != "load" and all(ir.equals(x, 0) for x in (*access.strides, *offsets.strides)):
            box = Box.of(access.mask)  # a pure scatter's bounds would cost more than they save
        guards = merged(offsets.guards, box.guards)
        original = functools.partial(super().rewrite, op, operands)
        if self.speculates and not any(x.op and x.op.attrs["speculative"] for x in guards):
            return original()

        def bounds(
            given: ir.Values, found: dict[int, ir.Value], tighter: Callable[..., ir.Value]
        ) -> ir.Values:
            return [
                ir.cast(ir.clamp(tighter(found[k], ir.as_i64(x)), 0, access.shape[k]), ir.I32)
                if k in found
                else x
                for k, x in enumerate(given)
            ]

        def raised() -> ir.Values:
            view = ir.Access(
                access.base,
                access.start + offsets.origin,
                offsets.rest,
                box.rest,
                tuple(map(operator.add, access.strides, offsets.strides)),
                tuple(bounds(access.lows, box.lows, ir.maximum)),
                tuple(bounds(access.highs, box.highs, ir.minimum)),
            )
            if op.name == "load" and not op.attrs["volatile"]:
                return [_load_once(view, data[0], op)]
            types = [x.type for x in op.results]
            return ir.emit(op.name, [*view.operands, *data], types, **op.attrs).results

        return ir.if_(functools.reduce(operator.and_, guards, ir.TRUE), raised, original)

    def _iota(self, op: ir.Op) -> Affine:
        zero = Affine.of(ir.constant(0, *op.result.type))
        return replace(zero, strides=(ir.constant(1, op.result.dtype),))

    def _broadcast_in_dim(self, op: ir.Op, x: ir.Value) -> Affine | Box | Reason:
        form = self.box(x) if x.dtype is ir.BOOL else self.affine(x)
        return form.broadcast_in_dim(op.result.shape, op.attrs["axes"])

    def _reshape(self, op: ir.Op, x: ir.Value) -> Affine | Reason:
        if x.dtype is ir.BOOL:
            return "reshapes a mask"
        return self.affine(x).reshaped(op.result.shape)

    def _linear(self, op: ir.Op, *operands: ir.Value) -> Affine:
        first, *others = map(self.affine, operands)
        return first.map(functools.partial(ir.elementwise, op.name), *others)

    def _mul(self, op: ir.Op, a: ir.Value, b: ir.Value) -> Affine | Reason:
        tile, factor = sorted(map(self.affine, (a, b)), key=lambda form: form.is_uniform)
        if not factor.is_uniform:
            return "multiplies two tiles"
        return tile.map(lambda x: x * factor.origin).guarded(factor.guards)

    def _shl(self, op: ir.Op, a: ir.Value, b: ir.Value) -> Affine | Reason:
        if not ir.is_uniform(b):
            return "shifts by a tile"
        factor = ir.constant(1, a.dtype) << ir.compact(self[b], ())
        return self.affine(a).map(lambda x: x * factor)

    def _cast(self, op: ir.Op, x: ir.Value) -> Affine | Reason:
        to = op.result.dtype
        if not (x.dtype.is_integer and to.is_integer):
            return f"converts {x.dtype} to {to}"
        if op.attrs["saturate"]:
            return "saturates"
        form = self.affine(x).exact() if to.bits > x.dtype.bits else self.affine(x)
        return form.map(lambda part: ir.cast(part, to))

    def _select(self, op: ir.Op, condition: ir.Value, a: ir.Value, b: ir.Value) -> Affine | Reason:
        if a.dtype is ir.BOOL:
            return "chooses between masks"
        if ir.is_uniform(condition):
            pick = functools.partial(ir.select, ir.compact(self[condition], ()))
            return self.affine(a).map(pick, self.affine(b))
        if not ir.is_uniform(b):
            return "chooses lane by lane between two tiles"
        return self.in_interior(self.box(condition), a)

    def _extreme(self, op: ir.Op, *operands: ir.Value) -> Affine | Reason:
        tile, limit = sorted(operands, key=ir.is_uniform)
        if not ir.is_uniform(limit):
            return f"takes the {op.name} of two tiles"
        low, high = (tile, limit) if op.name == "min" else (limit, tile)
        return self.in_interior(Box.below(self.affine(low), self.affine(high), True), tile)

    def hoping(self, condition: ir.Value, form: Affine) -> Affine | Reason:
        if not self.speculates and condition is not ir.TRUE:
            return "has a stride only on some tiles"
        return form.guarded(guard(condition, speculative=True))

    def in_interior(self, box: Box | Reason, value: ir.Value) -> Affine | Reason:
        if isinstance(box, Reason):
            return box
        if not ir.equals(box.rest, 1):
            return "chooses by a mask that is not a range"
        return self.hoping(box.is_full(), self.affine(value).guarded(box.guards))

    def _division(self, op: ir.Op, a: ir.Value, b: ir.Value) -> Affine | Reason:
        """Speculates that every lane has the quotient of the least."""
        form = self.affine(a)
        if not (form.is_pure and ir.is_uniform(b)):
            return "divides by a tile" if form.is_pure else "divides a tile that has no stride"
        exact, divisor = form.exact(), ir.as_i64(ir.compact(self[b], ()))
        low, high = exact.extremes()
        reach = replace(exact, origin=ir.as_i64(0)).extremes()
        if ((width := reach[1] - reach[0]) < divisor) is ir.FALSE:
            return "divides lanes that lie further apart than the divisor"
        quotient = ir.quotient(low, divisor)
        alike = high - quotient * divisor < divisor
        if isinstance(width, ir.Constant):  # this implies the above, and a launch can prove it
            within = (1 << width.value.bit_length()) - 1
            alike |= ir.equal(low & within, 0) & ir.equal(divisor & within, 0)
        alike &= (low >= 0) & (divisor > 0)
        unsigned = ir.integer_type(a.dtype.bits, signed=False)  # it divides faster than i64
        least = ir.elementwise(op.name, ir.cast(low, unsigned), ir.cast(divisor, unsigned))
        if op.name == "idiv":
            form = Affine.of(ir.broadcast(ir.cast(least, a.dtype), a.shape))
        else:
            form = replace(form, origin=ir.cast(least, a.dtype) - ir.cast(reach[0], a.dtype))
        return self.hoping(alike, form.guarded(exact.guards))

    def _below(self, op: ir.Op, a: ir.Value, b: ir.Value) -> Box | Reason:
        if not a.dtype.is_integer:
            return f"compares {a.dtype} values"
        return Box.below(self.affine(a), self.affine(b), or_equal=op.name != "lt")

    def _eq(self, op: ir.Op, a: ir.Value, b: ir.Value) -> Box | Reason:
        below, above = self._below(op, a, b), self._below(op, b, a)
        if isinstance(below, Reason):
            return below
        return above if isinstance(above, Reason) else below & above

    def _and(self, op: ir.Op, a: ir.Value, b: ir.Value) -> Box | Reason:
        return self.box(a) & self.box(b) if a.dtype is ir.BOOL else "masks bits out"


RULES: dict[str, Callable[..., Affine | Box | Reason]] = {
    "iota": Raiser._iota,
    "broadcast_in_dim": Raiser._broadcast_in_dim,
    "reshape": Raiser._reshape,
    **dict.fromkeys(("add", "sub", "neg"), Raiser._linear),
    "mul": Raiser._mul,
    "shl": Raiser._shl,
    "cast": Raiser._cast,
    "select": Raiser._select,
    **dict.fromkeys(("min", "max"), Raiser._extreme),
    **dict.fromkeys(("idiv", "rem"), Raiser._division),
    **dict.fromkeys(("lt", "le"), Raiser._below),
    "eq": Raiser._eq,
    "and": Raiser._and,
}
