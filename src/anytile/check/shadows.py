"""Shadow tiles, which follow a value lane by lane to say whether it has a fault of some kind.

A shadow is of u8. Zero is clean, and any other number names the `Origin` of the fault. A value that
no fault can reach has none.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from anytile import ir
from anytile.errors import Location
from anytile.passes.analysis.flow import Flow

MOST_ORIGINS = 254


class Origin(NamedTuple):
    location: Location | None
    cause: str  # of an `undefined`, or the name of an operation
    name: str | None  # the buffer's or the array's, or the integer type's


def merged(shadows: Iterable[ir.Value]) -> ir.Value:
    """Faulty where any of them is."""
    return reduce(ir.maximum, [x for x in shadows if not ir.equals(x, 0)] or [clean()])


def clean(shape: ir.Shape = ()) -> ir.Value:
    return ir.constant(0, ir.U8, shape)


def only(lanes: ir.Value, shadow: ir.Value) -> ir.Value:
    return clean() if ir.equals(shadow, 0) else ir.select(lanes, shadow, 0)


def aligns(op: ir.Op) -> bool:
    """Whether an `and` only clears low bits, rather than cutting some out."""
    return isinstance(op.operands[1], ir.Constant) and op.operands[1].value < 0


def address_operands(access: ir.Access) -> ir.Values:
    base = () if ir.is_scratch(access.base) else [access.base]
    return [*base, access.start, access.offsets, *access.strides]


class Shadow(ir.Dispatcher[ir.Values]):
    """Builds shadows beside the copy that `new` makes of a function. `self[old]` gives one."""

    dtype = ir.U8

    def __init__(self, new: ir.Rewriter, tracked: Collection[ir.Value]) -> None:
        self.new = new
        self.tracked = tracked
        self.shadows: dict[ir.Value, ir.Value] = {}
        self.origins: dict[Origin, int] = {}
        self._buffers: dict[ir.Value, ir.Value] = {}  # each scratch buffer's twin

    def __getitem__(self, old: ir.Value) -> ir.Value:
        return self.shadows.get(old) or ir.constant(0, self.dtype, old.shape)

    def of_all(self, olds: Iterable[ir.Value]) -> ir.Value:
        return merged(map(self.__getitem__, olds))

    def follow(self, op: ir.Op, results: ir.Values) -> None:
        if op.name in ("store", "atomic") and op.operands[0] in self._buffers:
            self._write(op)
        elif any(x in self.tracked for x in op.results):
            shadows: ir.Values
            if op.name in ir.ELEMENTWISE:
                of_operands = [self[x] for x in op.operands]
                shadows = [self._elementwise(op, self.new.operands(op), of_operands, results[0])]
            else:
                shadows = self.rules.get(op.name, Shadow._any_other)(self, op)
            self._keep(op.results, shadows)

    def _keep(self, olds: ir.Values, shadows: ir.Values) -> None:
        for old, shadow in zip(olds, shadows, strict=False):
            if old in self.tracked:
                self.shadows[old] = ir.broadcast(shadow, old.shape)

    def _starting(self, lanes: ir.Value, origin: Origin) -> ir.Value:
        if origin not in self.origins and len(self.origins) >= MOST_ORIGINS - 1:
            origin = Origin(None, "", None)
        number = self.origins.setdefault(origin, len(self.origins) + 1)
        return ir.select(lanes, ir.constant(number, ir.U8), 0)

    def _elementwise(
        self, op: ir.Op, xs: ir.Values, shadows: ir.Values, result: ir.Value
    ) -> ir.Value:
        """By default, only a `select` is followed, and then only the side that it takes."""
        return ir.select(xs[0], *shadows[1:])

    def _any_other(self, op: ir.Op) -> ir.Values:
        return [self.of_all(x for x in op.operands if x.shape == y.shape) for y in op.results]

    @ir.rule("attributed")
    def _attributed(self, op: ir.Op) -> ir.Values:
        return [self[op.operands[0]]]

    @ir.rule("broadcast_in_dim")
    def _broadcast_in_dim(self, op: ir.Op) -> ir.Values:
        return [ir.broadcast_in_dim(self[op.operands[0]], op.result.shape, op.attrs["axes"])]

    @ir.rule("reshape")
    def _reshape(self, op: ir.Op) -> ir.Values:
        return [ir.reshape(self[op.operands[0]], op.result.shape)]

    @ir.rule("take")
    def _take(self, op: ir.Op) -> ir.Values:
        x, *indices = op.operands
        taken = ir.take(self[x], [self.new[i] for i in indices]) if x in self.shadows else clean()
        return [merged([taken, self.of_all(indices)])]

    @ir.rule("dot")
    def _dot(self, op: ir.Op) -> ir.Values:
        (a, b, accumulator), shape = map(self.__getitem__, op.operands), op.result.shape
        *batch, rows, columns = range(len(shape))

        def across(x: ir.Value, summed: int, kept: int) -> ir.Value:
            if ir.equals(x, 0):
                return x
            return ir.broadcast_in_dim(ir.reduce_with("max", x, summed), shape, [*batch, kept])

        return [merged([accumulator, across(a, columns, rows), across(b, rows, columns)])]

    @ir.rule("reduce", "scan")
    def _reduce(self, op: ir.Op) -> ir.Values:
        """It is a second operation, so that the first is compiled as it would be unchecked."""
        build: Callable[..., ir.Values] = ir.reduce if op.name == "reduce" else ir.scan
        (region,), shadows = op.regions, [self[x] for x in op.operands]
        if len(shadows) == 1 and [x.name for x in region.ops] in (["add"], ["min"], ["max"]):
            return build(shadows, combine=lambda a, b: [ir.maximum(a[0], b[0])], **op.attrs)
        count = len(shadows)

        def combine(left: ir.Values, right: ir.Values) -> ir.Values:
            xs = dict(zip(region.params, [*left[:count], *right[:count]], strict=True))
            own = dict(zip(region.params, [*left[count:], *right[count:]], strict=True))

            def pairs(olds: ir.Values) -> tuple[ir.Values, ir.Values]:
                values = [xs.get(x) or self.new[x] for x in olds]
                return values, [own.get(x) or self[x] for x in olds]

            for inner in region.ops:
                operands, of_operands = pairs(inner.operands)
                (x,) = ir.Rewriter.rewrite(self.new, inner, operands)
                xs[inner.result] = x
                if operands:
                    own[inner.result] = self._elementwise(inner, operands, of_operands, x)
            return [x for part in pairs(region.results) for x in part]

        return build([*self.new.operands(op), *shadows], combine=combine, **op.attrs)[count:]

    @ir.rule("scratch")
    def _scratch(self, op: ir.Op) -> ir.Values:
        self._buffers[op.result] = ir.scratch(op.attrs["bytes"])
        return []

    def _in_twin(self, op: ir.Op) -> tuple[ir.Access, ir.DType]:
        """Every byte of an element has its shadow, as the buffer may be read as another type."""
        access = ir.Access.split(self.new.operands(op))[0]
        bits = ir.integer_type(8 * op.operands[-1].dtype.size, signed=False)
        return replace(access, base=self._buffers[op.operands[0]]), bits

    def _held(self, op: ir.Op) -> ir.Value:
        if op.operands[0] not in self._buffers:
            return clean()
        word = ir.load(*self._in_twin(op))
        return ir.maximum(ir.cast(word, ir.U8), ir.cast(word >> word.dtype.bits - 8, ir.U8))

    def _write(self, op: ir.Op) -> None:
        access, bits = self._in_twin(op)
        shadow = self.of_all(ir.Access.split(op.operands)[1])
        if op.name == "atomic":
            self._keep(op.results, [held := self._held(op)])
            shadow = shadow if op.attrs["kind"] == "exchange" else merged([held, shadow])
        ir.store(access, ir.cast(shadow, bits) * (bits.highest // 255))

    @ir.rule("load")
    def _load(self, op: ir.Op) -> ir.Values:
        shadow, padding = self._held(op), self[op.operands[-1]]
        if not ir.equals(padding, 0):
            live = ir.Access.split(self.new.operands(op))[0].live_lanes()
            shadow = ir.select(live, shadow, padding)
        return [shadow]

    def of_address(self, access: ir.Access) -> ir.Value:
        return self.of_all(address_operands(access))

    def of_liveness(self, access: ir.Access) -> ir.Value:
        return self.of_all([access.mask, *access.lows, *access.highs])


class Provenance(Shadow):
    """Not a fault: the number of the array that a pointer was made from."""

    dtype = ir.I32

    def __init__(self, new: ir.Rewriter, flow: Flow, arrays: ir.Values) -> None:
        pointers = flow.downstream(arrays, lambda x: x.dtype is ir.MEMORY)
        super().__init__(new, pointers.difference(arrays))
        self.shadows = {x: ir.constant(number, ir.I32) for number, x in enumerate(arrays)}

    def _take(self, op: ir.Op) -> ir.Values:
        return [ir.take(self[op.operands[0]], self.new.operands(op)[1:])]
