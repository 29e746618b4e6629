"""In: loops and branches that carry a tile only to add a scalar to it, as in `pointers += step`.

Out: they carry the scalar, and the tile is rebuilt from it, where view raising can see its form.
Values that are carried unchanged are not carried at all.
"""

from anytile import ir


def simplify_carried(function: ir.Function) -> ir.Function:
    return _Simplifier(function).run()


def _has_shift(value: ir.Value) -> bool:
    return bool(value.shape) and value.dtype.is_integer


class _Simplifier(ir.Rewriter):
    """Each old value is its *root* plus a scalar *shift*, which wraps as the tile does."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.roots: dict[ir.Value, ir.Value] = {}
        self.shifts: dict[ir.Value, ir.Value] = {}
        self._find_roots(function.body)

    def root(self, value: ir.Value) -> ir.Value:
        return self.roots.get(value, value)

    def shift(self, value: ir.Value) -> ir.Value:
        return self.shifts[value] if value in self.roots else ir.constant(0, value.dtype)

    def _find_roots(self, block: ir.Block) -> None:
        for op in block.ops:
            for region in op.regions:
                self._find_roots(region)
            for i, result in enumerate(op.results):
                if source := self._source(op, i):
                    self.roots[result] = self.root(source)

    def _source(self, op: ir.Op, i: int) -> ir.Value | None:
        """The value that result `i` differs from by a scalar at most."""
        if op.name in ("add", "sub") and _has_shift(op.result):
            a, b = op.operands
            return a if ir.is_uniform(b) else b if op.name == "add" and ir.is_uniform(a) else None
        if op.name == "if" or (op.name == "select" and ir.is_uniform(op.operands[0])):
            a, b = [region.results[i] for region in op.regions] or op.operands[1:]
            return a if self.root(a) is self.root(b) else None
        if op.name in ("for", "while"):
            body, from_end = op.regions[-1], i - len(op.results)
            if self.root(body.results[i]) is body.params[from_end]:
                return op.operands[from_end]
        return None

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name in ("for", "while"):
            return self._loop(op, operands)
        if op.name == "if":
            return self._branch(op, operands[0])
        if op.results and op.results[0] in self.roots and _has_shift(op.result):
            self.shifts[op.result] = self._shift_of_elementwise(op, operands)
        return super().rewrite(op, operands)

    def _shift_of_elementwise(self, op: ir.Op, operands: ir.Values) -> ir.Value:
        if op.name == "select":
            return ir.select(ir.compact(operands[0], ()), *map(self.shift, op.operands[1:]))
        tile = op.operands.index(self._source(op, 0))
        scalar = ir.compact(operands[1 - tile], ())
        return ir.elementwise(op.name, self.shift(op.operands[tile]), scalar)

    def _passed(self, results: ir.Values, values: ir.Values) -> list[ir.Value]:
        """What is carried in place of `values`, which stand for `results`."""
        return [
            self.shift(x) if result in self.roots else self[x]
            for result, x in zip(results, values, strict=True)
            if result not in self.roots or _has_shift(result)
        ]

    def _restored(
        self, results: ir.Values, passed: ir.Values
    ) -> list[tuple[ir.Value, ir.Value | None]]:
        """Undoes `_passed`: each result's new value, and its shift if it has one."""
        pending = iter(passed)
        restored: list[tuple[ir.Value, ir.Value | None]] = []
        for result in results:
            if result not in self.roots:
                restored.append((next(pending), None))
            elif _has_shift(result):
                shift = next(pending)
                restored.append((self[self.roots[result]] + shift, shift))
            else:
                restored.append((self[self.roots[result]], None))
        return restored

    def _finish(self, op: ir.Op, passed: ir.Values) -> ir.Values:
        restored = self._restored(op.results, passed)
        self.shifts |= {x: s for x, (_, s) in zip(op.results, restored, strict=True) if s}
        return [value for value, _ in restored]

    def _branch(self, op: ir.Op, condition: ir.Value) -> ir.Values:
        def side(block: ir.Block) -> ir.Values:
            self.inline(block)
            return self._passed(op.results, block.results)

        then, otherwise = op.regions
        return self._finish(op, ir.if_(condition, lambda: side(then), lambda: side(otherwise)))

    def _loop(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        def enter(block: ir.Block, index: ir.Values, passed: ir.Values) -> ir.Values:
            values = [value for value, _ in self._restored(op.results, passed)]
            return self.inline(block, [*index, *values])

        def body(index: ir.Values, passed: ir.Values) -> ir.Values:
            enter(op.regions[-1], index, passed)
            # In the body a shift counts from the parameter, and outside from the initial root.
            steps = self._passed(op.results, op.regions[-1].results)
            kept = [x for x in op.results if x not in self.roots or _has_shift(x)]
            triples = zip(kept, passed, steps, strict=True)
            return [old + step if x in self.roots else step for x, old, step in triples]

        initial = self._passed(op.results, op.operands[len(op.operands) - len(op.results) :])
        if op.name == "for":
            start, stop, step = operands[:3]
            passed = ir.for_(start, stop, step, initial, lambda i, xs: body([i], xs))
        else:
            test = op.regions[0]
            passed = ir.while_(initial, lambda xs: enter(test, (), xs)[0], lambda xs: body((), xs))
        return self._finish(op, passed)
