"""In: a loop that accumulates a long tile, which is then only reduced. Out: it reduces as it goes.

Such a tile does not fit in registers, so each iteration would read and write it in the arena.
Floats are summed across iterations in f64, so no element passes through more roundings than it did.
"""

from collections import Counter
from typing import NamedTuple

from anytile import ir, passes
from anytile.cpu.tiles import inner_axis

_SUMMED_IN = {ir.F32: ir.F64, ir.F64: ir.F64}


class _Accumulator(NamedTuple):
    step: ir.Op  # combines it with `term`
    term: ir.Value
    reduction: ir.Op

    @property
    def dtype(self) -> ir.DType:
        own = self.term.dtype
        return _SUMMED_IN.get(own, own) if self.step.name == "add" else own


def reduce_in_loops(function: ir.Function, register_bytes: int) -> ir.Function:
    """A row of up to `register_bytes` is left, as its loop keeps it in registers."""
    ops = list(function.body.walk())
    reductions = {op.operands[0]: op for op in ops if op.name == "reduce" and ir.identity_of(op)}
    carried = [(op, i) for op in ops if op.name == "for" for i in range(len(op.results))]
    carried = [(op, i) for op, i in carried if op.results[i] in reductions]
    uses = passes.use_counts(function.body) if carried else Counter()
    found = {
        loop.results[i]: accumulator
        for loop, i in carried
        if (accumulator := _accumulator(loop, i, reductions[loop.results[i]], uses, register_bytes))
    }
    return _Reducer(function, found).run() if found else function


def _accumulator(
    loop: ir.Op, i: int, reduction: ir.Op, uses: Counter[ir.Value], register_bytes: int
) -> _Accumulator | None:
    (body,), (combination,), axis = loop.regions, reduction.regions[0].ops, reduction.attrs["axis"]
    initial, param, result = loop.operands[3 + i], body.params[1 + i], body.results[i]
    step = result.defined_by(combination.name)
    if not step or step.attrs != combination.attrs or param not in step.operands:
        return None
    # Every lane starts with it, and afterwards only the total does.
    counts_once = step.name in ("min", "max") or (step.name == "add" and ir.equals(initial, 0))
    is_suited = (
        isinstance(initial, ir.Constant)
        and counts_once
        and not param.dtype.is_narrow_float
        and uses[param] == uses[result] == uses[loop.results[i]] == 1
        and axis == inner_axis(param.shape)
        and param.shape[axis] * max(param.dtype.size, 4) > register_bytes
    )
    term = step.operands[step.operands[0] is param]
    return _Accumulator(step, term, reduction) if is_suited else None


class _Reducer(ir.Rewriter):
    def __init__(self, function: ir.Function, found: dict[ir.Value, _Accumulator]) -> None:
        super().__init__(function)
        self.by_result = found
        self.by_step = {x.step: x for x in found.values()}

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if it := self.by_step.get(op):
            term, total = operands if op.operands[0] is it.term else operands[::-1]
            part = ir.reduce_with(op.name, term, it.reduction.attrs["axis"], **op.attrs)
            return [ir.elementwise(op.name, total, ir.cast(part, it.dtype), **op.attrs)]
        if op.name == "reduce" and op.operands[0] in self.by_result:
            return [ir.cast(operands[0], op.result.dtype)]
        if op.name == "for":
            operands = [*operands[:3], *map(self._initial, op.results, operands[3:])]
        return super().rewrite(op, operands)

    def _initial(self, result: ir.Value, initial: ir.Value) -> ir.Value:
        if not (it := self.by_result.get(result)):
            return initial
        assert isinstance(initial, ir.Constant)
        return ir.constant(initial.value, it.dtype, it.reduction.result.shape)
