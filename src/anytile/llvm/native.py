"""The instructions that only some machines have. Each function gives None for the others."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_

from anytile import ir
from anytile.ir import Value
from anytile.llvm.integers import unsigned
from anytile.llvm.machines import Machine

_PTX_ROUNDINGS = {"nearest": "rn", "zero": "rz", "down": "rm", "up": "rp"}
_PTX_FP8 = {ir.F8E4M3: "e4m3x2", ir.F8E5M2: "e5m2x2"}
_PTX_REGISTERS = {ir.F32: "f", ir.F64: "d", 16: "h", 32: "r", 64: "l"}
_PTX_APPROXIMATIONS = {
    "div": "div.full.f32",
    "sqrt": "sqrt.approx.f32",
    "rsqrt": "rsqrt.approx.f32",
    "exp2": "ex2.approx.f32",
    "sin": "sin.approx.f32",
    "cos": "cos.approx.f32",
}
_SUBNORMAL_CLASS = 0x20  # of vfpclassps
_LOG2_E = 1.4426950408889634


def _lanes(x: Value) -> list[Value]:
    return [ir.extract(x, lane) for lane in range(x.count)] if x.shape else [x]


def _gathered(lanes: list[Value], shape: ir.Shape) -> Value:
    return ir.pack(lanes[: shape[0]]) if shape else lanes[0]


def _ptx(instruction: str, to: ir.DType, *operands: Value) -> Value:
    """One PTX instruction, for each lane."""
    dtypes = [to, *(x.dtype for x in operands)]
    registers = ",".join(_PTX_REGISTERS.get(d) or _PTX_REGISTERS[d.bits] for d in dtypes)
    text = f"{instruction} {', '.join(f'${i}' for i in range(len(dtypes)))};"
    attrs = {"text": text, "constraints": f"={registers}", "volatile": False}
    lanes = zip(*map(_lanes, operands), strict=True)
    results = [ir.emit("asm", lane, [(to, ())], (), **attrs).result for lane in lanes]
    return _gathered(results, operands[0].shape)


def _in_pairs(x: Value, to: ir.DType, convert: Callable[[Value, Value], Value]) -> Value:
    """`convert(low, high)` gives an unsigned integer that holds two results."""
    lanes, half = _lanes(x), ir.integer_type(to.bits, signed=False)
    pairs = map(convert, lanes[::2], [*lanes[1::2], lanes[-1]])
    parts = [part for pair in pairs for part in (pair, pair >> to.bits)]
    return _gathered([ir.bitcast(ir.cast(part, half), to) for part in parts], x.shape)


def _intrinsic(symbol: str, result: ir.Type, *operands: Value) -> Value:
    return ir.emit("intrinsic", operands, [result], symbol=f"llvm.{symbol}").result


def _by_registers(width: int, apply: Callable[..., Value], *operands: Value) -> Value:
    """Applies an instruction of `width` lanes to vectors that hold a whole number of those."""
    count = operands[0].count
    parts = [
        apply(*(ir.shuffle(x, x, range(start, start + width)) for x in operands))
        for start in range(0, count, width)
    ]
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [ir.shuffle(a, b, range(min(2 * a.count, count))) for a, b in pairs]
    return parts[0]


def _by_whole_registers(apply: Callable[..., Value], *operands: Value) -> Value:
    """The same for 16 lanes, where the operands may have fewer, or be scalars."""
    count, shape = operands[0].count, operands[0].shape
    if count >= 16:
        return _by_registers(16, apply, *operands)
    if count == 1:
        result = apply(*(ir.broadcast(ir.compact(x, ()), (16,)) for x in operands))
        return ir.broadcast(ir.extract(result, 0), shape)
    result = apply(*(ir.shuffle(x, x, [i % count for i in range(16)]) for x in operands))
    return ir.shuffle(result, result, range(count))


def look_up(table: Sequence[float], index: Value) -> Value:
    """With AVX-512, one of 16 f32s by the low bits of `index`."""
    entries = ir.pack([ir.constant(x, ir.F32) for x in table])
    return _by_whole_registers(
        partial(_intrinsic, "x86.avx512.permvar.sf.512", entries.type, entries), index
    )


def scale(x: Value, exponent: Value) -> Value:
    """With AVX-512, x * 2^floor(exponent) in f32."""
    every_lane, current_rounding = ir.constant(-1, ir.I16), ir.constant(4, ir.I32)

    def apply(a: Value, b: Value) -> Value:
        symbol = "x86.avx512.mask.scalef.ps.512"
        return _intrinsic(symbol, a.type, a, b, a, every_lane, current_rounding)

    return _by_whole_registers(apply, x, exponent)


def widen_bf16(machine: Machine, x: Value) -> Value | None:
    """One permutation of words fills each register, in place of an extension and a shift.

    It costs as much as those two on the processors before VBMI.
    """
    if not machine.has("avx512vbmi") or x.count % 32 or ir.is_uniform(x):
        return None
    lanes = ir.iota(32, ir.U16)

    def apply(words: Value) -> Value:
        moved = (
            _intrinsic("x86.avx512.permvar.hi.512", words.type, words, (lanes >> 1) + first)
            for first in (0, 16)
        )
        low, high = (ir.reinterpret(ir.select(ir.equal(lanes & 1, 1), y, 0), ir.F32) for y in moved)
        return ir.shuffle(low, high, range(32))

    return _by_registers(32, apply, unsigned(x))


def widen(machine: Machine, x: Value) -> Value | None:
    """A narrow float as an f32."""
    if not machine.is_gpu:
        converts = x.dtype is ir.F16 and (machine.has("f16c") or machine.has("neon"))
        return ir.cast(x, ir.F32) if converts else None
    if x.dtype is ir.F8E4M3 and machine.converts_fp8:

        def convert(*pair: Value) -> Value:
            low, high = (ir.cast(unsigned(lane), ir.U16) for lane in pair)
            return _ptx("cvt.rn.f16x2.e4m3x2", ir.U32, low | high << 8)

        x = _in_pairs(x, ir.F16, convert)
    return _ptx("cvt.f32.f16", ir.F32, x) if x.dtype is ir.F16 else None


def narrow(machine: Machine, x: Value, to: ir.DType, rounding: str) -> Value | None:
    """An f32 as a narrow float."""
    if not machine.is_gpu:
        converts = to is ir.F16 and (machine.has("f16c") or machine.has("neon"))
        return ir.cast(x, to) if converts and rounding == "nearest" else None
    cvt = f"cvt.{_PTX_ROUNDINGS[rounding]}"
    if to.bits == 16 and rounding in ("nearest", "zero"):
        if to is ir.BF16 and not machine.converts_bf16:
            return None
        if x.count == 1 or not machine.converts_bf16:
            return _ptx(f"{cvt}.{to}.f32", to, x)
        return _in_pairs(x, to, lambda a, b: _ptx(f"{cvt}.{to}x2.f32", ir.U32, b, a))
    if to.bits == 8 and rounding == "nearest" and machine.converts_fp8:
        instruction = f"{cvt}.satfinite.{_PTX_FP8[to]}.f32"
        return _in_pairs(x, to, lambda a, b: _ptx(instruction, ir.U16, b, a))
    return None


def narrow_to_bf16(machine: Machine, x: Value, exactly: Callable[[], Value]) -> Value | None:
    """The instruction takes subnormals for zero, so a vector with one is done `exactly`."""
    if not machine.has("avx512bf16") or x.count not in (16, 32, 64):
        return None

    def is_subnormal(part: Value) -> Value:
        kind = ir.constant(_SUBNORMAL_CLASS, ir.I32)
        return _intrinsic("x86.avx512.fpclass.ps.512", (ir.BOOL, part.shape), part, kind)

    def convert(part: Value) -> Value:
        halves = [ir.shuffle(part, part, range(i, i + 16)) for i in range(0, part.count, 16)]
        text = "vcvtne2ps2bf16 $1, $2, $0" if halves[1:] else "vcvtneps2bf16 $1, $0"
        attrs = {"text": text, "constraints": "=v" + ",v" * len(halves), "volatile": False}
        return ir.emit("asm", halves, [(ir.BF16, part.shape)], (), **attrs).result

    found = reduce(
        or_, [is_subnormal(ir.shuffle(x, x, range(i, i + 16))) for i in range(0, x.count, 16)]
    )
    quickly = partial(_by_registers, min(x.count, 32), convert, x)
    return ir.if_(ir.all_lanes(~found), lambda: [quickly()], lambda: [exactly()])[0]


def flush(machine: Machine, x: Value) -> Value | None:
    if not machine.is_gpu or x.dtype is not ir.F32:
        return None
    if (op := x.defined_by("asm")) and op.attrs["text"].startswith("ex2.approx.ftz.f32 $0, $1;"):
        return x
    return _ptx("add.rn.ftz.f32", ir.F32, x, ir.constant(-0.0, *x.type))


def round_to_tf32(machine: Machine, x: Value) -> Value | None:
    converts = machine.converts_tf32 and x.dtype is ir.F32
    return ir.bitcast(_ptx("cvt.rn.tf32.f32", ir.U32, x), ir.F32) if converts else None


def truncate(machine: Machine, x: Value, to: ir.DType) -> Value | None:
    """A float as an integer."""
    if not machine.is_gpu:
        return None
    wide = to if to.bits >= 32 else ir.I32
    result = _ptx(f"cvt.rzi.{'s' if wide.is_signed else 'u'}{wide.bits}.{x.dtype}", wide, x)
    if not wide.bits == x.dtype.bits == 32:  # only then does PTX turn NaN into zero
        result = ir.select(ir.is_nan(x), 0, result)
    return (
        result if wide is to else ir.cast(ir.minimum(ir.maximum(result, to.lowest), to.highest), to)
    )


def approximate(machine: Machine, name: str, *operands: Value, flush: bool) -> Value | None:
    """A function that need not be correctly rounded. With `flush`, it need not keep subnormals."""
    if machine.is_gpu and name == "hypot" and operands[0].dtype is ir.F64:
        # libdevice rounds the largest finite side up to infinity, however short the other is.
        a, b = map(ir.absolute, operands)
        length = ir.elementwise(name, a, b)
        return ir.select(b * 2.0**54 < a, a, ir.select(a * 2.0**54 < b, b, length))
    if not machine.is_gpu or operands[0].dtype is not ir.F32:
        return None
    if name == "exp":
        name, operands = "exp2", (operands[0] * _LOG2_E,)
    instruction = _PTX_APPROXIMATIONS.get(name)
    if instruction and flush:  # one machine instruction in place of four
        instruction = instruction.replace(".f32", ".ftz.f32")
    return _ptx(instruction, ir.F32, *operands) if instruction else None
