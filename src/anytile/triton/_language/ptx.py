"""Translates straight-line PTX into IR. An approximate instruction becomes the accurate one."""

import re
import struct
from collections.abc import Callable, Sequence
from functools import partial, reduce

from anytile import ir
from anytile.triton._language import libdevice

Value = ir.Value


class Untranslatable(Exception):
    """The text is more than straight-line code of the instructions here."""


_TYPES = {
    **{f"{kind}{x.bits}": x for x in ir.INTEGERS for kind in ("s" if x.is_signed else "ub")},
    "pred": ir.BOOL,
    "f16": ir.F16,
    "bf16": ir.BF16,
    "f32": ir.F32,
    "f64": ir.F64,
    "e4m3": ir.F8E4M3,
    "e5m2": ir.F8E5M2,
}
_PAIRS = {f"{name}x2": _TYPES[name] for name in ("f16", "bf16", "e4m3", "e5m2")}
_ROUNDINGS = {"rn": "nearest", "rz": "zero", "rm": "down", "rp": "up"}
_CACHES = {".cg": ir.Cache.GLOBAL, ".cs": ir.Cache.STREAMING}
LOAD_CACHES = _CACHES | {".ca": ir.Cache.ALL_LEVELS}
STORE_CACHES = _CACHES | {".wb": ir.Cache.WRITE_BACK, ".wt": ir.Cache.WRITE_THROUGH}
# Modifiers that ask for less than we give, or that steer caches.
_HARMLESS = {"approx", "full", "ftz", "rn", "lo", "global", "nc", "ca", "cg", "cs", "wb", "wt"}


def bits_type(bits: int) -> ir.DType:
    if bits not in (8, 16, 32, 64):
        raise Untranslatable
    return ir.integer_type(bits, signed=False)


def reinterpreted(x: Value, dtype: ir.DType) -> Value:
    """The low bits of `x`, or all of them and then zeros."""
    if ir.BOOL in (x.dtype, dtype) or x.dtype is dtype:
        return ir.cast(x, dtype)
    return ir.bitcast(ir.cast(ir.bitcast(x, bits_type(x.dtype.bits)), bits_type(dtype.bits)), dtype)


def concatenated(parts: Sequence[Value]) -> Value:
    """The first part is in the lowest bits."""
    if len(parts) == 1:
        return parts[0]
    width = parts[0].dtype.bits
    whole = bits_type(width * len(parts))
    return reduce(Value.__or__, [reinterpreted(x, whole) << width * i for i, x in enumerate(parts)])


def fields(x: Value, dtype: ir.DType, count: int) -> list[Value]:
    if count == 1:
        return [reinterpreted(x, dtype)]
    whole = reinterpreted(x, bits_type(dtype.bits * count))
    return [reinterpreted(whole >> dtype.bits * i, dtype) for i in range(count)]


def _sign_extended(x: Value) -> Value:
    """`ld` and `cvt` may write a register that is wider than their type."""
    return ir.cast(x, ir.I64) if x.dtype.is_signed else x


def _funnel(left: bool, wraps: bool, low: Value, high: Value, amount: Value) -> Value:
    amount = ir.cast(amount & 31 if wraps else ir.minimum(amount, 32), ir.U64)
    both = concatenated([low, high])
    return ir.cast((both << amount) >> 32 if left else both >> amount, ir.U32)


def _look_up(a: Value, b: Value, c: Value, table: Value) -> Value:
    result: Value = ir.constant(0, a.dtype)
    for row in range(8):
        term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result |= term & -((table >> row) & 1)
    return result


def _extract_field(x: Value, start: Value, length: Value) -> Value:
    unused = ir.maximum(x.dtype.bits - ir.minimum(length & 0xFF, x.dtype.bits), 0)
    return ir.select(ir.equal(length & 0xFF, 0), 0, (x >> (start & 0xFF)) << unused >> unused)


