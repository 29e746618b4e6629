"""The index analysis: range, sign, divisibility, stride, contiguity and constancy.

Each part is computed when it is first asked for. Every fact holds however the integers wrap.
"""

from __future__ import annotations

from collections.abc import Sequence

from anytile import ir
from anytile.caching import cached_property
from anytile.passes.analysis.contiguity import CONSTANT, COUNTING, UNKNOWN, AxisInfo, elementwise
from anytile.passes.analysis.dataflow import Dataflow
from anytile.passes.analysis.divisibility import UNLIMITED, Divisibility, alignment_of
from anytile.passes.analysis.intervals import Interval
from anytile.passes.analysis.ranges import Ranges


class IndexAnalysis:
    def __init__(self, function: ir.Function) -> None:
        self.function = function

    @cached_property
    def divisibility(self) -> Divisibility:
        return Divisibility(self.function)

    @cached_property
    def ranges(self) -> Ranges:
        """In every launch."""
        return self.ranges_given(())

    def ranges_given(self, sizes: Sequence[Interval]) -> Ranges:
        """`sizes` bounds the grid's three sizes, and then the integer parameters."""
        alignments = [alignment_of(x) for x in sizes[3:]]
        is_aligned = any(x > 1 for x in alignments)
        divisibility = Divisibility(self.function, alignments) if is_aligned else self.divisibility
        return Ranges(self.function, divisibility, sizes)

    @cached_property
    def axes(self) -> AlongAxes:
        """`axes[tile][k]` says how a tile changes along its axis `k`."""
        return AlongAxes(self)

    @cached_property
    def programs(self) -> Across:
        """`programs[value]` says how each element changes along the grid's first axis."""
        return Across(self)

    def iterations(self, loop: ir.Op) -> Across:
        """The same, from one iteration of a `for` to the next."""
        return Across(self, loop)

    def elementwise(self, op: ir.Op, operands: Sequence[AxisInfo]) -> AxisInfo:
        info = elementwise(op, operands, lambda x: self.ranges.is_non_negative(x))
        return self.refined(info, op.result)

    def refined(self, info: AxisInfo, value: ir.Value) -> AxisInfo:
        """What divides every element divides the first of each group."""
        power = self.divisibility[value]
        return info._replace(divisibility=power) if power > info.divisibility else info


class AlongAxes(Dataflow[list[AxisInfo]]):
    def __init__(self, index: IndexAnalysis) -> None:
        self._index = index
        self.visit(index.function.body)

    def __missing__(self, value: ir.Value) -> list[AxisInfo]:
        info = CONSTANT if isinstance(value, ir.Constant) else UNKNOWN
        return [self._index.refined(info, value)] * len(value.shape)

    def transfer(self, op: ir.Op, result: ir.Value) -> list[AxisInfo] | None:
        if op.name == "iota":
            return [COUNTING]
        if op.name == "address":
            return self[op.operands[0]]
        if op.name == "load":
            return [self._loaded_along(op, axis) for axis in range(len(result.shape))]
        if op.name == "broadcast_in_dim":
            repeated = self._index.refined(CONSTANT, result)
            moved = dict(zip(op.attrs["axes"], self[op.operands[0]], strict=True))
            return [moved.get(k, repeated) for k in range(len(result.shape))]
        if op.name == "reshape":  # an axis that is neither merged nor split keeps what it had
            old, new = (
                zip(x.shape, ir.dense_strides(x.shape, 1), strict=True)
                for x in (*op.operands, result)
            )
            kept = dict(zip(old, self[op.operands[0]], strict=True))
            return [kept.get(axis) or self._index.refined(UNKNOWN, result) for axis in new]
        if op.name not in ir.ELEMENTWISE or self.keys().isdisjoint(op.operands):
            return None
        axes = zip(*[self[x] for x in op.operands], strict=True)
        return [self._index.elementwise(op, x) for x in axes]

    def _loaded_along(self, op: ir.Op, axis: int) -> AxisInfo:
        """Lanes that read one address, and are all live or all dead, get one value."""
        access, (fill,) = ir.Access.split(op.operands)
        tiles = [x for x in (access.base, access.offsets, access.mask, fill) if x.shape]
        is_still = ir.equals(access.strides[axis], 0) and self[access.offsets][axis].stride == 0
        if not is_still or op.attrs["volatile"] or op.result.dtype.is_float:
            return UNKNOWN
        bounds = [self._index.divisibility[x[axis]] for x in (access.lows, access.highs)]
        return AxisInfo(min(*bounds, *(self[x][axis].constancy for x in tiles)), 0)

    def meet(self, a: list[AxisInfo], b: list[AxisInfo]) -> list[AxisInfo]:
        return list(map(AxisInfo.meet, a, b))


class Across(Dataflow[AxisInfo]):
    """The axis is the iterations of `loop`, or without one, the grid's first."""

    meet = staticmethod(AxisInfo.meet)

    def __init__(self, index: IndexAnalysis, loop: ir.Op | None = None) -> None:
        self._index, self._loop = index, loop
        if loop:
            (body,), (start, _, step) = loop.regions, loop.operands[:3]
            self.update(dict.fromkeys(body.params, UNKNOWN))
            if isinstance(step, ir.Constant):
                self[body.params[0]] = AxisInfo(UNLIMITED, step.value, index.divisibility[start])
        self.visit(loop.regions[0] if loop else index.function.body)

    def __missing__(self, value: ir.Value) -> AxisInfo:
        return self._index.refined(CONSTANT, value)

    def is_constant(self, value: ir.Value) -> bool:
        return self[value].constancy == UNLIMITED

    def transfer(self, op: ir.Op, result: ir.Value) -> AxisInfo | None:
        if op.name == "program_id" and op.attrs["axis"] == 0 and not self._loop:
            return COUNTING
        for region in op.regions:
            self.update(dict.fromkeys(region.params, UNKNOWN))
            self.visit(region)
        is_plain = ir.OPERATIONS[op.name].effect == "none" and not op.regions
        if is_plain and self.keys().isdisjoint(op.operands):
            return None
        if op.name in ("broadcast_in_dim", "reshape", "address"):
            return self[op.operands[0]]
        if op.name in ir.ELEMENTWISE:
            return self._index.elementwise(op, [self[x] for x in op.operands])
        if op.name == "atomic":
            return UNKNOWN
        # Memory may change between two reads, and a region may use values from outside it.
        return self._decided_by(CONSTANT if is_plain else CONSTANT.split(1), op.operands)

    def enter_for(self, loop: ir.Op) -> None:
        start, _, step = loop.operands[:3]
        self[loop.regions[0].params[0]] = self._decided_by(CONSTANT, [start, step])

    def visit_control(self, op: ir.Op) -> None:
        super().visit_control(op)
        deciding = op.regions[0].results if op.name == "while" else op.operands[:3]
        for result in op.results:
            self[result] = self._decided_by(self[result], deciding)

    def _decided_by(self, info: AxisInfo, deciding: Sequence[ir.Value]) -> AxisInfo:
        """`info`, among those neighbours that agree on `deciding`."""
        if any(self[x].stride != 0 for x in deciding):
            return UNKNOWN
        return info.split(min((self[x].constancy for x in deciding), default=1))
