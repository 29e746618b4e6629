"""The functions of CUDA's libdevice, and Ascend's additions to it, as tables."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from anytile import ir, numerics
from anytile.errors import CompileError
from anytile.frontend import named, taking
from anytile.numerics import special
from anytile.triton._language import dtypes, functions
from anytile.triton._language.casts import convert, integer, promote
from anytile.triton._language.functions import floats
from anytile.triton._language.libdevice_docs import documented
from anytile.triton._language.operators import where
from anytile.triton._language.tensors import Operand, builtin, tensor, to_tensor

Value = ir.Value
Rule = Callable[..., Value]

_DIRECTIONS = {"rz": "zero", "rd": "down", "ru": "up"}
_ROUNDINGS = {"rn": "nearest", **_DIRECTIONS}


def _operation(name: str, **attrs: object) -> Rule:
    return partial(ir.elementwise, name, **attrs)


_nearest, _truncated = _operation("round"), _operation("round", rounding="zero")


def _unsigned(x: Value) -> Value:
    return ir.cast(x, ir.integer_type(x.dtype.bits, signed=False))


def _remainder(x: Value, y: Value) -> Value:
    """With the quotient rounded to nearest even."""
    size = ir.absolute(y)
    rest = ir.remainder(ir.absolute(x), size * 2)
    once = rest - size
    rest = ir.select(rest * 2 <= size, rest, ir.select(once * 2 < size, once, once - size))
    return ir.select(numerics.signed_bits(x) < 0, -rest, rest)


def _ldexp(x: Operand, exponent: Operand) -> tensor:
    (value,) = floats("ldexp", x)
    return tensor(numerics.ldexp(value, integer(exponent, "the exponent")))


def _in_double(rule: Rule) -> Rule:
    return lambda *xs: ir.cast(rule(*(ir.cast(x, ir.F64) for x in xs)), xs[0].dtype)


def _directed_reciprocal(rounding: str, x: Value) -> Value:
    return numerics.directed(ir.constant(1, x.dtype), x, name="div", rounding=rounding)


def _norm(*xs: Value) -> Value:
    return reduce(_operation("hypot"), xs)


def _reciprocal(rule: Rule) -> Rule:
    return _in_double(lambda *xs: 1 / rule(*xs))


_ROUNDED = ("add", "sub", "mul", "div", "sqrt", "fma")
_ON_FLOATS: dict[str, Rule] = {
    **{name: _operation(name) for name in (*ir.LIBRARY_FUNCTIONS, "sqrt", "rsqrt")},
    **{f"fast_{x}f": _operation(x) for x in ("sin", "cos", "tan", "exp", "tanh", "pow")},
    **{f"fast_{x}f": _operation(x) for x in ("log", "log2", "log10")},
    **{f"{name}_rn": _operation(name) for name in _ROUNDED},
    **{
        f"{name}_{mode}": partial(numerics.directed, name=name, rounding=rounding)
        for name in _ROUNDED
        for mode, rounding in _DIRECTIONS.items()
    },
    **{f"rcp_{mode}": partial(_directed_reciprocal, x) for mode, x in _DIRECTIONS.items()},
    **dict.fromkeys(("rcp_rn", "reciprocal"), lambda x: 1 / x),
    **dict.fromkeys(("rint", "nearbyint"), _nearest),
    **dict.fromkeys(("exp10", "fast_exp10f"), lambda x: ir.elementwise("pow", 10, x)),
    **dict.fromkeys(("finitef", "isfinited"), numerics.is_finite),
    **dict.fromkeys(("norm3d", "norm4d"), _in_double(_norm)),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), _reciprocal(_norm)),
    **{
        rule.__name__: _in_double(rule)
        for rule in (special.erfinv, special.erfcinv, special.erfcx, special.sinpi, special.cospi)
    },
    **{f"j{n}": _in_double(partial(special.bessel_j, n)) for n in (0, 1)},
    **{f"y{n}": _in_double(partial(special.bessel_y, n)) for n in (0, 1)},
    **{f"cyl_bessel_i{n}": _in_double(partial(special.bessel_i, n)) for n in (0, 1)},
    "copysign": numerics.copysign,
    "fast_dividef": _operation("div", approximate=True),
    "fdim": lambda x, y: ir.select(x <= y, 0, x - y),
    "fmod": ir.remainder,
    "gamma": _operation("tgamma"),
    "ilogb": lambda x: ir.select(ir.is_nan(x), ir.I32.lowest, ir.cast(numerics.logb(x), ir.I32)),
    "isinf": lambda x: ir.equal(ir.absolute(x), math.inf),
    "isnan": ir.is_nan,
    "llrint": lambda x: ir.cast(_nearest(x), ir.I64),
    "llround": lambda x: ir.cast(numerics.round_half_away(x), ir.I64),
    "logb": numerics.logb,
    "nextafter": numerics.nextafter,
    "normcdf": _in_double(lambda x: special.erfc(x * -math.sqrt(0.5)) * 0.5),
    "normcdfinv": _in_double(lambda p: special.erfcinv(p * 2) * -math.sqrt(2)),
    "rcbrt": _reciprocal(_operation("cbrt")),
    "relu": lambda x: ir.maximum(x, 0, propagate_nan=True),
    "remainder": _in_double(_remainder),
    "round": numerics.round_half_away,
    "rsqrt_rn": _reciprocal(special.sqrt),
    "saturatef": lambda x: ir.clamp(x, 0, 1),
    "signbit": lambda x: ir.cast(numerics.signed_bits(x) < 0, ir.I32),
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


def _signed(x: Value) -> tensor:
    """Triton types a conversion's unsigned result as signed, which decides `>>`, `<` and casts."""
    return tensor(numerics.signed_bits(x) if x.dtype in (ir.U32, ir.U64) else x)