def _insert_field(field: Value, into: Value, start: Value, length: Value) -> Value:
    mask = ~(ir.constant(-1, into.dtype) << (length & 0xFF)) << (start & 0xFF)
    return (into & ~mask) | ((field << (start & 0xFF)) & mask)


def _operation(name: str) -> Callable[..., Value]:
    return partial(ir.elementwise, name)


_SAME_NAMES = "add sub mul fma rem min max neg abs and or xor not shl shr sqrt rsqrt sin cos tanh"
# By opcode and the modifiers that matter. Every operand has the instruction's type.
_INSTRUCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _operation(name) for name in _SAME_NAMES.split()},
    **{f"setp.{name}": _operation(name) for name in ("eq", "lt", "le")},
    **{
        f"shf.{side}.{mode}": partial(_funnel, side == "l", mode == "wrap")
        for side in "lr"
        for mode in ("wrap", "clamp")
    },
    "bfe": _extract_field,
    "bfi": _insert_field,
    "brev": libdevice.reverse_bits,
    "clz": _operation("leading_zeros"),
    "div": lambda a, b: a / b if a.dtype.is_float else ir.quotient(a, b),
    "ex2": _operation("exp2"),
    "lg2": _operation("log2"),
    "lop3": _look_up,
    "mad": lambda a, b, c: ir.fma(a, b, c) if a.dtype.is_float else a * b + c,
    "max.NaN": partial(ir.maximum, propagate_nan=True),
    "min.NaN": partial(ir.minimum, propagate_nan=True),
    "mov": lambda x: x,
    "mul.hi": _operation("mulhi"),
    "popc": _operation("popcount"),
    "prmt": partial(libdevice.permute_bytes, signs=True),
    "rcp": lambda x: 1 / x,
    "selp": lambda a, b, condition: ir.select(ir.cast(condition, ir.BOOL), a, b),
    "setp.ge": lambda a, b: a >= b,
    "setp.gt": lambda a, b: a > b,
    "setp.ne": lambda a, b: (a < b) | (a > b),
}


