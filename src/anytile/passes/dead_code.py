"""In: any function. Out: one without operations, or carried values, that nothing needs."""

from collections.abc import Callable, Sequence

from anytile import ir

_BOUNDS = {"for": 3, "while": 0, "if": 1}  # how many operands come before the carried values


def remove_dead_code(
    function: ir.Function, is_root: Callable[[ir.Op], bool] = ir.acts
) -> ir.Function:
    """Keeps the roots and what they need. Changes `function` in place, and returns it."""
    liveness = _Liveness(function, is_root)
    _sweep(function.body, liveness.ops, liveness.values)
    return function


def dead_operations(function: ir.Function) -> set[ir.Op]:
    return set(function.body.walk()) - _Liveness(function, ir.acts).ops


class _Liveness:
    def __init__(self, function: ir.Function, is_root: Callable[[ir.Op], bool]) -> None:
        self._is_root = is_root
        self.ops: set[ir.Op] = set()
        self.values: set[ir.Value] = set()
        self._holders: dict[ir.Op, ir.Op | None] = {}
        self._sources: dict[ir.Value, list[ir.Value]] = {}
        self._pending = list(function.body.results)
        self._scan(function.body, None)
        while self._pending:
            value = self._pending.pop()
            if value not in self.values:
                self.values.add(value)
                self._pending += self._sources.get(value, ())
                self._keep(value.op)

    def _scan(self, block: ir.Block, holder: ir.Op | None) -> None:
        for op in block.ops:
            self._holders[op] = holder
            if op.name == "while" and any(map(ir.is_coherent, op.nested())):  # it may wait
                self._keep(op)
            for region in op.regions:
                self._scan(region, op)
            if op.name in _BOUNDS:
                self._link_carried(op)
            if self._is_root(op):
                self._keep(op)

    def _link_carried(self, op: ir.Op) -> None:
        for i, result in enumerate(op.results):
            if op.name == "if":
                self._sources[result] = [region.results[i] for region in op.regions]
                continue
            self._sources[result] = [op.operands[_BOUNDS[op.name] + i], op.regions[-1].results[i]]
            for region in op.regions:
                self._sources[region.params[i - len(op.results)]] = [result]

    def _keep(self, op: ir.Op | None) -> None:
        while op is not None and op not in self.ops:
            self.ops.add(op)
            self._pending += op.operands[: _BOUNDS.get(op.name)]
            if op.name not in ("for", "if") and op.regions:
                self._pending += op.regions[0].results
            op = self._holders[op]


def _sweep(block: ir.Block, ops: set[ir.Op], values: set[ir.Value]) -> None:
    block.ops = [op for op in block.ops if op in ops]
    for op in block.ops:
        for region in op.regions:
            _sweep(region, ops, values)
        if op.name in _BOUNDS and not values.issuperset(op.results):
            _drop_carried(op, [result in values for result in op.results])


def _drop_carried(op: ir.Op, live: Sequence[bool]) -> None:
    def kept(values: Sequence[ir.Value]) -> list[ir.Value]:
        first = len(values) - len(live)
        return [x for i, x in enumerate(values) if i < first or live[i - first]]

    op.results = tuple(kept(op.results))
    for region in op.regions if op.name == "if" else op.regions[-1:]:
        region.results = kept(region.results)
    if op.name != "if":
        op.operands = tuple(kept(op.operands))
        for region in op.regions:
            region.params = kept(region.params)
