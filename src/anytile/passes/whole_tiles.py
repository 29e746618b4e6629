"""In: bounds, masks and branches. Out: none that a launch settles, as its sizes fit its tiles.

Each outcome is compiled apart. That pays only for a kernel that loops or multiplies, where the code
for partial tiles would take registers and instructions from every iteration.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from anytile import ir
from anytile.passes.analysis.divisibility import alignment_of
from anytile.passes.analysis.flow import Flow
from anytile.passes.analysis.index import IndexAnalysis
from anytile.passes.analysis.intervals import Interval, magnitude
from anytile.passes.dead_code import remove_dead_code
from anytile.passes.repetition import compact_carried

Claim = tuple[ir.Value, int]  # a bound, mask or condition, and a value that it may always have

_LEAST_TILE = 16
_REMEMBERED_SIZES = 1024


class WholeTiles:
    def __init__(self, function: ir.Function) -> None:
        self._function, self._index = function, IndexAnalysis(function)
        ops = list(function.body.walk())
        pays = any(op.name in ("for", "dot") for op in ops)
        self._claims = {claim for op in ops for claim in _claims_of(op)} if pays else set()
        bounds = [x for op in ops if op.name == "for" for x in op.operands[:3]]
        seeds = [*bounds, *(x for x, _ in self._claims)]
        deciding = Flow(function).upstream(seeds) if self._claims else set()
        self._matter = [x in deciding for x in function.body.params if x.dtype.is_integer]
        self._without = lru_cache(None)(self._drop)
        self._for_sizes = lru_cache(_REMEMBERED_SIZES)(self._prove)

    def specialise(self, sizes: Sequence[Interval]) -> ir.Function:
        """An integer that no tile could divide may change often, and counts by its magnitude."""
        if not self._claims:
            return self._function
        integers = (
            x if matters and alignment_of(x) >= _LEAST_TILE else magnitude(x)
            for x, matters in zip(sizes[3:], self._matter, strict=True)
        )
        return self._for_sizes((*sizes[:3], *integers))

    def _prove(self, sizes: Sequence[Interval]) -> ir.Function:
        ranges = self._index.ranges_given(sizes)
        return self._without(frozenset((x, n) for x, n in self._claims if ranges[x] == (n, n)))

    def _drop(self, proven: frozenset[Claim]) -> ir.Function:
        numbers = dict(proven)

        class Dropping(ir.Rewriter):
            def __getitem__(self, x: ir.Value) -> ir.Value:
                return ir.constant(numbers[x], *x.type) if x in numbers else super().__getitem__(x)

        if not proven:
            return self._function
        return compact_carried(remove_dead_code(Dropping(self._function).run()))


def _claims_of(op: ir.Op) -> Iterator[Claim]:
    if op.name in ir.ACCESSES:
        access = ir.Access.split(op.operands)[0]
        bounds = [*((x, 0) for x in access.lows), *zip(access.highs, access.shape, strict=True)]
        yield from (claim for claim in bounds if not isinstance(claim[0], ir.Constant))
    elif op.name == "if":
        yield from ((op.operands[0], outcome) for outcome in (0, 1))
    elif op.name in ("lt", "le") and sum(map(ir.is_uniform, op.operands)) == 1:
        yield from [(op.result, 1)] if op.operands[0].dtype.is_integer else ()
