"""Casts to and from the types that the IR lacks: four-bit numbers, and bare exponents."""

from anytile.tilelang._language.dtypes import FLOAT32, INT32, UINT8, UINT32, dtype
from anytile.tilelang._language.expr import Expr, cast, node, reinterpret, select

# Between each pair of float4 magnitudes (0, 0.5, 1, 1.5, 2, 3, 4, 6). A tie goes to the even code.
_FLOAT4_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def _relabel(x: Expr, to: dtype) -> Expr:
    return node("bitcast", to, [x])


def _from_float4(code: Expr) -> Expr:
    size = code & 7
    magnitude = select(size < 2, size * 0x3F000000, (size << 22) + 0x3F000000)
    return reinterpret(magnitude | (code & 8) << 28, FLOAT32)


def _to_float4(x: Expr) -> Expr:
    """It saturates, and NaN gives the largest positive value, as on a GPU."""
    size, code = abs(x), (reinterpret(x, INT32) >> 28) & 8
    for below, midpoint in enumerate(_FLOAT4_MIDPOINTS):
        code += cast(size >= midpoint if below % 2 else size > midpoint, INT32)
    return select(x != x, 7, code)


def _from_exponent(code: Expr) -> Expr:
    bits = select(code == 0, 0x00400000, select(code == 255, 0x7FC00000, code << 23))
    return reinterpret(bits, FLOAT32)


def _to_exponent(x: Expr) -> Expr:
    """Rounds the magnitude up to a power of two, and saturates."""
    bits = reinterpret(abs(x), UINT32)
    code = select(bits <= 0x00400000, 0, (bits + 0x7FFFFF) >> 23)
    return select(x != x, 255, select(code > 254, 254, code))


_CODECS = {
    "float4_e2m1fn": (_from_float4, _to_float4),
    "float8_e8m0fnu": (_from_exponent, _to_exponent),
}


def cast_narrow(x: Expr, to: dtype) -> Expr:
    if to.lanes == 2 and x.dtype.lanes == 1:
        return to(x, x)
    for kind in (x.dtype, to):
        if kind._is_coded and kind not in _CODECS:
            raise TypeError(f"{kind} holds two values, and cannot be cast")
    if x.dtype._is_coded:
        return cast(_CODECS[x.dtype][0](cast(_relabel(x, UINT8), INT32)), to)
    if to._is_coded:
        return _relabel(cast(_CODECS[to][1](cast(x, FLOAT32)), UINT8), to)
    byte = dtype(to._stored_as)
    return _relabel(cast(cast(x, INT32) << 4, byte) >> cast(4, byte), to)
