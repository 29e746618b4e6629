"""Proves an index to be inside an axis whose size only a launch knows, as in `x[block]`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from anytile.tilelang._language import tree
from anytile.tilelang._language.expr import Axis, Expr, Size, Symbol, Var
from anytile.tilelang._language.linear import Atom, Linear, linear


def _is_of_block(x: Expr, launch: tree.Launch) -> bool:
    """Whether it depends only on the kernel's arguments and the block's index."""
    return all(
        isinstance(leaf, Symbol)
        or (isinstance(leaf, Var) and leaf.definition is not None)
        or any(leaf is axis for axis in launch.blocks)
        for part in tree.unfolded(x)
        for leaf in part.leaves
    )


class Extents:
    """The sizes of the grid, and the counts of the loops that all lanes take alike."""

    def __init__(self, launch: tree.Launch) -> None:
        self._counts: dict[Axis, Expr | None] = dict(zip(launch.blocks, launch.grid, strict=True))
        self._blocks = set(launch.blocks)
        for loop in tree.walk(launch.body):
            if isinstance(loop, tree.Loop):
                # The copies of an unrolled loop's inner loop share an axis.
                count = loop.count if loop.condition is None else None
                is_sole = self._counts.get(loop.axis, count) is count
                is_alike = count is not None and _is_of_block(count, launch)
                self._counts[loop.axis] = count if is_alike and is_sole else None

    @contextmanager
    def given(self, condition: Expr) -> Iterator[None]:
        """Within it, a condition such as `k + 1 < n` shortens the loop of `k`."""
        outer = self._counts
        while isinstance(condition, Var) and condition.definition is not None:
            condition = condition.definition
        if condition.is_pure and condition.op in ("lt", "le") and condition.args[1].is_host:
            form, limit = linear(condition.args[0]), condition.args[1]
            axes = [axis for axis in outer if form.terms == {axis: 1}]
            if axes and limit.dtype.bits >= 32 and limit.dtype._carrier.is_signed:
                self._counts = outer | {axes[0]: limit - form.offset + int(condition.op == "le")}
        yield
        self._counts = outer

    def is_below(self, index: Linear, size: Size) -> bool:
        # A loop's start cancels out of its last index, unless that start is bounded first.
        loops = {
            x: n for x, n in index.terms.items() if x in self._counts and x not in self._blocks
        }
        last = index + Linear(loops) * -1 + self._greatest(Linear(loops))
        candidates = (index, self._greatest(index), last, self._greatest(last))
        return any((x + linear(size) * -1).bounds[1] < 0 for x in candidates)

    def _greatest(self, form: Linear) -> Linear:
        terms = ((self._most(x) if n > 0 else Linear({x: 1})) * n for x, n in form.terms.items())
        return sum(terms, Linear({}, form.offset))

    def _most(self, atom: Atom) -> Linear:
        if isinstance(atom, Axis):
            if (count := self._counts.get(atom)) is not None:
                return linear(count) + Linear({}, -1)
        elif atom.op == "idiv" and atom.args[0].bounds[0] >= 0 and atom.args[1].is_constant:
            most, divisor = self._greatest(linear(atom.args[0])), int(atom.args[1])
            if divisor > 0 and all(n % divisor == 0 for n in most.terms.values()):
                terms = {x: n // divisor for x, n in most.terms.items()}
                return Linear(terms, most.offset // divisor)
        return Linear({atom: 1})
