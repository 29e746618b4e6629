"""In: one program. Out: one that does the work of several neighbours along the grid's first axis.

Every value that differs between them gets one more axis, at the end. The last batch is masked.
`program_id(0)` then numbers batches, while `num_programs(0)` still counts programs.
"""

from anytile import ir
from anytile.passes.analysis.flow import Flow
from anytile.passes.analysis.uses import use_counts

_BATCHABLE = {*ir.ELEMENTWISE, *ir.ACCESSES, "for", "if", "reduce", "scan", "barrier", "address"}
_BATCHABLE |= {"broadcast_in_dim", "reshape", "take", "iota", "program_id", "num_programs"}


def varying_values(function: ir.Function) -> set[ir.Value]:
    """Those that get the new axis: all that is computed from `program_id(0)` or from an atomic."""
    ops = list(function.body.walk())
    sources = [op.result for op in ops if op.name == "program_id" and op.attrs["axis"] == 0]
    sources += [op.result for op in ops if op.name == "atomic"]
    return Flow(function, through_addresses=True).downstream(sources)


def can_batch(function: ir.Function) -> bool:
    used, varying = use_counts(function.body), varying_values(function)
    for op in function.body.walk():
        alike: ir.Values = ()  # what all programs of a batch must agree on
        if op.name in ("for", "if"):
            alike = op.operands[:3]
        elif op.name in ir.ACCESSES:
            access = ir.Access.split(op.operands)[0]
            alike = access.base, *access.strides, *access.lows, *access.highs
            alike += op.operands[-1:] if op.name == "load" else ()
        elif op.regions:
            alike = [*op.regions[0].results, *(x for i in op.regions[0].ops for x in i.operands)]
        is_awaited = op.attrs.get("volatile") or (op.name == "atomic" and op.result in used)
        if op.name not in _BATCHABLE or is_awaited or not varying.isdisjoint(alike):
            return False
    return True


def batch_programs(function: ir.Function, count: int) -> ir.Function:
    return _Batcher(function, count).run()


class _Batcher(ir.Rewriter):
    def __init__(self, function: ir.Function, count: int) -> None:
        super().__init__(function)
        self.varying = varying_values(function)
        self.count = count

    def batched(self, old: ir.Value) -> ir.Value:
        if old in self.varying:
            return self[old]
        return ir.broadcast_in_dim(self[old], (*old.shape, self.count), range(len(old.shape)))

    def _as(self, forms: ir.Values, olds: ir.Values) -> ir.Values:
        return [
            self.batched(x) if f in self.varying else self[x]
            for f, x in zip(forms, olds, strict=True)
        ]

    def _yielded(self, op: ir.Op, block: ir.Block, arguments: ir.Values = ()) -> ir.Values:
        self.inline(block, arguments)
        return self._as(op.results, block.results)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name == "for":
            (start, stop, step), initial = operands[:3], self._as(op.results, op.operands[3:])
            return ir.for_(
                start, stop, step, initial, lambda i, xs: self._yielded(op, op.regions[0], [i, *xs])
            )
        if op.name == "if":
            then, otherwise = op.regions
            return ir.if_(
                operands[0], lambda: self._yielded(op, then), lambda: self._yielded(op, otherwise)
            )
        if self.varying.isdisjoint([*op.operands, *op.results]):
            return super().rewrite(op, operands)
        if op.name in ir.ACCESSES:
            return self._access(op)
        if op.name == "program_id":
            return [ir.iota(self.count) + ir.program_id(0) * self.count]
        operands, shape = [self.batched(x) for x in op.operands], (*op.results[0].shape, self.count)
        if op.name == "broadcast_in_dim":
            return [ir.broadcast_in_dim(operands[0], shape, (*op.attrs["axes"], len(shape) - 1))]
        if op.name == "reshape":
            return [ir.reshape(operands[0], shape)]
        if op.name == "take":
            return [ir.take(operands[0], [*operands[1:], ir.coordinates(shape, len(shape) - 1)])]
        return super().rewrite(op, operands)

    def _access(self, op: ir.Op) -> ir.Values:
        old, data = ir.Access.split(op.operands)
        remaining = ir.num_programs(0) - ir.program_id(0) * self.count
        batch = ir.Access(
            self.batched(old.base) if old.base.shape else self[old.base],
            ir.as_i64(0),
            self.batched(old.offsets) + self[old.start],
            self.batched(old.mask),
            (*(self[x] for x in old.strides), ir.as_i64(0)),
            (*(self[x] for x in old.lows), ir.constant(0, ir.I32)),
            (*(self[x] for x in old.highs), ir.minimum(remaining, self.count)),
        )
        data = [self[x] if op.name == "load" else self.batched(x) for x in data]
        types = [(x.dtype, batch.shape) for x in op.results]
        return ir.emit(op.name, [*batch.operands, *data], types, **op.attrs).results
