"""`call_extern`, for those built-in functions of CUDA that mean the same on any machine."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from anytile.errors import CompileError
from anytile.tilelang._language import maths, threads
from anytile.tilelang._language.dtypes import TypeName
from anytile.tilelang._language.expr import (
    Expr,
    Operand,
    apply,
    cast,
    expr,
)


def _mask_first(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda mask, *args: function(*args, mask=mask)


def _narrowed(kind: str, mode: str, x: Operand) -> Expr:
    return maths.cast(cast(x, "float32"), kind, mode)


_BUILT_INS: dict[str, Callable[..., Expr]] = {
    **{
        f"__{name}": _mask_first(getattr(threads, name))
        for name in ("ballot_sync", "any_sync", "all_sync", "match_any_sync", "shfl_sync")
    },
    **{
        f"__{name}_sync": _mask_first(getattr(threads, name))
        for name in ("shfl_xor", "shfl_up", "shfl_down")
    },
    "__activemask": threads.activemask,
    "__popc": lambda x: apply("popcount", cast(x, "uint32")),
    "__clz": lambda x: apply("leading_zeros", cast(x, "uint32")),
    "__ffs": lambda x: expr(maths.FUNCTIONS["__ffs"](cast(x, "uint32"))),
    **{
        f"__float2{name}_{mode}": partial(_narrowed, kind, mode)
        for name, kind in (("half", "float16"), ("bfloat16", "bfloat16"))
        for mode in ("rn", "rz", "ru", "rd")
    },
}


def call_extern(dtype: TypeName, func_name: str, *args: Operand, span: object = None) -> Expr:
    """Calls one of CUDA's votes, shuffles, bit counts or float conversions, by its name."""
    if func_name not in _BUILT_INS:
        raise CompileError(
            f"`T.call_extern` is inline C, which is not supported ({func_name!r:.60})"
        )
    return cast(_BUILT_INS[func_name](*args), dtype)
