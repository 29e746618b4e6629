"""Translates straight-line PTX into IR. An approximate instruction becomes the accurate one."""

import re
import struct
from collections.abc import Callable, Sequence
from functools import partial, reduce

import ml_dtypes

from anytile import ir, numerics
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
# Pairs of the types that the IR lacks, with the bits of each half.
_SMALL_PAIRS = {"e2m1x2": (numerics.E2M1, 4), "ue8m0x2": (numerics.E8M0, 8)}
_TYPE_NAMES = {*_TYPES, *_PAIRS, *_SMALL_PAIRS, "tf32"}
_ORDERS = {"relaxed": ir.Order.RELAXED, "acquire": ir.Order.ACQUIRE, "release": ir.Order.RELEASE}
_SCOPES = {"cta": ir.Scope.BLOCK, "gpu": ir.Scope.DEVICE, "sys": ir.Scope.SYSTEM}
_VECTORS = {"v2": 2, "v4": 4}
# These only move data between caches, or order launches, which never overlap.
_HINTS = ("prefetch.", "prefetchu.", "cp.async.bulk.prefetch.", "griddepcontrol.")
_ROUNDINGS = {"rn": "nearest", "rz": "zero", "rm": "down", "rp": "up"}
_CACHES = {".cg": ir.Cache.GLOBAL, ".cs": ir.Cache.STREAMING}
LOAD_CACHES = _CACHES | {".ca": ir.Cache.ALL_LEVELS}
STORE_CACHES = _CACHES | {".wb": ir.Cache.WRITE_BACK, ".wt": ir.Cache.WRITE_THROUGH}
# Modifiers that ask for less than we give, or that steer caches.
_HARMLESS = {"approx", "full", "ftz", "rn", "global", "nc", "ca", "cg", "cs", "wb", "wt"}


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


def _by_magnitude(choose: Callable[..., Value], propagate_nan: bool, a: Value, b: Value) -> Value:
    """`.xorsign.abs`: the chosen magnitude, with the sign of the product."""
    size = choose(ir.absolute(a), ir.absolute(b), propagate_nan=propagate_nan)
    differ = (numerics.signed_bits(a) ^ numerics.signed_bits(b)) < 0
    return ir.select(differ, -size, size)


def _multiply_wide(a: Value, b: Value) -> Value:
    wide = ir.integer_type(2 * a.dtype.bits, signed=a.dtype.is_signed)
    return ir.cast(a, wide) * ir.cast(b, wide)


