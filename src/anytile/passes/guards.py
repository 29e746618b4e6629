"""In: guards. Out: none; each is true if the launch proves it, and otherwise tested or false.

A launch proves a guard by interval arithmetic on its grid and its integer arguments.
"""

from collections.abc import Sequence

from anytile import ir
from anytile.passes.divisors import divisors
from anytile.passes.ranges import Range, Ranges

Proven = frozenset[ir.Op]


def _magnitude(size: int) -> Range:
    """The numbers of the same sign and bit length."""
    bits = abs(size).bit_length()
    low, high = (1 << bits) >> 1, (1 << bits) - 1
    return (low, high) if size >= 0 else (-high, -low)


class Prover:
    """Each outcome is compiled apart, so speculative guards stay open if `tests_guards`."""

    def __init__(self, function: ir.Function, tests_guards: bool = True) -> None:
        self._function = function
        self._divisors = divisors(function)
        guards = [op for op in function.body.walk() if op.name == "guard"]
        self.always = self._prove(guards, None)
        unsettled = (op for op in guards if op not in self.always)
        self._open = [op for op in unsettled if not (tests_guards and op.attrs["speculative"])]
        self._by_magnitude: dict[tuple[Range, ...], Proven] = {}

    def _prove(self, guards: Sequence[ir.Op], sizes: Sequence[Range] | None) -> Proven:
        if not guards:
            return frozenset()
        ranges = Ranges(self._function, self._divisors, sizes)
        return frozenset(op for op in guards if ranges[op.result] == (1, 1))

    def proven(self, sizes: Sequence[int]) -> Proven:
        """The guards that hold for the grid's three sizes, followed by the integer arguments."""
        magnitudes = tuple(map(_magnitude, sizes))
        if magnitudes in self._by_magnitude:
            return self._by_magnitude[magnitudes]
        proven = self.always | self._prove(self._open, magnitudes)
        doubtful = [op for op in self._open if op not in proven]
        if only_here := self._prove(doubtful, [(size, size) for size in sizes]):
            return proven | only_here
        self._by_magnitude[magnitudes] = proven
        return proven


def resolve_guards(function: ir.Function, proven: Proven, tests_others: bool) -> ir.Function:
    class Resolver(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
            if op.name != "guard":
                return super().rewrite(op, operands)
            return [ir.TRUE] if op in proven else operands if tests_others else [ir.FALSE]

    return Resolver(function).run()
