"""Spells types, constants and instructions in LLVM's assembly language."""

import struct
from collections.abc import Sequence
from functools import cache, lru_cache

from anytile import ir
from anytile.llvm.machines import Machine

PURE = "nounwind willreturn memory(none)"

_FLOAT_NAMES = {ir.F32: "float", ir.F64: "double"}


def is_vector(shape: ir.Shape) -> bool:
    """One lane is written as a scalar: some of LLVM's back ends abort on such vectors."""
    return shape not in ((), (1,))


def shaped(element: str, shape: ir.Shape) -> str:
    return f"<{shape[0]} x {element}>" if is_vector(shape) else element


@cache
def type_name(dtype: ir.DType, shape: ir.Shape = ()) -> str:
    """A narrow float is an integer of its width."""
    assert len(shape) < 2, f"a tile of shape {shape} was not lowered to vectors"
    return shaped(_FLOAT_NAMES.get(dtype, f"i{dtype.bits}"), shape)


def type_of(value: ir.Value) -> str:
    return type_name(value.dtype, value.shape)


def overload(dtype: ir.DType, shape: ir.Shape = ()) -> str:
    """The suffix that picks an intrinsic's version for a type."""
    element = f"{'f' if dtype in _FLOAT_NAMES else 'i'}{dtype.bits}"
    return f"v{shape[0]}{element}" if is_vector(shape) else element


def splat(element: str, literal: object, shape: ir.Shape) -> str:
    return f"splat ({element} {literal})" if is_vector(shape) else str(literal)


@cache
def literal(constant: ir.Constant) -> str:
    dtype, number = constant.dtype, constant.value
    if dtype in _FLOAT_NAMES:
        number = f"0x{struct.pack('>d', number).hex()}"
    elif dtype.is_float:
        number = ir.bits_of(constant)
    return splat(type_name(dtype), number, constant.shape)


@lru_cache(maxsize=1024)  # a GPU kernel repeats a few texts of inline PTX many times
def quoted(text: str) -> str:
    escaped = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(escaped)}"'


class Writer:
    """The text of one function's body. `globals` has the module's declarations, by symbol."""

    def __init__(self, machine: Machine, module_globals: dict[str, str]) -> None:
        self.machine = machine
        self.globals = module_globals
        self.lines: list[str] = []
        self.names: dict[ir.Value, str] = {}
        self.label = ""
        self.suffix = ""  # of each instruction: its line, if the module records those
        self._count = 0

    def __getitem__(self, value: ir.Value) -> str:
        return literal(value) if isinstance(value, ir.Constant) else self.names[value]

    def typed(self, value: ir.Value) -> str:
        name = literal(value) if isinstance(value, ir.Constant) else self.names[value]
        return f"{type_name(value.dtype, value.shape)} {name}"

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction + self.suffix)

    def let(self, instruction: str) -> str:
        self._count += 1
        name = f"%v{self._count}"
        self.lines.append(f"{name} = {instruction}{self.suffix}")
        return name

    def begin(self, label: str) -> None:
        self.lines.append(f"{label[1:]}:")
        self.label = label

    def call(self, result: str, symbol: str, arguments: Sequence[str], attributes: str = "") -> str:
        """Calls `symbol` with typed arguments, and declares it if the module lacks it."""
        if symbol not in self.globals:
            types = (x[: x.index(">") + 1] if x[0] == "<" else x.split()[0] for x in arguments)
            self.globals[symbol] = f"declare {result} @{symbol}({', '.join(types)}) {attributes}"
        instruction = f"call {result} @{symbol}({', '.join(arguments)})"
        if result != "void":
            return self.let(instruction)
        self.do(instruction)
        return ""