def _to_unit_interval(x: Value) -> Value:
    """`.sat` of a float, which makes a NaN zero."""
    return ir.minimum(ir.maximum(x, 0.0), 1.0)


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
    **{
        f"{name}{nan}.xorsign.abs": partial(_by_magnitude, choose, bool(nan))
        for name, choose in (("max", ir.maximum), ("min", ir.minimum))
        for nan in ("", ".NaN")
    },
    **{
        f"{name}.{mode}": partial(numerics.directed, name=name, rounding=_ROUNDINGS[mode])
        for name in ("add", "sub", "mul", "div", "sqrt", "fma")
        for mode in ("rz", "rm", "rp")
    },
    "bfe": _extract_field,
    "bfi": _insert_field,
    "brev": libdevice.reverse_bits,
    "clz": _operation("leading_zeros"),
    "copysign": lambda sign, size: numerics.copysign(size, sign),
    "div": lambda a, b: a / b if a.dtype.is_float else ir.quotient(a, b),
    "ex2": _operation("exp2"),
    "lg2": _operation("log2"),
    "lop3": _look_up,
    "mad": lambda a, b, c: ir.fma(a, b, c) if a.dtype.is_float else a * b + c,
    "mad.lo": lambda a, b, c: a * b + c,
    "max.NaN": partial(ir.maximum, propagate_nan=True),
    "min.NaN": partial(ir.minimum, propagate_nan=True),
    "mov": lambda x: x,
    "mul.lo": _operation("mul"),
    "mul.hi": _operation("mulhi"),
    "mul.wide": _multiply_wide,
    "popc": _operation("popcount"),
    "prmt": partial(libdevice.permute_bytes, signs=True),
    "rcp": lambda x: 1 / x,
    "selp": lambda a, b, condition: ir.select(ir.cast(condition, ir.BOOL), a, b),
    "setp.ge": lambda a, b: a >= b,
    "setp.gt": lambda a, b: a > b,
    "setp.ne": lambda a, b: (a < b) | (a > b),
    "setp.lo": lambda a, b: a < b,
    "setp.ls": lambda a, b: a <= b,
    "setp.hi": lambda a, b: a > b,
    "setp.hs": lambda a, b: a >= b,
    # These hold where an operand is a NaN.
    "setp.equ": lambda a, b: ~((a < b) | (a > b)),
    "setp.neu": lambda a, b: ~ir.equal(a, b),
    "setp.ltu": lambda a, b: ~(a >= b),
    "setp.leu": lambda a, b: ~(a > b),
    "setp.gtu": lambda a, b: ~(a <= b),
    "setp.geu": lambda a, b: ~(a < b),
    "setp.nan": lambda a, b: ir.is_nan(a) | ir.is_nan(b),
    "setp.num": lambda a, b: ~(ir.is_nan(a) | ir.is_nan(b)),
    "testp.finite": numerics.is_finite,
    "testp.infinite": lambda x: ~(numerics.is_finite(x) | ir.is_nan(x)),
    "testp.notanumber": ir.is_nan,
    "testp.number": lambda x: ~ir.is_nan(x),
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

    def access(self, operand: str, skipped: int) -> ir.Access:
        base, _, offset = operand.strip("[]").partition("+")
        address = self.read(base.strip(), ir.I64) + self.read(offset.strip() or "0", ir.I64)
        return ir.Access.gather(ir.ABSOLUTE, address + skipped, self.guard)

    def run(self, statement: str) -> None:
        parsed = re.fullmatch(r"(?:@(!?)(\S+)\s+)?([\w.:]+)\s*(.*)", statement, re.DOTALL)
        if not parsed:
            raise Untranslatable
        negated, guard, opcode, listed = parsed.groups()
        if opcode.startswith(_HINTS):
            return
        self.guard = self.read(guard, ir.BOOL) if guard else ir.TRUE
        self.guard = ~self.guard if negated else self.guard
        words, (target, *sources) = opcode.split("."), _operands(listed)
        types = [word for word in words if word in _TYPE_NAMES]
        name = ".".join(word for word in words if word not in types and word not in _HARMLESS)
        if words[0] == "cvt" and len(types) == 2:
            converted = self.convert(name.split(".")[1:], types[0], types[1], sources)
            self.write(target, _sign_extended(converted))
        elif len(types) != 1:
            raise Untranslatable
        elif words[0] in ("ld", "st") and types[0] in _TYPES and len(sources) == 1:
            self.transfer(words, name.split(".")[1:], _TYPES[types[0]], target, sources[0])
        elif name in _INSTRUCTIONS:
            lanes = zip(*(self.lanes(x, types[0]) for x in sources), strict=True)
            self.write(target, concatenated([_INSTRUCTIONS[name](*xs) for xs in lanes]))
        else:
            raise Untranslatable

    def transfer(
        self, words: list[str], modes: list[str], dtype: ir.DType, target: str, source: str
    ) -> None:
        """A load or a store, of one element or of a vector."""
        order, scope, count = ir.Order.WEAK, ir.Scope.DEVICE, 1
        for mode in modes:
            if mode == "volatile":
                order, scope = ir.Order.RELAXED, ir.Scope.SYSTEM
            elif mode in _ORDERS:
                order = _ORDERS[mode]
            elif mode in _SCOPES:
                scope = _SCOPES[mode]
            elif mode in _VECTORS:
                count = _VECTORS[mode]
            elif not mode.startswith(("L1::", "L2::")):
                raise Untranslatable
        is_load = words[0] == "ld"
        address, listed = (source, target) if is_load else (target, source)
        registers = _operands(listed[1:-1]) if count > 1 else [listed]
        if len(registers) != count:
            raise Untranslatable
        cache = _cache_in(words, LOAD_CACHES if is_load else STORE_CACHES)
        accesses = [self.access(address, i * dtype.size) for i in range(count)]
        for register, access in zip(registers, accesses, strict=True):
            if is_load:
                loaded = ir.load(access, dtype, order=order, scope=scope, cache=cache)
                self.write(register, _sign_extended(loaded))
            else:
                ir.store(access, self.read(register, dtype), order=order, scope=scope, cache=cache)

    def lanes(self, operand: str, type_name: str) -> list[Value]:
        if type_name in _SMALL_PAIRS:
            small, bits = _SMALL_PAIRS[type_name]
            both = self.read(operand, bits_type(2 * bits))
            return [small.decode(ir.cast(both >> i * bits, ir.U8)) for i in range(2)]
        if type_name == "tf32":
            raise Untranslatable
        if dtype := _PAIRS.get(type_name):
            return fields(self.read(operand, bits_type(2 * dtype.bits)), dtype, 2)
        return [self.read(operand, _TYPES[type_name])]

    def convert(self, modes: list[str], to: str, source: str, operands: Sequence[str]) -> Value:
        values = [x for operand in reversed(operands) for x in self.lanes(operand, source)]
        if "relu" in modes:
            modes.remove("relu")
            values = [ir.maximum(x, 0.0, propagate_nan=True) for x in values]
        if to in _SMALL_PAIRS:
            return _small_pair(to, modes, values)
        if to == "tf32":
            return _to_tf32(modes, *values)
        dtype, rounding, saturate = _PAIRS.get(to) or _TYPES[to], "nearest", False
        for mode in modes:
            if mode in _ROUNDINGS and values[0].dtype.is_float:
                rounding = _ROUNDINGS[mode]
            elif mode.removesuffix("i") in _ROUNDINGS and values[0].dtype.is_float:
                values = [ir.elementwise("round", x, rounding=_ROUNDINGS[mode[:2]]) for x in values]
            elif mode == "sat" and dtype.is_integer:
                saturate = True
            elif mode == "sat" and values[0].dtype.is_float:
                values = [*map(_to_unit_interval, values)]
            elif mode == "satfinite" and dtype.is_float and values[0].dtype.is_float:
                values = values if dtype.saturates else [_finite(x, dtype) for x in values]
            else:
                raise Untranslatable
        return concatenated([ir.cast(x, dtype, rounding, saturate) for x in values])


def _finite(x: Value, dtype: ir.DType) -> Value:
    largest = float(ml_dtypes.finfo(dtype.numpy).max)
    return ir.minimum(ir.maximum(x, -largest, propagate_nan=True), largest, propagate_nan=True)


def _small_pair(to: str, modes: list[str], values: Sequence[Value]) -> Value:
    small, bits = _SMALL_PAIRS[to]
    roundings = [_ROUNDINGS.get(mode) for mode in modes if mode != "satfinite"] or ["nearest"]
    if "satfinite" not in modes or roundings[0] not in ("nearest", "zero", "up"):
        raise Untranslatable
    low, high = (ir.cast(small.encode(x, roundings[0]), bits_type(2 * bits)) for x in values)
    return low | high << bits


def _to_tf32(modes: list[str], x: Value) -> Value:
    if modes == ["rna"]:  # Ties go away from zero.
        rounded = ir.bitcast((ir.bitcast(x, ir.U32) + 0x1000) & 0xFFFFE000, ir.F32)
        return ir.select(ir.is_nan(x), x, rounded)
    if modes not in ([], ["rz"]):
        raise Untranslatable
    return numerics.round_to_tf32(x, "zero" if modes else "nearest")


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