def _converter(source: ir.DType, to: ir.DType, rounding: str) -> Callable[[Operand], tensor]:
    def function(x: Operand) -> tensor:
        value = convert(x, dtypes.FROM_IR[source]).handle
        if to.is_integer:
            value = ir.elementwise("round", value, rounding=rounding)
        elif source.is_integer and rounding != "nearest":
            return tensor(numerics.integer_to_float(value, to, rounding))
        return _signed(ir.cast(value, to, rounding))

    return function


def _reinterpreter(source: ir.DType, to: ir.DType) -> Callable[[Operand], tensor]:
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
    def function(*operands: Operand) -> tensor:
        values = floats(name, *operands)
        if name in ("nextafter", "copysign", "signbit") or name.endswith(("_rz", "_rd", "_ru")):
            return tensor(rule(*values))
        result = rule(*map(ir.widened, values))
        return tensor(ir.cast(result, values[0].dtype) if result.dtype.is_float else result)

    return function


def _on_integers(name: str, rule: Rule) -> Callable[..., tensor]:
    def function(*operands: Operand) -> tensor:
        values = [integer(x, f"the operands of {name}") for x in operands]
        dtype = reduce(promote, [dtypes.FROM_IR[x.dtype] for x in values])._ir
        return tensor(rule(*(ir.cast(x, ir.U32 if dtype is ir.BOOL else dtype) for x in values)))

    return function


def _power(x: Operand, y: Operand) -> tensor:
    if to_tensor(x).dtype.is_int() and to_tensor(y).dtype.is_int():
        return operator.pow(to_tensor(x), y)
    result = _on_floats("pow", _operation("pow"))(x, y)
    if not to_tensor(y).dtype.is_int() or (not isinstance(y, tensor) and abs(y) <= 256):
        return result
    # As a float, a large odd exponent is rounded to an even one.
    signed = _on_floats("copysign", numerics.copysign)(result, x)
    is_odd = ir.not_equal(to_tensor(y).handle & 1, 0)
    return where(tensor(is_odd), signed, result)


def _add_distance(x: Operand, y: Operand, total: Operand) -> tensor:
    """`total` is unsigned in C, which must not decide how `x` and `y` compare."""
    distance = _on_integers("sad", lambda a, b: ir.select(a > b, a - b, b - a))(x, y).handle
    return tensor(distance + ir.cast(integer(total, "the operands of sad"), distance.dtype))


def _half_of_double(shift: int) -> Callable[[Operand], tensor]:
    return lambda x: tensor(
        ir.cast(numerics.signed_bits(convert(x, dtypes.float64).handle) >> shift, ir.I32)
    )


def _named(name: str, function: Callable[..., tensor]) -> Callable[..., tensor]:
    """Keywords such as `arg0` and `arg1` sort as their operands do, but for `atan2(y, x)`."""
    summary, parameters = documented(name)

    @builtin
    @named(name, summary)
    @taking(parameters)
    def positional(*operands: Operand, **given: Operand) -> tensor:
        keys = sorted(given, reverse=name == "atan2" and "y" in given)
        return function(*operands, *(given[key] for key in keys))

    return positional


_FUNCTIONS: dict[str, Callable[..., tensor]] = {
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
    lib_name: str,
    lib_path: str,
    args: Sequence[Operand],
    arg_type_symbol_dict: Mapping[tuple[dtypes.dtype, ...], tuple[str, dtypes.dtype]],
    is_pure: bool,
) -> tensor:
    """Calls a function of libdevice by its symbol. No other library can be linked."""
    types = tuple(to_tensor(x).dtype for x in args)
    if types not in arg_type_symbol_dict:
        raise CompileError(
            f"no variant takes {types}", hint=f"cast to one of {[*arg_type_symbol_dict]}"
        )
    symbol, result = arg_type_symbol_dict[types]
    stem = symbol.removeprefix("__nv_")
    for name in (stem, re.sub("[fd]$", "", stem), re.sub("^[fd]", "", stem)):
        if function := FUNCTIONS.get(_C_NAMES.get(name, name)):
            return convert(function(*args), result)
    raise CompileError(
        f"cannot link {symbol}", hint="only the functions of libdevice can be called"
    )
