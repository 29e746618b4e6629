"""Integer helpers for host code."""

from anytile.tilelang._language.expr import Expr, ceildiv

__all__ = ["cdiv", "next_power_of_2"]


def cdiv(a: int | Expr, b: int | Expr) -> int | Expr:
    """`a / b`, rounded up."""
    if isinstance(a, Expr) or isinstance(b, Expr):
        return ceildiv(a, b)
    return (a + (b - 1 if b > 0 else b + 1)) // b


def next_power_of_2(x: int) -> int:
    """The least power of two that is not below the positive `x`."""
    return 2 ** (x - 1).bit_length()
