"""What each function of libdevice does, and how many operands it takes."""

import re

# Operands are written `x`, `y`, `z` and `w`, in that order.
_MEANINGS = {
    "abs": "The magnitude of `x`",
    "acos": "The arc cosine of `x`",
    "acosh": "The inverse hyperbolic cosine of `x`",
    "add": "`x + y`",
    "asin": "The arc sine of `x`",
    "asinh": "The inverse hyperbolic sine of `x`",
    "atan": "The arc tangent of `x`",
    "atan2": "The arc tangent of `x / y`, in the quadrant that their signs give",
    "atanh": "The inverse hyperbolic tangent of `x`",
    "brev": "`x` with its bits in reverse order",
    "byte_perm": "Four of the eight bytes of `x` and `y`, each picked by a nibble of `z`",
    "cbrt": "The cube root of `x`",
    "ceil": "`x` rounded up to a whole number",
    "clz": "The number of leading zero bits of `x`",
    "copysign": "The magnitude of `x` with the sign of `y`",
    "cos": "The cosine of `x`",
    "cosh": "The hyperbolic cosine of `x`",
    "cospi": "The cosine of `pi * x`",
    "cyl_bessel_i0": "The modified Bessel function of the first kind and order 0, at `x`",
    "cyl_bessel_i1": "The modified Bessel function of the first kind and order 1, at `x`",
    "div": "`x / y`",
    "double2hiint": "The upper 32 bits of the float64 `x`",
    "double2loint": "The lower 32 bits of the float64 `x`",
    "erf": "The error function of `x`",
    "erfc": "`1 - erf(x)`",
    "erfcinv": "The inverse of `erfc`, at `x`",
    "erfcx": "`exp(x * x) * erfc(x)`",
    "erfinv": "The inverse of `erf`, at `x`",
    "exp": "e to the power of `x`",
    "exp10": "10 to the power of `x`",
    "exp2": "2 to the power of `x`",
    "expm1": "`exp(x) - 1`, which stays accurate near zero",
    "fast_dividef": "`x / y`, to within two units in the last place",
    "fdim": "`x - y`, or zero if that is negative",
    "ffs": "The place, from 1, of the lowest bit of `x` that is set; or 0",
    "floor": "`x` rounded down to a whole number",
    "fma": "`x * y + z` with one rounding",
    "fmod": "The remainder of `x / y`, which has the sign of `x`",
    "hadd": "The mean of the integers `x` and `y`, rounded down, with no overflow",
    "hiloint2double": "The float64 whose upper 32 bits are `x`, and whose lower 32 are `y`",
    "hypot": "`sqrt(x * x + y * y)`, with no overflow on the way",
    "ilogb": "The binary exponent of `x`, as an int32",
    "isinf": "Whether `x` is infinite",
    "isnan": "Whether `x` is a NaN",
    "j0": "The Bessel function of the first kind and order 0, at `x`",
    "j1": "The Bessel function of the first kind and order 1, at `x`",
    "lgamma": "The logarithm of the magnitude of the gamma function of `x`",
    "llrint": "The int64 nearest to `x`. A tie goes to the even one",
    "llround": "The int64 nearest to `x`. A tie goes away from zero",
    "log": "The natural logarithm of `x`",
    "log10": "The logarithm of `x` to base 10",
    "log1p": "`log(1 + x)`, which stays accurate near zero",
    "log2": "The logarithm of `x` to base 2",
    "logb": "The binary exponent of `x`, as a float",
    "mul": "`x * y`",
    "mul24": "The product of the lower 24 bits of `x` and `y`",
    "mulhi": "The upper half of the full product of the integers `x` and `y`",
    "nextafter": "The float next to `x`, towards `y`",
    "norm3d": "The length of the vector `(x, y, z)`",
    "norm4d": "The length of the vector `(x, y, z, w)`",
    "normcdf": "The probability that a standard normal variable is below `x`",
    "normcdfinv": "The inverse of `normcdf`, at `x`",
    "popc": "The number of bits of `x` that are set",
    "pow": "`x` to the power of `y`",
    "rcbrt": "One over the cube root of `x`",
    "relu": "`x`, or zero if that is negative",
    "remainder": "`x - n * y`, where `n` is the integer nearest to the quotient",
    "rhadd": "The mean of the integers `x` and `y`, rounded up, with no overflow",
    "rhypot": "One over the length of the vector `(x, y)`",
    "rnorm3d": "One over the length of the vector `(x, y, z)`",
    "rnorm4d": "One over the length of the vector `(x, y, z, w)`",
    "round": "The whole number nearest to `x`. A tie goes away from zero",
    "rsqrt": "One over the square root of `x`",
    "sad": "`abs(x - y) + z`, of integers",
    "saturatef": "`x`, kept between 0 and 1",
    "signbit": "1 if the sign bit of `x` is set, and otherwise 0",
    "sin": "The sine of `x`",
    "sinh": "The hyperbolic sine of `x`",
    "sinpi": "The sine of `pi * x`",
    "sqrt": "The square root of `x`",
    "sub": "`x - y`",
    "tan": "The tangent of `x`",
    "tanh": "The hyperbolic tangent of `x`",
    "trunc": "`x` rounded towards zero, to a whole number",
    "umulhi": "The upper half of the product of `x` and `y`, both read as unsigned",
    "y0": "The Bessel function of the second kind and order 0, at `x`",
    "y1": "The Bessel function of the second kind and order 1, at `x`",
    **dict.fromkeys(("finitef", "isfinited"), "Whether `x` is neither infinite nor a NaN"),
    **dict.fromkeys(("gamma", "tgamma"), "The gamma function of `x`"),
    **dict.fromkeys(("ldexp", "scalbn"), "`x * 2 ** y`, for an integer `y`"),
    **dict.fromkeys(("nearbyint", "rint"), "The whole number nearest to `x`, with ties to even"),
    **dict.fromkeys(("rcp", "reciprocal"), "`1 / x`"),
}
_ROUNDINGS = {"rn": "to nearest", "rz": "towards zero", "rd": "down", "ru": "up"}
_TYPES = {
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "uint": "uint32",
    "ll": "int64",
    "longlong": "int64",
    "ull": "uint64",
}
_OPERAND = re.compile(r"\b[xyzw]\b")


def _meaning(name: str) -> str:
    if name in _MEANINGS:
        return _MEANINGS[name]
    if match := re.fullmatch(r"fast_(\w+)f", name):
        return f"{_MEANINGS[match[1]]}, as accurately as `{match[1]}` gives it"
    if match := re.fullmatch(r"(\w+)_(r[nzdu])", name):
        return f"{_meaning(match[1])}, rounded {_ROUNDINGS[match[2]]}"
    source, how, to = re.split("(2|_as_)", name)
    verb = "converted to" if how == "2" else "with its bits read as"
    return f"The {_TYPES[source]} `x` {verb} {_TYPES[to]}"


def documented(name: str) -> tuple[str, list[str]]:
    """A function's docstring and its parameters, which have Triton's names."""
    meaning = _meaning(name)
    text = _OPERAND.sub(lambda x: f"arg{'xyzw'.index(x[0])}", meaning)
    return f"{text}.", [f"arg{i}" for i in range(len(set(_OPERAND.findall(meaning))))]
