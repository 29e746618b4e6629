"""Evaluates the tiles that no argument affects."""

import numpy as np

from anytile import ir
from anytile.interpreter import Interpreter

_LARGEST_TILE = 1 << 17
STATIC = (*ir.ELEMENTWISE, "iota", "broadcast_in_dim", "reshape")


def static_values(
    function: ir.Function, wanted: set[ir.Value], zeros: ir.Values = ()
) -> Interpreter:
    """Evaluates those of `wanted` that no argument affects, taking some scalars to be `zeros`."""
    ops = [op for op in function.body.walk() if op.name in STATIC]
    for op in reversed(ops):
        if op.result in wanted:
            wanted.update(op.operands)
    known = Interpreter()
    known.values.update({x: np.zeros((), x.dtype.numpy) for x in zeros if x.dtype.is_integer})
    for op in ops:
        if op.result in wanted and op.result.count <= _LARGEST_TILE and are_in(known, op.operands):
            (result,) = known.execute(op, [known[x] for x in op.operands])
            known.values[op.result] = np.asarray(result)
    return known


def are_in(known: Interpreter, values: ir.Values) -> bool:
    return all(isinstance(x, ir.Constant) or x in known.values for x in values)
