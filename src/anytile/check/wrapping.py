"""The shadow of integers that have wrapped, and the analysis of which arithmetic needs testing.

A hash wraps on purpose, so a wrap is forgotten where the value is used as a hash would be.
"""

from collections.abc import Callable, Collection, Sequence

from anytile import ir, passes
from anytile.check.shadows import Origin, Shadow, aligns, merged, only
from anytile.passes.analysis.flow import Flow

_LEAST_HASH_FACTOR = 1 << 24  # FNV's prime is just above it

_WRAPS: dict[str, Callable[[ir.Value, ir.Value, ir.Value], ir.Value]] = {
    "add": lambda a, b, result: (a ^ result) & (b ^ result) < 0,
    "sub": lambda a, b, result: (a ^ b) & (a ^ result) < 0,
    "mul": lambda a, b, result: ir.not_equal(
        ir.elementwise("mulhi", a, b), result >> result.dtype.bits - 1
    ),
    "shl": lambda a, b, result: ir.not_equal(result >> b, a),
    "cast": lambda a, _, result: ir.not_equal(ir.as_i64(result), a),
}


def _may_start_a_wrap(op: ir.Op) -> bool:
    if len(op.results) != 1 or not (dtype := op.result.dtype).is_signed:
        return False
    if op.name == "cast":
        return dtype is ir.I32 and op.operands[0].dtype is ir.I64
    if op.name in ("reduce", "scan"):
        return dtype is not ir.I64 and [x.name for x in op.regions[0].ops] == ["add"]
    # A tile of 64-bit sums is a tile of pointers, which only a product can carry that far.
    is_pointer = dtype is ir.I64 and bool(op.result.shape) and op.name in ("add", "sub")
    return op.name in _WRAPS and not is_pointer


def _is_hash(x: ir.Value) -> bool:
    """Whether it is a product with a large odd constant, or a sum or `xor` with such a product."""
    if op := x.defined_by("add", "xor"):
        return any(_is_hash(y) for y in op.operands if y.defined_by("mul"))
    if (op := x.defined_by("mul")) and isinstance(factor := op.operands[1], ir.Constant):
        return bool(abs(factor.value) > _LEAST_HASH_FACTOR and factor.value % 2)
    return False


def _takes_top_bits(shift: ir.Op) -> bool:
    """A fixed-point product is shifted by half its width or less, and is still wrong then."""
    x, amount = shift.operands
    is_far = isinstance(amount, ir.Constant) and amount.value > x.dtype.bits // 2
    return is_far or _is_hash(x) or bool(x.defined_by("shl"))


def _keeps_a_wrap(x: ir.Value) -> bool:
    """Whether `x` is wrong if an operand has wrapped, rather than some bits cut out of a hash."""
    op = x.op
    if x.dtype.is_float or (x.dtype is ir.MEMORY and not ir.is_scratch(x)):
        return False
    if not op:
        return True
    if x.dtype is ir.BOOL:
        return op.name not in ("eq", "ne") and not any(map(_is_hash, op.operands))
    if op.name == "cast":
        source = op.operands[0].dtype
        return (source.is_signed and source.bits < x.dtype.bits) or _may_start_a_wrap(op)
    if op.name == "and":
        return aligns(op)
    if op.name == "shr":
        return not _takes_top_bits(op)
    if op.name in ir.ACCESSES:
        return ir.is_scratch(op.operands[0])
    return op.name not in ("rem", "popcount", "leading_zeros")


def wrapping_candidates(function: ir.Function, flow: Flow) -> list[ir.Op]:
    """The signed operations whose results may reach an address or a mask."""
    addresses: list[ir.Value] = []
    for op in function.body.walk():
        if op.name in ir.ACCESSES:
            addresses += ir.Access.split(op.operands)[0].operands[1:]
        elif op.name == "attributed":
            addresses += op.operands[3:]
    ops = {x.op for x in flow.upstream(addresses, _keeps_a_wrap)}
    return [op for op in ops if op and _may_start_a_wrap(op)]


def may_wrap(function: ir.Function, ops: Sequence[ir.Op], sizes: Sequence[int]) -> frozenset[ir.Op]:
    """Those of `ops` that a launch's grid and integer arguments do not show to be safe."""
    if not ops:
        return frozenset()
    ranges = passes.IndexAnalysis(function).ranges_given([(size, size) for size in sizes])
    return frozenset(op for op in ops if op.result not in ranges)


class Wrapped(Shadow):
    def __init__(self, new: ir.Rewriter, flow: Flow, tested: Collection[ir.Op]) -> None:
        super().__init__(new, flow.downstream([op.result for op in tested], _keeps_a_wrap))
        self.tested = tested

    def _elementwise(
        self, op: ir.Op, xs: ir.Values, shadows: ir.Values, result: ir.Value
    ) -> ir.Value:
        if op.name == "select":
            return super()._elementwise(op, xs, shadows, result)
        shadow = merged(shadows)
        if op in self.tested:
            return self._or_own(op, shadow, _WRAPS[op.name](xs[0], xs[-1], result))
        if op.name in ("and", "or") and result.dtype is ir.BOOL:  # a sound operand may settle it
            for x, own in zip(xs, shadows, strict=True):
                shadow = only((x if op.name == "and" else ~x) | ir.not_equal(own, 0), shadow)
        return shadow

    def _reduce(self, op: ir.Op) -> ir.Values:
        if op not in self.tested:
            return super()._reduce(op)
        build: Callable[..., ir.Values] = ir.reduce if op.name == "reduce" else ir.scan
        terms = [ir.as_i64(self.new[op.operands[0]])]
        (exact,) = build(terms, combine=lambda a, b: [a[0] + b[0]], **op.attrs)
        wraps = ir.not_equal(ir.as_i64(ir.cast(exact, op.result.dtype)), exact)
        return [self._or_own(op, super()._reduce(op)[0], wraps)]

    def _or_own(self, op: ir.Op, inherited: ir.Value, wraps: ir.Value) -> ir.Value:
        """The first operation to wrap is the one that is named."""
        own = self._starting(wraps, Origin(op.location, op.name, op.result.dtype.name))
        return ir.select(ir.equal(inherited, 0), own, inherited)
