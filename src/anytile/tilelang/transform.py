"""The keys of `pass_configs`. Most have no effect."""

from typing import TypeVar

__all__ = ["PassConfigKey", "simplify_prim_func"]

_Function = TypeVar("_Function")


class _Keys(type):
    def __getattr__(cls, name: str) -> str:
        group, _, option = name.partition("_")
        if group not in ("TL", "TIR", "CUDA") or not option.isupper():
            raise AttributeError(f"there is no pass option {name!r}")
        return f"{group.lower()}.{option.lower()}"


class PassConfigKey(metaclass=_Keys):
    """`PassConfigKey.TL_ENABLE_FAST_MATH` is "tl.enable_fast_math", and so for any other."""


def simplify_prim_func(func: _Function) -> _Function:
    """Gives `func` itself: every kernel is simplified."""
    return func
