"""A constant that host Python can compute with, and that still has a type in the kernel."""

from collections.abc import Callable


class TypedInt(int):
    """It is no literal, so it keeps its type in `expr.bitwise`."""

    __slots__ = ()


def _keeping_type(method: Callable[..., int]) -> Callable[..., int]:
    def typed(*operands: object) -> int:
        result = method(*operands)
        return result if result is NotImplemented else TypedInt(result)

    return typed


for _name in ("add", "sub", "mul", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(TypedInt, _method, _keeping_type(getattr(int, _method)))
for _method in ("__neg__", "__abs__", "__invert__"):
    setattr(TypedInt, _method, _keeping_type(getattr(int, _method)))
