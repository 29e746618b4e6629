"""Selects an LLVM instruction for each elementwise operation that legalisation leaves.

What is left has operands for which the instruction is defined, or its result is not selected.
"""

from collections.abc import Callable

from anytile import ir
from anytile.llvm.text import PURE, Writer, is_vector, overload, shaped, splat, type_name, type_of

# By kind: signed, unsigned or boolean, float. A name that starts with "llvm." is an intrinsic.
_INSTRUCTIONS = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": (None, None, "fdiv"),
    "idiv": ("sdiv", "udiv", None),
    "rem": ("srem", "urem", None),
    "and": ("and", "and", None),
    "or": ("or", "or", None),
    "xor": ("xor", "xor", None),
    "shl": ("shl", "shl", None),
    "shr": ("ashr", "lshr", None),
    "neg": (None, None, "fneg"),
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
    "lt": ("icmp slt", "icmp ult", "fcmp olt"),
    "le": ("icmp sle", "icmp ule", "fcmp ole"),
    "min": ("llvm.smin", "llvm.umin", None),
    "max": ("llvm.smax", "llvm.umax", None),
    "abs": (None, None, "llvm.fabs"),
    "fma": (None, None, "llvm.fma"),
    "sqrt": (None, None, "llvm.sqrt"),
    "popcount": ("llvm.ctpop", "llvm.ctpop", None),
}
_COLUMNS = {"signed": 0, "unsigned": 1, "bool": 1, "float": 2}
_ROUNDINGS = {"nearest": "rint", "zero": "trunc", "down": "floor", "up": "ceil"}
_EXTREMES = {"min": ("minnum", "minimum"), "max": ("maxnum", "maximum")}


def select_instruction(out: Writer, op: ir.Op) -> str:
    """Writes `op`, and gives the name of its result."""
    choices = _INSTRUCTIONS.get(op.name)
    instruction = choices and choices[_COLUMNS[op.operands[0].dtype.kind]]
    if not instruction:
        return _RULES.get(op.name, _library_call)(out, op)
    if instruction.startswith("llvm."):
        return _intrinsic(out, op, instruction)
    operands = ", ".join([out[x] for x in op.operands])
    return out.let(f"{instruction} {type_of(op.operands[0])} {operands}")


def _intrinsic(out: Writer, op: ir.Op, name: str, *flags: str) -> str:
    symbol = f"{name}.{overload(*op.result.type)}"
    return out.call(type_of(op.result), symbol, [*map(out.typed, op.operands), *flags])


def _not(out: Writer, op: ir.Op) -> str:
    return out.let(f"xor {out.typed(op.operands[0])}, {out[ir.constant(-1, *op.result.type)]}")


def _abs(out: Writer, op: ir.Op) -> str:
    (x,) = op.operands
    return _intrinsic(out, op, "llvm.abs", "i1 false") if x.dtype.is_signed else out[x]


def _mulhi(out: Writer, op: ir.Op) -> str:
    dtype, shape = op.result.type
    element, extend = f"i{2 * dtype.bits}", "sext" if dtype.is_signed else "zext"
    wide = shaped(element, shape)
    a, b = (out.let(f"{extend} {out.typed(x)} to {wide}") for x in op.operands)
    product = out.let(f"mul {wide} {a}, {b}")
    high = out.let(f"lshr {wide} {product}, {splat(element, dtype.bits, shape)}")
    return out.let(f"trunc {wide} {high} to {type_of(op.result)}")


def _extreme(out: Writer, op: ir.Op) -> str:
    return _intrinsic(out, op, f"llvm.{_EXTREMES[op.name][op.attrs['propagate_nan']]}")


