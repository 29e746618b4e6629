"""A kernel's grid and shapes as formulas of its arguments, which an exported function tests."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anytile import ir
from anytile.runtime.signatures import Expected
from anytile.tilelang._language import tree
from anytile.tilelang._language.builder import Pointer
from anytile.tilelang._language.evaluation import built
from anytile.tilelang._language.expr import Expr, Size, Symbol, ceildiv, expr

_SHOWN_DEPTH = 8


class Declared(NamedTuple):
    """`symbols` are the kernel's arguments."""

    symbols: Sequence[Symbol]
    launch: tree.Launch

    @property
    def _grid(self) -> list[Size]:
        """The blocks of a cluster are one program, if they deal with each other."""
        grid = [*self.launch.grid, expr(1), expr(1)][:3]
        if not self.launch.spans_blocks:
            return [*grid]
        return [x // n for x, n in zip(grid, self.launch.cluster, strict=True)]

    def grid_text(self) -> str:
        return ", ".join(_text(expr(x)) for x in self._grid)

    def expected(self, numbers: Sequence[ir.Value | None]) -> Expected:
        known = {x: n for x, n in zip(self.symbols, numbers, strict=True) if n is not None}

        def value(size: Size) -> ir.Value | None:
            is_known = expr(size).leaves <= known.keys()
            return ir.as_i64(_value(expr(size), known)) if is_known else None

        layouts = {}
        for number, x in enumerate(self.symbols):
            if isinstance(x, Pointer) and x.buffer and x.buffer.dtype.bits >= 8:
                values = [value(size) for size in (*x.buffer.shape, *x.buffer.strides)]
                if len(layout := [v for v in values if v is not None]) == len(values):
                    layouts[number] = layout
        return Expected([*map(value, self._grid)], layouts)


def _value(x: Expr, known: Mapping[Symbol, ir.Value]) -> ir.Value:
    carrier = x.dtype._carrier
    if isinstance(x, Symbol):
        return ir.cast(known[x], carrier)
    if x.is_constant:
        return ir.constant(x.value, carrier)
    operands = [_value(arg, known) for arg in x.args]
    if x.op == "formula":
        return built(x, *operands)
    if x.op in ("cast", "bitcast"):
        return (ir.cast if x.op == "cast" else ir.bitcast)(operands[0], carrier)
    attrs = {name: x.attrs[name] for name in ir.ELEMENTWISE[x.op].attrs if name in x.attrs}
    return ir.elementwise(x.op, *operands, **attrs)


def _text(x: Expr) -> str:
    """`ceildiv` makes a sum that nobody would recognise."""
    if x.op == "add" and (quotient := x.args[0]).op == "idiv":
        shifted, divisor = quotient.args
        if shifted.args and ceildiv(shifted.args[0], divisor) is x:
            return f"ceildiv({_text(shifted.args[0])}, {_text(divisor)})"
    return x._text(_SHOWN_DEPTH)
