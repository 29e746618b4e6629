"""In: a traced function with `a * b + c`. Out: `fma(a, b, c)`, which rounds once.

A language gives the attribute `contract` to the float sums and products of its own operators, and
only those fuse. So an explicit rounding, or a formula of ours, keeps both roundings. This runs at
the end of tracing, so that the interpreter and the targets agree, and takes the attribute off.

A product fuses only if the sum is its one use. Otherwise the uses would see different numbers, and
`p - max(p)` would not be zero at the maximum.
"""

from anytile import ir
from anytile.passes.accumulators import sums_of_dots
from anytile.passes.analysis.uses import use_counts
from anytile.passes.dead_code import dead_operations

Factors = tuple[ir.Value, ir.Value]


def contract(function: ir.Function, is_enabled: bool = True) -> ir.Function:
    """Changes `function` in place, and returns it. The products are left as dead code."""
    marked = {op for op in function.body.walk() if op.attrs.pop("contract", False)}
    if is_enabled and any(op.name == "mul" for op in marked):
        with ir.building(function):
            _Contraction(function, marked).rewrite(function.body)
    return function


class _Contraction:
    def __init__(self, function: ir.Function, marked: set[ir.Op]) -> None:
        self.uses = use_counts(function.body)
        self.uses.subtract(x for op in dead_operations(function) for x in op.operands)
        # A sum that becomes a dot's accumulator costs nothing.
        self.marked = marked - {total for total, _ in sums_of_dots(function.body, self.uses)}

    def rewrite(self, block: ir.Block) -> None:
        ops, block.ops = block.ops, []
        local = set(ops)  # a product stays in its block, so that none moves into a loop
        for op in ops:
            for region in op.regions:
                with ir.inside(region):
                    self.rewrite(region)
            if op in self.marked and op.name != "mul" and op.result.dtype.bits >= 16:
                ir.set_location(op.location)
                self._fuse(op, local)
            block.ops.append(op)

    def _fuse(self, op: ir.Op, local: set[ir.Op]) -> None:
        """Makes a sum or a difference an `fma`. Of two products it takes the first."""
        (left, right), subtracts = op.operands, op.name == "sub"
        if factors := self._factors(left, local):
            op.name, op.operands = "fma", (*factors, -right if subtracts else right)
        elif factors := self._factors(right, local):
            op.name, op.operands = "fma", (*(_negated(factors) if subtracts else factors), left)

    def _factors(self, x: ir.Value, local: set[ir.Op]) -> Factors | None:
        """The factors of `x`, if it is a product that may fuse."""
        if (op := x.op) is None or op not in local or self.uses[x] > 1:
            return None
        if op.name == "mul" and op in self.marked:
            return op.operands[0], op.operands[1]
        if op.name == "neg" and (inner := self._factors(op.operands[0], local)):
            return _negated(inner)
        if _adds_unit_axes(op) and (inner := self._factors(op.operands[0], local)):
            a, b = (ir.broadcast_in_dim(factor, x.shape, op.attrs["axes"]) for factor in inner)
            return a, b
        return None


def _negated(factors: Factors) -> Factors:
    """The factor that varies least is the cheaper one to negate."""
    a, b = factors
    return (-a, b) if len(ir.varying_axes(a)) < len(ir.varying_axes(b)) else (a, -b)


def _adds_unit_axes(op: ir.Op) -> bool:
    """A product that is repeated is cheap already, and a transpose of two factors is not free."""
    if op.name != "broadcast_in_dim" or op.result.count != op.operands[0].count:
        return False
    axes = [axis for axis in op.attrs["axes"] if axis is not None]
    return axes == sorted(axes)
