"""The functions of CUDA's libdevice, and Ascend's additions to it, as tables."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from anytile import ir
from anytile.errors import CompileError
from anytile.triton._language import dtypes, functions, special
from anytile.triton._language.casts import convert, integer, promote
from anytile.triton._language.functions import floats, widened
from anytile.triton._language.operators import where
from anytile.triton._language.tensors import builtin, tensor, to_tensor

Value = ir.Value
Rule = Callable[..., Value]

_ROUNDINGS = {"rn": "nearest", "rz": "zero", "rd": "down", "ru": "up"}


def _operation(name: str, **attrs: Any) -> Rule:
    return partial(ir.elementwise, name, **attrs)


_nearest, _truncated = _operation("round"), _operation("round", rounding="zero")


def _bits(x: Value) -> Value:
    return ir.bitcast(x, ir.integer_type(x.dtype.bits))


def _unsigned(x: Value) -> Value:
    return ir.cast(x, ir.integer_type(x.dtype.bits, signed=False))


def _copysign(x: Value, sign: Value) -> Value:
    return ir.select(_bits(sign) < 0, -ir.absolute(x), ir.absolute(x))


def _round_half_away(x: Value) -> Value:
    whole = _truncated(x)
    away = whole + _copysign(ir.constant(1, x.dtype), x)
    return ir.select(ir.absolute(x - whole) >= 0.5, away, whole)


def _nextafter(x: Value, towards: Value) -> Value:
    step = ir.select(ir.equal(x < towards, x > 0), _bits(x) + 1, _bits(x) - 1)
    least = _copysign(ir.bitcast(ir.constant(1, step.dtype), x.dtype), towards)
    moved = ir.select(ir.equal(x, 0), least, ir.bitcast(step, x.dtype))
    return ir.select(ir.is_nan(x), x, ir.select((x < towards) | (x > towards), moved, towards))


def _remainder(x: Value, y: Value) -> Value:
    """With the quotient rounded to nearest even."""
    size = ir.absolute(y)
    rest = ir.remainder(ir.absolute(x), size * 2)
    once = rest - size
    rest = ir.select(rest * 2 <= size, rest, ir.select(once * 2 < size, once, once - size))
    return ir.select(_bits(x) < 0, -rest, rest)


def _logb(x: Value) -> Value:
    size = ir.absolute(ir.cast(x, ir.F64))
    is_tiny = size < 2.0**-1000
    exponent = (_bits(ir.select(is_tiny, size * 2.0**100, size)) >> 52) - 1023
    exponent = ir.cast(ir.select(is_tiny, exponent - 100, exponent), x.dtype)
    return ir.select(ir.equal(x, 0), -math.inf, ir.select(_is_finite(x), exponent, ir.absolute(x)))


def _is_finite(x: Value) -> Value:
    return ir.absolute(x) < math.inf


def _ldexp(x: Any, exponent: Any) -> tensor:
    (value,) = floats("ldexp", x)
    left = ir.clamp(ir.cast(integer(exponent, "the exponent"), ir.I64), -2200, 2200)
    result = ir.cast(value, ir.F64)
    for parts in (3, 2, 1):  # each factor is a normal f64
        part = ir.quotient(left, parts)
        result, left = result * ir.bitcast((part + 1023) << 52, ir.F64), left - part
    return tensor(ir.cast(result, value.dtype))


def _in_double(rule: Rule) -> Rule:
    return lambda *xs: ir.cast(rule(*(ir.cast(x, ir.F64) for x in xs)), xs[0].dtype)


def _sum_and_error(a: Value, b: Value) -> tuple[Value, Value]:
    total = a + b
    late = total - a
    return total, (a - (total - late)) + (b - late)


def _odd_sum(a: Value, b: Value) -> Value:
    """Rounds to odd, so that a later rounding to f32 comes right in every mode."""
    total, error = _sum_and_error(a, b)
    is_exact = ir.equal(error, 0) | ~_is_finite(total) | ir.equal(_bits(total) & 1, 1)
    return ir.select(is_exact, total, _nextafter(total, error * math.inf))


def _directed(name: str, exact: Rule, rounding: str) -> Rule:
    def rule(*xs: Value) -> Value:
        if xs[0].dtype is ir.F64:
            raise CompileError(
                f"{name} of float64 can only round to nearest", hint=f"use {name}_rn"
            )
        return ir.cast(exact(*(ir.cast(x, ir.F64) for x in xs)), xs[0].dtype, rounding)

    return rule


def _norm(*xs: Value) -> Value:
    return reduce(_operation("hypot"), xs)


def _reciprocal(rule: Rule) -> Rule:
    return _in_double(lambda *xs: 1 / rule(*xs))


# Each with its rounding to nearest, and its way of giving an f64 that rounds right to f32.
_ROUNDED: dict[str, tuple[Rule, Rule]] = {
    "add": (_operation("add"), _odd_sum),
    "sub": (_operation("sub"), lambda a, b: _odd_sum(a, -b)),
    "fma": (ir.fma, lambda a, b, c: _odd_sum(a * b, c)),
    "rcp": (lambda x: 1 / x, lambda x: 1 / x),
    **{name: (_operation(name), _operation(name)) for name in ("mul", "div", "sqrt")},
}

_ON_FLOATS: dict[str, Rule] = {
    **{name: _operation(name) for name in (*ir.LIBRARY_FUNCTIONS, "sqrt", "rsqrt")},
    **{f"fast_{x}f": _operation(x) for x in ("sin", "cos", "tan", "exp", "tanh", "pow")},
    **{f"fast_{x}f": _operation(x) for x in ("log", "log2", "log10")},
    **{f"{name}_rn": rules[0] for name, rules in _ROUNDED.items()},
    **{
        f"{name}_{mode}": _directed(name, rules[1], _ROUNDINGS[mode])
        for name, rules in _ROUNDED.items()
        for mode in ("rz", "rd", "ru")
    },
    **dict.fromkeys(("rint", "nearbyint"), _nearest),
    **dict.fromkeys(("exp10", "fast_exp10f"), lambda x: ir.elementwise("pow", 10, x)),
    **dict.fromkeys(("finitef", "isfinited"), _is_finite),
    **dict.fromkeys(("norm3d", "norm4d"), _in_double(_norm)),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), _reciprocal(_norm)),
    **{
        x: _in_double(getattr(special, x)) for x in ("erfinv", "erfcinv", "erfcx", "sinpi", "cospi")
    },
    **{f"j{n}": _in_double(partial(special.bessel_j, n)) for n in (0, 1)},
    **{f"y{n}": _in_double(partial(special.bessel_y, n)) for n in (0, 1)},
    **{f"cyl_bessel_i{n}": _in_double(partial(special.bessel_i, n)) for n in (0, 1)},
    "copysign": _copysign,
    "fast_dividef": _operation("div", approximate=True),
    "fdim": lambda x, y: ir.select(x <= y, 0, x - y),
    "fmod": ir.remainder,
    "gamma": _operation("tgamma"),
    "ilogb": lambda x: ir.select(ir.is_nan(x), ir.I32.lowest, ir.cast(_logb(x), ir.I32)),
    "isinf": lambda x: ir.equal(ir.absolute(x), math.inf),
    "isnan": ir.is_nan,
    "llrint": lambda x: ir.cast(_nearest(x), ir.I64),
    "llround": lambda x: ir.cast(_round_half_away(x), ir.I64),
    "logb": _logb,
    "nextafter": _nextafter,
    "normcdf": _in_double(lambda x: special.erfc(x * -math.sqrt(0.5)) * 0.5),
    "normcdfinv": _in_double(lambda p: special.erfcinv(p * 2) * -math.sqrt(2)),
    "rcbrt": _reciprocal(_operation("cbrt")),
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: ir.maximum(x, 0, propagate_nan=True),
    "remainder": _in_double(_remainder),
    "round": _round_half_away,
    "rsqrt_rn": _reciprocal(special.sqrt),
    "saturatef": lambda x: ir.clamp(x, 0, 1),
    "signbit": lambda x: ir.cast(_bits(x) < 0, ir.I32),
    "trunc": _truncated,
}


def reverse_bits(x: Value) -> Value:
    bits, width = _unsigned(x), x.dtype.bits
    while width := width // 2:
        lower = bits.dtype.highest // ((1 << width) + 1)  # the lower half of each pair of fields
        bits = ((bits >> width) & lower) | ((bits & lower) << width)
    return ir.cast(bits, x.dtype)


def permute_bytes(low: Value, high: Value, selector: Value, signs: bool = False) -> Value:
    """Each nibble of `selector` picks one of 8 bytes. With `signs`, its top bit asks for a sign."""
    pool = ir.cast(_unsigned(low), ir.U64) | (ir.cast(high, ir.U64) << 32)
    result: Value = ir.constant(0, ir.U32)
    for place in range(4):
        nibble = ir.cast(selector, ir.U64) >> 4 * place
        byte = ir.cast(pool >> (nibble & 7) * 8, ir.U32) & 0xFF
        if signs:
            byte = ir.select(ir.equal(nibble & 8, 0), byte, (byte >> 7) * 0xFF)
        result |= byte << 8 * place
    return ir.cast(result, low.dtype)


def _count(name: str, x: Value) -> Value:
    return ir.cast(ir.elementwise(name, x), ir.I32)


_ON_INTEGERS: dict[str, Rule] = {
    "brev": reverse_bits,
    "byte_perm": permute_bytes,
    "clz": partial(_count, "leading_zeros"),
    "ffs": lambda x: x.dtype.bits - _count("leading_zeros", x & -x),
    "hadd": lambda a, b: (a & b) + ((a ^ b) >> 1),
    "hiloint2double": lambda high, low: ir.bitcast(
        (ir.cast(high, ir.U64) << 32) | ir.cast(_unsigned(low), ir.U64), ir.F64
    ),
    "mul24": lambda a, b: (a << 8 >> 8) * (b << 8 >> 8),
    "mulhi": _operation("mulhi"),
    "popc": partial(_count, "popcount"),
    "rhadd": lambda a, b: (a | b) - ((a ^ b) >> 1),
}


def _from_integer(x: Value, to: ir.DType, rounding: str) -> Value:
    """With a directed rounding. The two halves of `x` are exact in f64."""
    x = ir.cast(x, ir.integer_type(64, x.dtype.is_signed))
    halves = ir.cast(x >> 32 << 32, ir.F64), ir.cast(x & 0xFFFFFFFF, ir.F64)
    if to is ir.F32:
        return ir.cast(_odd_sum(*halves), to, rounding)
    total, error = _sum_and_error(*halves)
    overshot = {"up": error > 0, "down": error < 0, "zero": error * total < 0}[rounding]
    return ir.select(overshot, _nextafter(total, error * math.inf), total)


def _signed(x: Value) -> tensor:
    """Triton types a conversion's unsigned result as signed, which decides `>>`, `<` and casts."""
    return tensor(_bits(x) if x.dtype in (ir.U32, ir.U64) else x)