class _Program:
    def __init__(self, registers: dict[str, Value]) -> None:
        self.registers = registers
        self.guard: Value = ir.TRUE

    def read(self, operand: str, dtype: ir.DType) -> Value:
        if operand.startswith("{"):
            names = _operands(operand[1:-1])
            return concatenated([self.read(x, bits_type(dtype.bits // len(names))) for x in names])
        if operand in self.registers:
            return reinterpreted(self.registers[operand], dtype)
        if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", operand):
            if not dtype.is_float:  # as in `mov.b32`, which takes the bits
                return ir.constant(int(operand[2:], 16), dtype)
            form = ">f" if operand[1] in "fF" else ">d"
            return ir.constant(struct.unpack(form, bytes.fromhex(operand[2:]))[0], dtype)
        try:
            return ir.constant(
                float(operand) if dtype.is_float else int(operand.rstrip("U"), 0), dtype
            )
        except ValueError:
            raise Untranslatable from None

    def write(self, operand: str, value: Value) -> None:
        if operand.startswith("{"):
            names = _operands(operand[1:-1])
            parts = fields(value, bits_type(value.dtype.bits // len(names)), len(names))
            for name, part in zip(names, parts, strict=True):
                self.write(name, part)
            return
        if not re.fullmatch(r"[$%]?\w+", operand):
            raise Untranslatable
        old = self.registers.get(operand, value)
        if self.guard is not ir.TRUE:
            value = ir.select(self.guard, value, reinterpreted(old, value.dtype))
        self.registers[operand] = value

    def access(self, operand: str) -> ir.Access:
        base, _, offset = operand.strip("[]").partition("+")
        address = self.read(base.strip(), ir.I64) + self.read(offset.strip() or "0", ir.I64)
        return ir.Access.gather(ir.ABSOLUTE, address, self.guard)

    def run(self, statement: str) -> None:
        parsed = re.fullmatch(r"(?:@(!?)(\S+)\s+)?([\w.]+)\s+(.+)", statement, re.DOTALL)
        if not parsed:
            raise Untranslatable
        negated, guard, opcode, listed = parsed.groups()
        self.guard = self.read(guard, ir.BOOL) if guard else ir.TRUE
        self.guard = ~self.guard if negated else self.guard
        words, (target, *sources) = opcode.split("."), _operands(listed)
        types = [word for word in words if word in _TYPES or word in _PAIRS]
        name = ".".join(word for word in words if word not in types and word not in _HARMLESS)
        if words[0] == "cvt" and len(types) == 2:
            converted = self.convert(name.split(".")[1:], types[0], types[1], sources)
            self.write(target, _sign_extended(converted))
        elif len(types) != 1:
            raise Untranslatable
        elif name == "ld" and types[0] in _TYPES and len(sources) == 1:
            cache = _cache_in(words, LOAD_CACHES)
            loaded = ir.load(self.access(sources[0]), _TYPES[types[0]], cache=cache)
            self.write(target, _sign_extended(loaded))
        elif name == "st" and types[0] in _TYPES and len(sources) == 1:
            value = self.read(sources[0], _TYPES[types[0]])
            ir.store(self.access(target), value, cache=_cache_in(words, STORE_CACHES))
        elif name in _INSTRUCTIONS:
            lanes = zip(*(self.lanes(x, types[0]) for x in sources), strict=True)
            self.write(target, concatenated([_INSTRUCTIONS[name](*xs) for xs in lanes]))
        else:
            raise Untranslatable

    def lanes(self, operand: str, type_name: str) -> list[Value]:
        if dtype := _PAIRS.get(type_name):
            return fields(self.read(operand, bits_type(2 * dtype.bits)), dtype, 2)
        return [self.read(operand, _TYPES[type_name])]

    def convert(self, modes: list[str], to: str, source: str, operands: Sequence[str]) -> Value:
        values = [x for operand in reversed(operands) for x in self.lanes(operand, source)]
        dtype, rounding, saturate = _PAIRS.get(to) or _TYPES[to], "nearest", False
        for mode in modes:
            if mode in _ROUNDINGS and values[0].dtype.is_float:
                rounding = _ROUNDINGS[mode]
            elif mode.removesuffix("i") in _ROUNDINGS and values[0].dtype.is_float:
                values = [ir.elementwise("round", x, rounding=_ROUNDINGS[mode[:2]]) for x in values]
            elif mode == "sat" and dtype.is_integer:
                saturate = True
            elif not (mode == "satfinite" and dtype.saturates):
                raise Untranslatable
        return concatenated([ir.cast(x, dtype, rounding, saturate) for x in values])


def _cache_in(words: Sequence[str], caches: dict[str, ir.Cache]) -> ir.Cache:
    return next((caches[f".{word}"] for word in words if f".{word}" in caches), ir.Cache.DEFAULT)


def _operands(text: str) -> list[str]:
    return [x.strip() for x in re.findall(r"\s*\{[^}]*\}|[^,]+", text) if x.strip()]


def translate(
    text: str, constraints: str, inputs: Sequence[Value], outputs: Sequence[ir.DType]
) -> list[Value]:
    """`$0` and on name the outputs, then the inputs."""
    registers = {f"${i}": x for i, x in enumerate(inputs, len(outputs))}
    for value, constraint in zip(inputs, constraints.split(",")[len(outputs) :], strict=False):
        if constraint.strip().isdigit():
            registers[f"${constraint.strip()}"] = value
    program = _Program(registers)
    for statement in re.sub(r"//.*|/\*(?s:.*?)\*/", "", text).split(";"):
        statement = statement.lstrip("{} \t\r\n").rstrip()
        if statement and not statement.startswith(".reg"):
            try:
                program.run(statement)
            except (TypeError, ValueError):  # operands that do not fit the opcode
                raise Untranslatable from None
    unset = ir.constant(0, ir.U64)
    return [reinterpreted(registers.get(f"${i}", unset), x) for i, x in enumerate(outputs)]
