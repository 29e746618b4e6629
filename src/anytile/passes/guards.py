"""In: guards. Out: none; each is true if the launch proves it, and otherwise tested or false.

A launch proves a guard by interval arithmetic on its grid and its integer arguments. It may prove
too that a division in an index has no negative operand. That one becomes unsigned, which is how the
sign reaches the index analysis of a target, whose code serves other sizes as well.
"""

from collections.abc import Sequence

from anytile import ir
from anytile.passes.analysis.divisibility import alignment_of
from anytile.passes.analysis.index import IndexAnalysis
from anytile.passes.analysis.intervals import Interval, magnitude
from anytile.passes.analysis.ranges import Ranges
from anytile.passes.views import indexing_operations

Proven = frozenset[ir.Op]


def _holds(op: ir.Op, ranges: Ranges) -> bool:
    if op.name == "guard":
        return ranges[op.result] == (1, 1)
    return all(map(ranges.is_non_negative, op.operands))


def signed_divisions(function: ir.Function) -> list[ir.Op]:
    """Those in indices."""
    divisions = (op for op in function.body.walk() if op.name in ("idiv", "rem"))
    signed = {op for op in divisions if op.result.dtype.is_signed}
    return [*signed & indexing_operations(function)] if signed else []


class Prover:
    """Each outcome is compiled apart, so speculative guards stay open if `tests_guards`."""

    def __init__(
        self,
        function: ir.Function,
        tests_guards: bool = True,
        claims: Sequence[ir.Op] | None = None,
    ) -> None:
        self._index = IndexAnalysis(function)
        if claims is None:
            guards = (op for op in function.body.walk() if op.name == "guard")
            claims = [*guards, *signed_divisions(function)]
        self.always = self._prove(claims, ())
        unsettled = (op for op in claims if op not in self.always)
        self._open = [op for op in unsettled if not (tests_guards and op.attrs.get("speculative"))]
        self._by_magnitude: dict[tuple[Interval, ...], Proven] = {}
        self._no_more: set[tuple[object, ...]] = set()  # the kinds of size that add nothing to that

    def _prove(self, claims: Sequence[ir.Op], sizes: Sequence[Interval]) -> Proven:
        if not claims:
            return frozenset()
        ranges = self._index.ranges_given(sizes)
        return frozenset(op for op in claims if _holds(op, ranges))

    def proven(self, sizes: Sequence[Interval]) -> Proven:
        """What holds in these ranges of the grid's three sizes, and of the integer arguments."""
        if not self._open:
            return self.always
        magnitudes = tuple(map(magnitude, sizes))
        if magnitudes not in self._by_magnitude:
            self._by_magnitude[magnitudes] = self.always | self._prove(self._open, magnitudes)
        proven = self._by_magnitude[magnitudes]
        doubtful = [op for op in self._open if op not in proven]
        if not doubtful or (kind := (*magnitudes, *map(alignment_of, sizes[3:]))) in self._no_more:
            return proven
        if not (only_here := self._prove(doubtful, sizes)):
            self._no_more.add(kind)
        return proven | only_here


def resolve_guards(function: ir.Function, proven: Proven, tests_others: bool) -> ir.Function:
    class Resolver(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
            if op.name == "guard":
                return [ir.TRUE] if op in proven else operands if tests_others else [ir.FALSE]
            if op not in proven:
                return super().rewrite(op, operands)
            unsigned = ir.integer_type(op.result.dtype.bits, signed=False)
            result = ir.elementwise(op.name, *(ir.cast(x, unsigned) for x in operands))
            return [ir.cast(result, op.result.dtype)]

    return Resolver(function).run()