def _converter(source: ir.DType, to: ir.DType, rounding: str) -> Callable[[Any], tensor]:
    def function(x: Any) -> tensor:
        value = convert(x, dtypes.FROM_IR[source]).handle
        if to.is_integer:
            value = ir.elementwise("round", value, rounding=rounding)
        elif source.is_integer and rounding != "nearest":
            return tensor(_from_integer(value, to, rounding))
        return _signed(ir.cast(value, to, rounding))

    return function


def _reinterpreter(source: ir.DType, to: ir.DType) -> Callable[[Any], tensor]:
    return lambda x: _signed(ir.bitcast(convert(x, dtypes.FROM_IR[source]).handle, to))


_C_INTEGERS = {"int": ir.I32, "uint": ir.U32, "ll": ir.I64, "ull": ir.U64}
_C_TYPES = {"float": ir.F32, "double": ir.F64, "longlong": ir.I64, **_C_INTEGERS}
_CONVERSIONS = [
    ("double", "float", _ROUNDINGS),
    *[(real, whole, _ROUNDINGS) for real in ("float", "double") for whole in _C_INTEGERS],
    *[(whole, "float", _ROUNDINGS) for whole in _C_INTEGERS],
    *[(whole, "double", _ROUNDINGS if "ll" in whole else ["rn"]) for whole in _C_INTEGERS],
]
_SAME_WIDTHS = [("int", "float"), ("uint", "float"), ("longlong", "double")]


