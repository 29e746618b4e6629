"""The base of most passes: copies a function through the builders, which simplify as they go."""

from collections.abc import Sequence
from functools import partial

from anytile.ir import combining, control, shapes
from anytile.ir.arithmetic import elementwise
from anytile.ir.builder import append, building, current_location, emit, set_location
from anytile.ir.core import Block, Constant, Function, Op, Parameter, Value, Values
from anytile.ir.operations import ELEMENTWISE, OPERATIONS


class Rewriter:
    """Subclasses override `rewrite`. `self[value]` is the new function's value for an old one."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.values: dict[Value, Value] = {}

    def __getitem__(self, value: Value) -> Value:
        return value if isinstance(value, Constant) else self.values[value]

    def operands(self, op: Op) -> list[Value]:
        return [self[x] for x in op.operands]

    def run(self, extra_parameters: Sequence[Parameter] = ()) -> Function:
        old = self.function
        self.result = Function(old.name, [*old.parameters, *extra_parameters])
        with building(self.result) as params:
            self.result.body.results = list(self.inline(old.body, params[: len(old.parameters)]))
        return self.result

    def inline(self, block: Block, arguments: Values = ()) -> Values:
        """Rewrites the operations of `block` into the current one, and gives what it yields."""
        self.values.update(zip(block.params, arguments, strict=True))
        outer = current_location()
        for op in block.ops:
            set_location(op.location)
            results = self.rewrite(op, self.operands(op))
            if len(results) == len(op.results) == 1:  # as nearly always, where `zip` would show
                self.values[op.results[0]] = results[0]
            else:
                self.values.update(zip(op.results, results, strict=True))
        set_location(outer)
        return [self[x] for x in block.results]

    def rewrite(self, op: Op, operands: Values) -> Values:
        """Builds what stands for `op`, given its new operands, and gives the new results."""
        if op.name in ELEMENTWISE:
            return [elementwise(op.name, *operands, **op.attrs)]
        if op.regions:
            return self._copy_with_regions(op, operands)
        if op.name == "broadcast_in_dim":
            return [shapes.broadcast_in_dim(operands[0], op.result.shape, op.attrs["axes"])]
        if op.name == "reshape":
            return [shapes.reshape(operands[0], op.result.shape)]
        types = [(x.dtype, x.shape) for x in op.results]
        is_pure = OPERATIONS[op.name].effect == "none"
        return append(op.name, operands, types, (), dict(op.attrs), is_pure).results

    def _copy_with_regions(self, op: Op, operands: Values) -> Values:
        first, last = op.regions[0], op.regions[-1]
        if op.name == "if":
            return control.if_(operands[0], lambda: self.inline(first), lambda: self.inline(last))
        if op.name == "for":
            start, stop, step, *initial = operands
            return control.for_(
                start, stop, step, initial, lambda i, carried: self.inline(first, [i, *carried])
            )
        if op.name == "while":
            return control.while_(
                operands,
                lambda carried: self.inline(first, carried)[0],
                lambda carried: self.inline(last, carried),
            )
        if op.name not in ("reduce", "scan"):
            regions = [control.region(partial(self.inline, x)) for x in op.regions]
            return emit(op.name, operands, (), regions, **op.attrs).results
        build = combining.reduce if op.name == "reduce" else combining.scan
        return build(operands, combine=lambda a, b: self.inline(first, [*a, *b]), **op.attrs)
