"""Writes an index as a sum of multiples of atoms, which are axes or opaque expressions.

Signed 32- and 64-bit arithmetic is taken not to overflow, as in TileLang, so a sum can be
computed in 64 bits. Other types are opaque.
"""

from __future__ import annotations

from dataclasses import dataclass

from anytile.passes.analysis.intervals import Interval
from anytile.tilelang._language.dtypes import INT32, INT64, dtype
from anytile.tilelang._language.expr import Axis, Expr, Var, cast, expr

Atom = Axis | Expr


@dataclass(frozen=True)
class Linear:
    terms: dict[Atom, int]
    offset: int = 0

    def __add__(self, other: Linear) -> Linear:
        terms = {a: self.terms.get(a, 0) + other.terms.get(a, 0) for a in self.terms | other.terms}
        return Linear({a: n for a, n in terms.items() if n}, self.offset + other.offset)

    def __mul__(self, factor: int) -> Linear:
        return Linear(
            {a: n * factor for a, n in self.terms.items() if factor}, self.offset * factor
        )

    @property
    def bounds(self) -> Interval:
        low = high = self.offset
        for atom, factor in self.terms.items():
            ends = (0, atom.size - 1) if isinstance(atom, Axis) else atom.bounds
            low += min(factor * end for end in ends)
            high += max(factor * end for end in ends)
        return low, high

    def divided(self, n: int) -> tuple[Linear, Linear]:
        """`a` and `b` for which this is `a * n + b`, where `a` has all the terms that it can."""
        whole = Linear({a: k // n for a, k in self.terms.items() if k % n == 0}, self.offset // n)
        return whole, self + whole * -n

    def as_type(self, kind: dtype) -> Expr:
        """The sum, computed in that type."""
        total = cast(self.offset, kind)
        for atom, factor in self.terms.items():
            total += cast(atom.index() if isinstance(atom, Axis) else atom, kind) * factor
        return total

    def rejoined(self) -> Linear:
        """With `x` in place of each `x // n * n + x % n`."""
        for atom, factor in self.terms.items():
            if isinstance(atom, Expr) and atom.op == "rem" and atom.args[1].is_constant:
                x, n = atom.args
                quotient = x // n
                same_rounding = quotient.attrs == atom.attrs
                if same_rounding and self.terms.get(quotient) == factor * int(n):
                    parts = Linear({atom: -factor, quotient: -factor * int(n)})
                    return (self + parts + linear(x) * factor).rejoined()
        return self


def linear(x: object) -> Linear:
    x = expr(x)
    if "_linear" not in vars(x):
        vars(x)["_linear"] = _expand(x) or Linear({x: 1})
    return vars(x)["_linear"]


def _expand(x: Expr) -> Linear | None:
    if x.is_constant:
        return Linear({}, int(x.value))
    if x.op == "index":
        return Linear({x.attrs["axis"]: 1})
    if x.dtype not in (INT32, INT64):
        return None
    if isinstance(x, Var):
        return linear(x.definition) if x.definition is not None and x.definition.is_pure else None
    if x.op == "cast" and x.args[0].dtype is INT32:
        return linear(x.args[0])
    if x.op == "neg":
        return linear(x.args[0]) * -1
    if x.op in ("add", "sub"):
        return linear(x.args[0]) + linear(x.args[1]) * (1 if x.op == "add" else -1)
    if x.op == "mul" and x.args[1].is_constant:
        return linear(x.args[0]) * int(x.args[1])
    return None


def difference(a: Expr | int, b: Expr | int) -> Expr | int:
    """`a - b`, as an integer if the unknown parts cancel."""
    total = linear(a) + linear(b) * -1
    return a - b if total.terms else total.offset


def same(a: object, b: object) -> bool:
    return a is b or (not (total := linear(a) + linear(b) * -1).terms and not total.offset)