def _on_floats(name: str, rule: Rule) -> Callable[..., tensor]:
    def function(*operands: Any) -> tensor:
        values = floats(name, *operands)
        if name in ("nextafter", "copysign", "signbit") or name.endswith(("_rz", "_rd", "_ru")):
            return tensor(rule(*values))
        result = rule(*map(widened, values))
        return tensor(ir.cast(result, values[0].dtype) if result.dtype.is_float else result)

    return function


def _on_integers(name: str, rule: Rule) -> Callable[..., tensor]:
    def function(*operands: Any) -> tensor:
        values = [integer(x, f"the operands of {name}") for x in operands]
        dtype = reduce(promote, [dtypes.FROM_IR[x.dtype] for x in values])._ir
        return tensor(rule(*(ir.cast(x, ir.U32 if dtype is ir.BOOL else dtype) for x in values)))

    return function


def _power(x: Any, y: Any) -> tensor:
    if to_tensor(x).dtype.is_int() and to_tensor(y).dtype.is_int():
        return to_tensor(x) ** y
    result = _on_floats("pow", _operation("pow"))(x, y)
    if not to_tensor(y).dtype.is_int() or (not isinstance(y, tensor) and abs(y) <= 256):
        return result
    # As a float, a large odd exponent is rounded to an even one.
    signed = _on_floats("copysign", _copysign)(result, x)
    is_odd = ir.not_equal(to_tensor(y).handle & 1, 0)
    return where(tensor(is_odd), signed, result)


