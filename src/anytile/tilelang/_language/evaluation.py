"""Computes one node of an expression on the host, as the interpreter would on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from anytile import ir
from anytile.interpreter import Interpreter
from anytile.interpreter.arithmetic import evaluate
from anytile.tilelang._language.dtypes import dtype


class Node(Protocol):
    """What this needs of an `Expr`, which in turn folds its constants here."""

    op: str
    dtype: dtype
    attrs: ir.Attrs

    @property
    def args(self) -> Sequence[Node]: ...


def built(x: Node, *operands: ir.Value) -> ir.Value:
    """The IR of a formula."""
    return x.attrs["build"](*operands, **dict(x.attrs["options"]))


def rounded(constant: Node) -> ir.Number:
    """A constant's value in its own type."""
    return ir.constant(constant.attrs["value"], constant.dtype._carrier).value


def computed(x: Node, operands: Sequence[ArrayLike]) -> np.ndarray:
    """An elementwise operation or a formula, with numbers or NumPy arrays as its arguments."""
    carriers = [arg.dtype._carrier for arg in x.args]
    arrays = [np.asarray(v).astype(t.numpy) for v, t in zip(operands, carriers, strict=True)]
    if x.op == "formula":
        with ir.building(function := ir.Function("", [ir.Parameter("", t) for t in carriers])):
            function.body.results = [built(x, *function.body.params)]
        with np.errstate(all="ignore"):
            return Interpreter().block(function.body, arrays)[0]
    attrs = {**ir.ELEMENTWISE[x.op].attrs, **x.attrs}
    if "to" in attrs:
        attrs["to"] = x.dtype._carrier
    return evaluate(x.op, carriers[-1], arrays, attrs)
