"""Two floats packed in one value, such as `bfloat16x2(a, b)`. Operations work on each in turn."""

from __future__ import annotations

from collections.abc import Callable

from anytile import ir
from anytile.frontend import named, taking
from anytile.tilelang._language.dtypes import dtype
from anytile.tilelang._language.expr import Expr, Symbol, apply, cast, expr, reinterpret, wrapped


def _parts(pair: dtype) -> tuple[dtype, dtype, dtype]:
    """The type of one float, and the unsigned types of its size and of the pair's."""
    if pair.lanes != 2 or pair.bits < 32:
        raise TypeError(f"expected a pair of floats such as float16x2, not {pair}")
    return dtype(pair[:-2]), dtype(f"uint{pair.bits // 2}"), dtype(f"uint{pair.bits}")


def pack(pair: dtype, first: object, second: object) -> Expr:
    element, half, whole = _parts(pair)
    low, high = (cast(reinterpret(cast(x, element), half), whole) for x in (first, second))
    return reinterpret(low | high << element.bits, pair)


def _value_of(kind: dtype, value: object = None, second: object = None) -> Expr:
    """`T.float32(x)` casts, `T.float32()` declares a parameter, and `T.float16x2(x, y)` packs."""
    if second is not None:
        return pack(kind, value, second)
    return Symbol("value", kind) if value is None else wrapped(cast(value, kind))


dtype.__call__ = _value_of


def extract_lane(vector: object, lane: object) -> Expr:
    """One of a pair's two floats."""
    element, half, whole = _parts(expr(vector).dtype)
    bits = reinterpret(expr(vector), whole) >> cast(expr(lane) * element.bits, whole)
    return reinterpret(cast(bits, half), element)


def _pairwise(name: str) -> Callable[..., Expr]:
    @named(f"{name}2", f"`{name}` of each of the pairs' two floats.")
    @taking("xyz"[: ir.ELEMENTWISE[name].arity])
    def function(*operands: Expr) -> Expr:
        results = (apply(name, *(extract_lane(x, lane) for x in operands)) for lane in (0, 1))
        return pack(expr(operands[0]).dtype, *results)

    return function


FUNCTIONS = {f"{x}2": _pairwise(x) for x in ("add", "sub", "mul", "fma", "max", "min", "abs")}