def _add_distance(x: Any, y: Any, total: Any) -> tensor:
    """`total` is unsigned in C, which must not decide how `x` and `y` compare."""
    distance = _on_integers("sad", lambda a, b: ir.select(a > b, a - b, b - a))(x, y).handle
    return tensor(distance + ir.cast(integer(total, "the operands of sad"), distance.dtype))


def _half_of_double(shift: int) -> Callable[[Any], tensor]:
    return lambda x: tensor(ir.cast(_bits(convert(x, dtypes.float64).handle) >> shift, ir.I32))


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Keywords such as `arg0` and `arg1` sort as their operands do, but for `atan2(y, x)`."""

    def positional(*operands: Any, **named: Any) -> Any:
        keys = sorted(named, reverse=name == "atan2" and "y" in named)
        return function(*operands, *(named[key] for key in keys))

    positional.__name__ = positional.__qualname__ = name
    return builtin(positional)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _on_floats(name, rule) for name, rule in _ON_FLOATS.items()},
    **{name: _on_integers(name, rule) for name, rule in _ON_INTEGERS.items()},
    **{
        f"{a}2{b}_{mode}": _converter(_C_TYPES[a], _C_TYPES[b], _ROUNDINGS[mode])
        for a, b, modes in _CONVERSIONS
        for mode in modes
    },
    **{
        f"{a}_as_{b}": _reinterpreter(_C_TYPES[a], _C_TYPES[b])
        for pair in _SAME_WIDTHS
        for a, b in (pair, pair[::-1])
    },
    **{x: getattr(functions, x) for x in ("abs", "ceil", "floor", "fma", "umulhi")},
    "double2hiint": _half_of_double(32),
    "double2loint": _half_of_double(0),
    "ldexp": _ldexp,
    "pow": _power,
    "sad": _add_distance,
    "scalbn": _ldexp,
}
FUNCTIONS = {name: _named(name, function) for name, function in _FUNCTIONS.items()}
FUNCTIONS["fdiv"] = functions.fdiv  # its keywords are options, not operands

# The C names that differ from those above.
_C_NAMES = {"fabs": "abs", "powi": "pow", "finite": "finitef", "frsqrt_rn": "rsqrt_rn"}


@builtin
def extern_elementwise(
    lib_name: str, lib_path: str, args: Any, arg_type_symbol_dict: Any, is_pure: bool
) -> tensor:
    """Calls a function of libdevice by its symbol. No other library can be linked."""
    types = tuple(to_tensor(x).dtype for x in args)
    if types not in arg_type_symbol_dict:
        raise CompileError(
            f"no variant takes {types}", hint=f"cast to one of {[*arg_type_symbol_dict]}"
        )
    symbol, result = arg_type_symbol_dict[types]
    stem = symbol.removeprefix("__nv_")
    for name in (stem, stem[:-1] * (stem[-1:] in "fd"), stem[1:] * (stem[:1] in "fd")):
        if function := FUNCTIONS.get(_C_NAMES.get(name, name)):
            return convert(function(*args), result)
    raise CompileError(
        f"cannot link {symbol}", hint="only the functions of libdevice can be called"
    )