def _cast(out: Writer, op: ir.Op) -> str:
    (x,), to, shape = op.operands, op.result.dtype, op.result.shape
    source, operand, target = x.dtype, out.typed(x), type_of(op.result)
    half = shaped("half", shape)
    if source is ir.F16:
        return out.let(f"fpext {half} {out.let(f'bitcast {operand} to {half}')} to {target}")
    if to is ir.F16:
        return out.let(f"bitcast {half} {out.let(f'fptrunc {operand} to {half}')} to {target}")
    if source.is_float and to.is_float:
        instruction = "fpext" if to.bits > source.bits else "fptrunc"
    elif source.is_float:
        instruction = "fptosi" if to.is_signed else "fptoui"
    elif to.is_float:
        instruction = "sitofp" if source.is_signed else "uitofp"
    elif to.bits == source.bits:
        return out[x]
    else:
        instruction = "trunc" if to.bits < source.bits else "sext" if source.is_signed else "zext"
    return out.let(f"{instruction} {operand} to {target}")


def _bitcast(out: Writer, op: ir.Op) -> str:
    (x,), target = op.operands, type_of(op.result)
    return out[x] if type_of(x) == target else out.let(f"bitcast {out.typed(x)} to {target}")


def _library_call(out: Writer, op: ir.Op) -> str:
    dtype, shape = op.result.type
    symbol = ("fmod" if op.name == "rem" else op.name) + ("f" if dtype is ir.F32 else "")
    if out.machine.is_gpu:
        symbol = f"__nv_{symbol}"
    arguments = [out.typed(x) for x in op.operands]
    if not is_vector(shape):
        return out.call(type_name(dtype), symbol, arguments, PURE)
    each = f"each.{symbol}.{shape[0]}"
    if each not in out.globals:
        out.globals[each] = _lane_by_lane(Writer(out.machine, out.globals), each, symbol, op)
    return out.call(type_of(op.result), each, arguments)


def _lane_by_lane(out: Writer, name: str, symbol: str, op: ir.Op) -> str:
    """A function that maps `symbol` over vectors, in a loop so that its callers stay short."""
    vector, element = type_of(op.result), type_name(op.result.dtype)
    params = [f"{vector} {out.fresh()}" for _ in op.operands]
    out.begin("%entry")
    slots = [out.let(f"alloca {vector}, align 16") for _ in params]
    for param, slot in zip(params, slots, strict=True):
        out.do(f"store {param}, ptr {slot}, align 16")
    out.do("br label %loop")
    out.begin("%loop")
    out.do("%lane = phi i64 [0, %entry], [%next, %loop]")
    places = [out.let(f"getelementptr {element}, ptr {slot}, i64 %lane") for slot in slots]
    lanes = [f"{element} {out.let(f'load {element}, ptr {place}')}" for place in places]
    out.do(f"store {element} {out.call(element, symbol, lanes, PURE)}, ptr {places[0]}")
    out.do("%next = add i64 %lane, 1")
    out.do(f"br i1 {out.let(f'icmp ult i64 %next, {op.result.count}')}, label %loop, label %end")
    out.begin("%end")
    out.do(f"ret {vector} {out.let(f'load {vector}, ptr {slots[0]}, align 16')}")
    header = f"define internal {vector} @{name}({', '.join(params)}) noinline {PURE} #0"
    return "\n".join([f"{header} {{", *out.lines, "}"])


_RULES: dict[str, Callable[[Writer, ir.Op], str]] = {
    "select": lambda out, op: out.let(f"select {', '.join(map(out.typed, op.operands))}"),
    "neg": lambda out, op: out.let(
        f"sub {type_of(op.result)} zeroinitializer, {out[op.operands[0]]}"
    ),
    "round": lambda out, op: _intrinsic(out, op, f"llvm.{_ROUNDINGS[op.attrs['rounding']]}"),
    "leading_zeros": lambda out, op: _intrinsic(out, op, "llvm.ctlz", "i1 false"),
    "not": _not,
    "abs": _abs,
    "mulhi": _mulhi,
    "min": _extreme,
    "max": _extreme,
    "cast": _cast,
    "bitcast": _bitcast,
}
