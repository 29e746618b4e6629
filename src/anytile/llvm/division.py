"""In: a GPU thread's divisions by few divisors. Out: one reciprocal for each divisor.

The assembler scales each dividend of an approximate division in three steps, where one will do. It
gives every IEEE division its own reciprocal, with a branch. From a correctly rounded reciprocal, a
product and two `fma`s give the correctly rounded quotient if nothing overflows or underflows
(Brisebarre, Muller and Raina, 2004). One test makes sure of that for a group of divisions, and a
group that fails it is divided as before.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import groupby

from anytile import ir
from anytile.ir import Value, Values
from anytile.llvm.integers import unsigned

_LEAST_SHARING = 4  # a reciprocal costs about as much as three divisions save
_GROUP = 16
# Between these and their inverses, quotients are normal numbers and remainders are exact.
_LARGEST_DIVISOR, _LARGEST_DIVIDEND = 2.0**32, 2.0**92


def share_reciprocals(function: ir.Function) -> ir.Function:
    groups = _groups(function.body, is_loop=False)
    approximate = [op for op in function.body.walk() if _is_approximate_division(op)]
    uses = Counter(op.operands[1] for op in approximate)
    scaled = {op for op in approximate if uses[op.operands[1]] >= _LEAST_SHARING}
    return _Sharing(function, groups, scaled).run() if groups or scaled else function


def _is_approximate_division(op: ir.Op) -> bool:
    if op.name != "div" or not op.attrs["approximate"] or op.result.type != (ir.F32, ()):
        return False
    return not isinstance(op.operands[1], ir.Constant)


def _is_slow_division(op: ir.Op) -> bool:
    if op.name != "div" or op.attrs["approximate"] or op.result.dtype is ir.F64 or op.result.shape:
        return False
    divisor = op.operands[1]  # LLVM multiplies by the inverse of a power of two
    return not (isinstance(divisor, ir.Constant) and abs(math.frexp(divisor.value)[0]) == 0.5)


def _groups(block: ir.Block, is_loop: bool) -> list[Sequence[ir.Op]]:
    """The neighbouring divisions that it pays to rewrite. None needs another's result."""
    groups: list[Sequence[ir.Op]] = []
    for op in block.ops:
        for region in op.regions:
            groups += _groups(region, op.name in ("for", "while"))
    varying = {*block.params, *(x for op in block.ops for x in op.results)}
    for run in [list(ops) for are_slow, ops in groupby(block.ops, _is_slow_division) if are_slow]:
        # The reciprocal of a constant is folded, and that of a loop's invariant is hoisted.
        divisors = {op.operands[1] for op in run if not isinstance(op.operands[1], ir.Constant)}
        costly = divisors & varying if is_loop else divisors
        is_chain = not set(run).isdisjoint(x.op for op in run for x in op.operands)
        if len(run) >= _LEAST_SHARING * max(len(costly), 1) and not is_chain:
            groups += [run[i : i + _GROUP] for i in range(0, len(run), _GROUP)]
    return groups


class _Sharing(ir.Rewriter):
    def __init__(
        self, function: ir.Function, groups: Sequence[Sequence[ir.Op]], scaled: set[ir.Op]
    ) -> None:
        super().__init__(function)
        self.scaled = scaled
        self.groups = {op: group for group in groups for op in group}
        self.quotients: dict[ir.Op, Value] = {}

    def rewrite(self, op: ir.Op, operands: Values) -> Values:
        if op in self.scaled:
            return [self._approximate(*operands)]
        if op not in self.groups:
            return super().rewrite(op, operands)
        if op is (group := self.groups[op])[0]:
            pairs = [[ir.widened(x) for x in self.operands(each)] for each in group]
            self.quotients = dict(zip(group, _divide(pairs), strict=True))
        return [ir.cast(self.quotients[op], op.result.dtype)]

    def _approximate(self, a: Value, b: Value) -> Value:
        """As `div.full.f32`, which scales both so that the reciprocal is a normal number."""
        size, one = ir.absolute(b), ir.constant(1, ir.F32)
        scale = ir.select(size > 2.0**126, 0.25, ir.select(size < 2.0**-126, 2.0**24, one))
        attrs = {"text": "rcp.approx.ftz.f32 $0, $1;", "constraints": "=f,f", "volatile": False}
        return a * scale * ir.emit("asm", [b * scale], [b.type], (), **attrs).result


def is_safe_divisor(b: Value) -> Value:
    """A negative one is left out, as it would give a zero the wrong sign."""
    return (b >= 1 / _LARGEST_DIVISOR) & (b <= _LARGEST_DIVISOR)


def corrected_quotient(a: Value, b: Value, reciprocal: Value) -> Value:
    estimate = a * reciprocal
    return ir.fma(-ir.fma(estimate, b, -a), reciprocal, estimate)


def _divide(pairs: Sequence[Values]) -> Values:
    reciprocals = {b: 1.0 / b for _, b in pairs}
    tests = [is_safe_divisor(b) for b in reciprocals]
    tests.append(reduce(ir.maximum, [ir.absolute(a) for a, _ in pairs]) <= _LARGEST_DIVIDEND)
    least = ir.constant(1 / _LARGEST_DIVIDEND, ir.F32)
    tests.append(reduce(ir.minimum, [_rank(a) for a, _ in pairs]) >= _rank(least))

    def corrected(a: Value, b: Value) -> Value:
        return corrected_quotient(a, b, reciprocals[b])

    def side(divide: Callable[[Value, Value], Value]) -> Values:
        # Without an effect here, LLVM would compute both sides and select.
        ir.emit("asm", text=f"// {divide.__name__}", constraints="", volatile=True)
        return [divide(a, b) for a, b in pairs]

    is_safe = reduce(operator.and_, tests)
    return ir.if_(is_safe, partial(side, corrected), partial(side, operator.truediv))


def _rank(x: Value) -> Value:
    """An integer that grows with the size of `x`, but is greatest for a zero."""
    return unsigned(x) * 2 - 1
