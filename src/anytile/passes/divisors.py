"""An analysis: for each integer value, a power of two that divides all of its elements."""

from collections.abc import Callable

from anytile import ir

_ANY = 1 << 62  # zero has every divisor


class Divisors(dict[ir.Value, int]):
    """An array's divisor is that of its address."""

    def __missing__(self, value: ir.Value) -> int:
        if isinstance(value, ir.Constant) and not value.dtype.is_float:
            return 1 if value.dtype is ir.MEMORY else min(value.value & -value.value or _ANY, _ANY)
        return 1


def divisors(function: ir.Function) -> Divisors:
    known = Divisors(
        zip(function.body.params, (p.divisor for p in function.parameters), strict=True)
    )
    _visit(function.body, known)
    return known


def _shifted_right(op: ir.Op, a: int, b: int) -> int:
    amount = op.operands[1]
    if not isinstance(amount, ir.Constant) or amount.value < 0:
        return 1
    if op.name == "shr":
        return max(a >> min(amount.value, 64), 1)
    return max(a // b, 1) if amount.value == b else 1


def _shifted_left(op: ir.Op, a: int, b: int) -> int:
    amount = op.operands[1]
    return a << amount.value if isinstance(amount, ir.Constant) and 0 <= amount.value < 64 else a


def _least(op: ir.Op, *operands: int) -> int:
    return min(operands)


_RULES: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("add", "sub", "min", "max", "or", "xor", "neg", "abs", "rem"), _least),
    **dict.fromkeys(("broadcast_in_dim", "reshape", "address"), _least),
    "mul": lambda op, a, b: a * b,
    "and": lambda op, a, b: max(a, b),
    "shl": _shifted_left,
    "shr": _shifted_right,
    "idiv": _shifted_right,
    "select": lambda op, condition, a, b: min(a, b),
    "cast": lambda op, a: 1 if op.attrs["saturate"] or op.result.dtype is ir.BOOL else a,
    "scratch": lambda op: 16,
}


def _visit(block: ir.Block, known: Divisors) -> None:
    for op in block.ops:
        if op.name in _RULES and not op.result.dtype.is_float:
            known[op.result] = min(_RULES[op.name](op, *(known[x] for x in op.operands)), _ANY)
        elif op.name in ("for", "while"):
            _visit_loop(op, known)
        elif op.name == "if":
            for region in op.regions:
                _visit(region, known)
            for result, *sides in zip(op.results, *(r.results for r in op.regions), strict=True):
                known[result] = min(known[x] for x in sides)


def _visit_loop(op: ir.Op, known: Divisors) -> None:
    body, count = op.regions[-1], len(op.results)
    if op.name == "for":
        known[body.params[0]] = min(known[op.operands[0]], known[op.operands[2]])
    carried = [known[x] for x in op.operands[len(op.operands) - count :]]
    while True:
        for region in op.regions:
            known.update(zip(region.params[len(region.params) - count :], carried, strict=True))
            _visit(region, known)
        after = [min(a, known[x]) for a, x in zip(carried, body.results, strict=True)]
        if after == carried:
            break
        carried = after
    known.update(zip(op.results, carried, strict=True))
