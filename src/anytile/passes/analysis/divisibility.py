"""For each integer value, a power of two that divides all its elements. For memory, its address."""

from collections.abc import Callable

from anytile import ir
from anytile.passes.analysis.dataflow import Dataflow

UNLIMITED = 1 << 62  # the divisibility of zero


def divisibility_of(number: int) -> int:
    return min(number & -number, UNLIMITED) or UNLIMITED


def _second_constant(op: ir.Op) -> int:
    """The second operand if it is a constant, and otherwise a negative number."""
    return op.operands[1].value if isinstance(op.operands[1], ir.Constant) else -1


# Each is given the operation, and the divisibility of each operand.
_RULES: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("add", "sub", "min", "max", "or", "xor", "rem"), lambda op, a, b: min(a, b)),
    **dict.fromkeys(("neg", "abs", "broadcast_in_dim", "reshape", "address"), lambda op, a: a),
    "mul": lambda op, a, b: a * b,
    "and": lambda op, a, b: max(a, b),
    "shl": lambda op, a, b: a << bits if 0 <= (bits := _second_constant(op)) < 64 else a,
    "shr": lambda op, a, b: max(a >> bits, 1) if 0 <= (bits := _second_constant(op)) < 64 else 1,
    "idiv": lambda op, a, b: max(a // b, 1) if _second_constant(op) == b else 1,
    "select": lambda op, condition, a, b: min(a, b),
    "cast": lambda op, a: 1 if op.attrs["saturate"] or op.result.dtype is ir.BOOL else a,
    "scratch": lambda op: 16,
}


class Divisibility(Dataflow[int]):
    meet = staticmethod(min)

    def __init__(self, function: ir.Function) -> None:
        self.update(
            zip(function.body.params, [x.divisor for x in function.parameters], strict=True)
        )
        self.visit(function.body)

    def __missing__(self, value: ir.Value) -> int:
        if isinstance(value, ir.Constant) and not value.dtype.is_float:
            return divisibility_of(value.value)
        return 1

    def transfer(self, op: ir.Op, result: ir.Value) -> int | None:
        if op.name not in _RULES or result.dtype.is_float:
            return None
        return min(_RULES[op.name](op, *[self[x] for x in op.operands]), UNLIMITED)

    def enter_for(self, loop: ir.Op) -> None:
        start, _, step = loop.operands[:3]
        self[loop.regions[0].params[0]] = min(self[start], self[step])
