"""Integer helpers for host code."""

__all__ = ["cdiv", "next_power_of_2"]


def cdiv(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return (a + (b - 1)) // b


def next_power_of_2(x: int) -> int:
    """The least power of two that is not below the positive `x`."""
    return 2 ** (x - 1).bit_length()
