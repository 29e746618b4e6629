"""Printing and assertions at run time. Elements are formatted on the host, as C would do it."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from anytile import ir
from anytile.cutile._exception import TileTypeError
from anytile.cutile._language import fields, operands
from anytile.cutile._language.casts import numeric
from anytile.cutile._language.context import operation
from anytile.cutile._language.dtypes import Kind, bool_
from anytile.cutile._language.operands import Operand
from anytile.cutile._language.tile import Tile

_INTEGER_CODES, _FLOAT_CODES = "diuoxX", "eEfFgGaA"
_SIZES = r"(?P<width>\d{0,4})(?P<precision>\.\d{0,4})?"
_PYTHON_FORMAT = re.compile(rf"(?P<flags>[<>^]?[-+ ]?#?0?){_SIZES}(?P<code>[a-zA-Z]?)")
_C_FORMAT = re.compile(rf"%%|%(?P<flags>[-+ #0]*){_SIZES}(?:hh?|ll?)?(?P<code>[a-zA-Z]?)")

Format = Callable[[float], str]
_Elements = float | list["_Elements"]
Piece = str | tuple[Tile, Format]


def _format(tile: Tile, match: re.Match[str], flags: str) -> Format:
    codes = _FLOAT_CODES if tile.dtype._kind >= Kind.FLOAT else _INTEGER_CODES
    code = match["code"] or ("f" if codes is _FLOAT_CODES else "d")
    if code not in codes:
        raise TileTypeError(
            f"the format {match[0]!r} is incompatible with dtype {tile.dtype}",
            hint=f"use one of the codes {codes}",
        )
    width, modulus = match["width"], 1 << max(32, tile.dtype.bitwidth)
    pattern = f"%{flags}{width}{match['precision'] or ''}{code}"
    return partial(_text, code, pattern, f"%{'-' if '-' in flags else ''}{width}s", modulus)


def _text(code: str, pattern: str, as_text: str, modulus: int, number: float) -> str:
    if code in "aA":
        digits = re.sub(r"\.?0*p", "p", float(number).hex())
        return as_text % (digits.upper() if code == "A" else digits)
    if code in "uoxX":
        number %= modulus
        return ((pattern if number else pattern.replace("#", "")) % number).replace("0o", "0")
    return pattern % number if math.isfinite(number) else as_text % (f"%{code}" % number)


def _python_field(field: object, specification: str) -> Piece:
    tile = operands.tile(field)
    if not (match := _PYTHON_FORMAT.fullmatch(specification)):
        raise TileTypeError(f"the format {specification!r} is not supported for a tile")
    return tile, _format(tile, match, re.sub("[->^]", "", match["flags"]).replace("<", "-"))


def _nested(elements: _Elements, text: Format) -> str:
    if not isinstance(elements, list):
        return text(elements)
    return f"[{', '.join(_nested(each, text) for each in elements)}]"


def _render(
    pieces: Sequence[str | Format], program: Sequence[int], arrays: Sequence[np.ndarray]
) -> str:
    tiles = (x.astype(np.float64) if x.dtype.kind not in "biu" else x for x in arrays)
    return "".join(x if isinstance(x, str) else _nested(next(tiles).tolist(), x) for x in pieces)


def _emit(pieces: Sequence[Piece]) -> None:
    values = [numeric(piece[0]) for piece in pieces if not isinstance(piece, str)]
    formats = [piece if isinstance(piece, str) else piece[1] for piece in pieces]
    ir.emit("print", values, render=partial(_render, formats))


def interpolate(value: object, specification: str) -> str:
    """One field of an f-string. A plain float shows six places, as a tile of floats does."""
    if type(value) in (bool, float) and not specification:
        specification = "d" if isinstance(value, bool) else "f"
    return format(value, specification)


@operation
def print(*args: object, sep: str = " ", end: str = "\n") -> None:
    """Python's `print`, once for each block. A tile shows as nested lists."""
    if not (isinstance(sep, str) and isinstance(end, str)):
        raise TileTypeError("`sep` and `end` must be strings")
    parts = fields.split(sep.join(map(str, args)) + end)
    _emit([x if isinstance(x, str) else _python_field(*x) for x in parts])


@operation
def printf(format: str, *args: Operand) -> None:
    """C's `printf` for integers and floats. A conversion applies to each element of its tile."""
    if not isinstance(format, str):
        raise operands.wrong("format", "a string constant", format)
    format, tiles = fields.described(format), [operands.tile(x, "args") for x in args]
    pieces: list[Piece] = []
    done = 0
    for match in _C_FORMAT.finditer(format):
        pieces.append(format[done : match.start()])
        done = match.end()
        if match[0] == "%%":
            pieces.append("%")
        elif not match["code"]:
            raise TileTypeError(f"Invalid format string: {match[0]!r} is incomplete")
        elif not tiles:
            raise TileTypeError("Not enough arguments for format string")
        else:
            pieces.append((tiles[0], _format(tiles.pop(0), match, match["flags"])))
    if tiles:
        raise TileTypeError("Too many arguments for format string")
    _emit([*pieces, format[done:]])


@operation
def assert_(cond: Operand, /, message: str | None = None) -> None:
    """Ends the block, and raises at the launch, unless every element of `cond` is true."""
    if (cond := operands.tile(cond, "cond")).dtype is not bool_:
        raise operands.wrong("cond", "a boolean tile", cond)
    if not isinstance(message, str | None):
        raise operands.wrong("message", "a string constant", message)
    if cond._value is not ir.TRUE:
        ir.emit("assert", [cond._value], message=fields.described(message or "assertion failed"))
