"""TileLang's element types, which are strings, and how two of them promote."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

import numpy as np

from anytile import ir

if TYPE_CHECKING:
    import torch

TypeName: TypeAlias = "str | type | np.dtype | torch.dtype"


class _Form(NamedTuple):
    carrier: ir.DType  # what holds a value in a tile
    bits: int  # in memory
    stored_as: str  # PyTorch's name for the type of an array of them


_FORMS = {t.numpy.name: _Form(t, 8 * t.size, t.numpy.name) for t in ir.DTYPES} | {
    "float8_e4m3": _Form(ir.F8E4M3, 8, "float8_e4m3fn"),
    "tfloat32": _Form(ir.F32, 32, "float32"),
    "handle": _Form(ir.I64, 64, "int64"),
    "int4": _Form(ir.I8, 4, "int8"),
    "uint4": _Form(ir.U8, 4, "uint8"),
    "float4_e2m1fn": _Form(ir.U8, 4, "float4_e2m1fn_x2"),
    "float4_e2m1fnx2": _Form(ir.U8, 8, "float4_e2m1fn_x2"),
    "float16x2": _Form(ir.U32, 32, "uint32"),
    "bfloat16x2": _Form(ir.U32, 32, "uint32"),
    "float32x2": _Form(ir.U64, 64, "uint64"),
    "float8_e8m0fnu": _Form(ir.U8, 8, "float8_e8m0fnu"),
}
ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "uint": "uint32",
    "ulong": "uint64",
}
_KNOWN: dict[str, dtype] = {}


class dtype(str):
    """Made from a name, or from a type of Python, NumPy or PyTorch. Calling one makes a value."""

    bits: int
    _carrier: ir.DType
    _stored_as: str
    __call__: ClassVar[Callable[..., object]]  # `pairs` gives it this

    def __new__(cls, value: object) -> dtype:
        if isinstance(value, np.dtype) or (isinstance(value, type) and value.__module__ == "numpy"):
            value = np.dtype(value).name
        name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
        name = ALIASES.get(name, name).replace("fn_x2", "fnx2")
        if name not in _FORMS:
            raise TypeError(f"{value!r:.80} is not a supported element type")
        if name not in _KNOWN:
            made = _KNOWN[name] = super().__new__(cls, name)
            made._carrier, made.bits, made._stored_as = _FORMS[name]
        return _KNOWN[name]

    def __repr__(self) -> str:
        return f"T.{self}"

    @property
    def lanes(self) -> int:
        return 2 if self.endswith("x2") else 1

    @property
    def bytes(self) -> int:
        return -(-self.bits // 8)

    itemsize = bytes

    def as_torch(self) -> torch.dtype:
        import torch

        return getattr(torch, self._stored_as)

    @property
    def _is_float(self) -> builtins.bool:
        return "float" in self

    @property
    def _is_integer(self) -> builtins.bool:
        return not self._is_float and self != "bool"

    @property
    def _is_coded(self) -> builtins.bool:
        """Whether a tile holds its bits, as the IR has no such float type."""
        return self._is_float and not self._carrier.is_float


DTYPES = {name: dtype(name) for name in [*_FORMS, *ALIASES]}
BOOL, HANDLE = dtype("bool"), dtype("handle")
INT32, INT64 = dtype("int32"), dtype("int64")
UINT8, UINT32, UINT64 = dtype("uint8"), dtype("uint32"), dtype("uint64")
FLOAT32, FLOAT64 = dtype("float32"), dtype("float64")


def promote(*kinds: dtype) -> dtype:
    """A float wins, then the wider type, then float16 over bfloat16 and unsigned over signed."""

    def rank(t: dtype) -> tuple[int, ...]:
        return (
            t._is_float,
            t is not BOOL,
            not t._is_coded,
            t.bits,
            t == "float16" or t.startswith("u"),
        )

    winner = max(kinds, key=rank)
    return FLOAT32 if winner._is_coded else winner
