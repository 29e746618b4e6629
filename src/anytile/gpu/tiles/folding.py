"""In: reductions of tiles that no argument affects. Out: their results, as constants.

A branch such as `if thread == 0` has one, to find whether any thread takes it, and so has a count
of the threads that arrive at a barrier. It would cost shuffles and a barrier each time.
"""

from collections.abc import Iterator
from functools import reduce
from operator import and_

import numpy as np

from anytile import ir, passes
from anytile.gpu.tiles.static import are_in, static_values


def fold_reductions(function: ir.Function) -> ir.Function:
    reductions = [op for op in function.body.walk() if _is_exact(op)]
    tiles = {op: [x for x in _factors(op) if not _is_scalar(x)] for op in reductions}
    known = static_values(function, {x for factors in tiles.values() for x in factors})
    folded: dict[ir.Op, ir.Value] = {}
    for op in (op for op in reductions if tiles[op] and are_in(known, tiles[op])):
        (result,) = known.execute(op, [reduce(and_, (known[x] for x in tiles[op]))])
        if not op.result.shape:
            folded[op] = ir.constant(np.asarray(result).item(), op.result.dtype)
        elif len(tiles[op]) == len([*_factors(op)]):  # for the reduction along the next axis
            known.values[op.result] = np.asarray(result)

    class Folding(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
            if op not in folded:
                return super().rewrite(op, operands)
            scalars = (ir.compact(self[x], ()) for x in _factors(op) if x not in tiles[op])
            return [reduce(and_, scalars, folded[op])]

    return passes.remove_dead_code(Folding(function).run()) if folded else function


def _is_exact(op: ir.Op) -> bool:
    return op.name == "reduce" and ir.identity_of(op) is not None and not op.result.dtype.is_float


def _is_scalar(x: ir.Value) -> bool:
    """One that only the running kernel knows, repeated."""
    return ir.is_uniform(x) and not isinstance(x, ir.Constant)


def _factors(reduction: ir.Op) -> Iterator[ir.Value]:
    """Its operand, or the masks that make that up, as `any(s & x)` is `s & any(x)` for a scalar."""
    pending = [*reduction.operands]
    is_any = reduction.result.dtype is ir.BOOL and reduction.regions[0].ops[0].name == "or"
    for x in pending:
        if is_any and (both := x.defined_by("and")):
            pending += [y for y in both.operands if y not in pending]
        else:
            yield x
