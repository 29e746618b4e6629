"""Written by `python -m docs.stubs`."""

# fmt: off
# ruff: noqa

from anytile.triton._language.tensors import tensor

def abs(arg0: tensor | int | float, /) -> tensor:
    """The magnitude of `arg0`."""
def acos(arg0: tensor | int | float, /) -> tensor:
    """The arc cosine of `arg0`."""
def acosh(arg0: tensor | int | float, /) -> tensor:
    """The inverse hyperbolic cosine of `arg0`."""
def add_rd(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 + arg1`, rounded down."""
def add_rn(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 + arg1`, rounded to nearest."""
def add_ru(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 + arg1`, rounded up."""
def add_rz(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 + arg1`, rounded towards zero."""
def asin(arg0: tensor | int | float, /) -> tensor:
    """The arc sine of `arg0`."""
def asinh(arg0: tensor | int | float, /) -> tensor:
    """The inverse hyperbolic sine of `arg0`."""
def atan(arg0: tensor | int | float, /) -> tensor:
    """The arc tangent of `arg0`."""
def atan2(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The arc tangent of `arg0 / arg1`, in the quadrant that their signs give."""
def atanh(arg0: tensor | int | float, /) -> tensor:
    """The inverse hyperbolic tangent of `arg0`."""
def brev(arg0: tensor | int | float, /) -> tensor:
    """`arg0` with its bits in reverse order."""
def byte_perm(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, /) -> tensor:
    """Four of the eight bytes of `arg0` and `arg1`, each picked by a nibble of `arg2`."""
def cbrt(arg0: tensor | int | float, /) -> tensor:
    """The cube root of `arg0`."""
def ceil(arg0: tensor | int | float, /) -> tensor:
    """`arg0` rounded up to a whole number."""
def clz(arg0: tensor | int | float, /) -> tensor:
    """The number of leading zero bits of `arg0`."""
def copysign(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The magnitude of `arg0` with the sign of `arg1`."""
def cos(arg0: tensor | int | float, /) -> tensor:
    """The cosine of `arg0`."""
def cosh(arg0: tensor | int | float, /) -> tensor:
    """The hyperbolic cosine of `arg0`."""
def cospi(arg0: tensor | int | float, /) -> tensor:
    """The cosine of `pi * arg0`."""
def cyl_bessel_i0(arg0: tensor | int | float, /) -> tensor:
    """The modified Bessel function of the first kind and order 0, at `arg0`."""
def cyl_bessel_i1(arg0: tensor | int | float, /) -> tensor:
    """The modified Bessel function of the first kind and order 1, at `arg0`."""
def div_rd(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 / arg1`, rounded down."""
def div_rn(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 / arg1`, rounded to nearest."""
def div_ru(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 / arg1`, rounded up."""
def div_rz(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 / arg1`, rounded towards zero."""
def double2float_rd(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to float32, rounded down."""
def double2float_rn(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to float32, rounded to nearest."""
def double2float_ru(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to float32, rounded up."""
def double2float_rz(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to float32, rounded towards zero."""
def double2hiint(arg0: tensor | int | float, /) -> tensor:
    """The upper 32 bits of the float64 `arg0`."""
def double2int_rd(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to int32, rounded down."""
def double2int_rn(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to int32, rounded to nearest."""
def double2int_ru(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to int32, rounded up."""
def double2int_rz(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to int32, rounded towards zero."""
def double2ll_rd(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to int64, rounded down."""
def double2ll_rn(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to int64, rounded to nearest."""
def double2ll_ru(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to int64, rounded up."""
def double2ll_rz(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to int64, rounded towards zero."""
def double2loint(arg0: tensor | int | float, /) -> tensor:
    """The lower 32 bits of the float64 `arg0`."""
def double2uint_rd(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to uint32, rounded down."""
def double2uint_rn(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to uint32, rounded to nearest."""
def double2uint_ru(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to uint32, rounded up."""
def double2uint_rz(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to uint32, rounded towards zero."""
def double2ull_rd(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to uint64, rounded down."""
def double2ull_rn(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to uint64, rounded to nearest."""
def double2ull_ru(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to uint64, rounded up."""
def double2ull_rz(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` converted to uint64, rounded towards zero."""
def double_as_longlong(arg0: tensor | int | float, /) -> tensor:
    """The float64 `arg0` with its bits read as int64."""
def erf(arg0: tensor | int | float, /) -> tensor:
    """The error function of `arg0`."""
def erfc(arg0: tensor | int | float, /) -> tensor:
    """`1 - erf(arg0)`."""
def erfcinv(arg0: tensor | int | float, /) -> tensor:
    """The inverse of `erfc`, at `arg0`."""
def erfcx(arg0: tensor | int | float, /) -> tensor:
    """`exp(arg0 * arg0) * erfc(arg0)`."""
def erfinv(arg0: tensor | int | float, /) -> tensor:
    """The inverse of `erf`, at `arg0`."""
def exp(arg0: tensor | int | float, /) -> tensor:
    """e to the power of `arg0`."""
def exp10(arg0: tensor | int | float, /) -> tensor:
    """10 to the power of `arg0`."""
def exp2(arg0: tensor | int | float, /) -> tensor:
    """2 to the power of `arg0`."""
def expm1(arg0: tensor | int | float, /) -> tensor:
    """`exp(arg0) - 1`, which stays accurate near zero."""
def fast_cosf(arg0: tensor | int | float, /) -> tensor:
    """The cosine of `arg0`, as accurately as `cos` gives it."""
def fast_dividef(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 / arg1`, to within two units in the last place."""
def fast_exp10f(arg0: tensor | int | float, /) -> tensor:
    """10 to the power of `arg0`, as accurately as `exp10` gives it."""
def fast_expf(arg0: tensor | int | float, /) -> tensor:
    """e to the power of `arg0`, as accurately as `exp` gives it."""
def fast_log10f(arg0: tensor | int | float, /) -> tensor:
    """The logarithm of `arg0` to base 10, as accurately as `log10` gives it."""
def fast_log2f(arg0: tensor | int | float, /) -> tensor:
    """The logarithm of `arg0` to base 2, as accurately as `log2` gives it."""
def fast_logf(arg0: tensor | int | float, /) -> tensor:
    """The natural logarithm of `arg0`, as accurately as `log` gives it."""
def fast_powf(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0` to the power of `arg1`, as accurately as `pow` gives it."""
def fast_sinf(arg0: tensor | int | float, /) -> tensor:
    """The sine of `arg0`, as accurately as `sin` gives it."""
def fast_tanf(arg0: tensor | int | float, /) -> tensor:
    """The tangent of `arg0`, as accurately as `tan` gives it."""
def fast_tanhf(arg0: tensor | int | float, /) -> tensor:
    """The hyperbolic tangent of `arg0`, as accurately as `tanh` gives it."""
def fdim(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 - arg1`, or zero if that is negative."""
def fdiv(x: tensor | int | float, y: tensor | int | float, ieee_rounding: bool = False, approx: bool = False) -> tensor:
    """`x / y`, in floats. Only with `ieee_rounding` is a float32 quotient correctly rounded."""
def ffs(arg0: tensor | int | float, /) -> tensor:
    """The place, from 1, of the lowest bit of `arg0` that is set; or 0."""
def finitef(arg0: tensor | int | float, /) -> tensor:
    """Whether `arg0` is neither infinite nor a NaN."""
def float2int_rd(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to int32, rounded down."""
def float2int_rn(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to int32, rounded to nearest."""
def float2int_ru(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to int32, rounded up."""
def float2int_rz(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to int32, rounded towards zero."""
def float2ll_rd(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to int64, rounded down."""
def float2ll_rn(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to int64, rounded to nearest."""
def float2ll_ru(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to int64, rounded up."""
def float2ll_rz(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to int64, rounded towards zero."""
def float2uint_rd(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to uint32, rounded down."""
def float2uint_rn(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to uint32, rounded to nearest."""
def float2uint_ru(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to uint32, rounded up."""
def float2uint_rz(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to uint32, rounded towards zero."""
def float2ull_rd(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to uint64, rounded down."""
def float2ull_rn(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to uint64, rounded to nearest."""
def float2ull_ru(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to uint64, rounded up."""
def float2ull_rz(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` converted to uint64, rounded towards zero."""
def float_as_int(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` with its bits read as int32."""
def float_as_uint(arg0: tensor | int | float, /) -> tensor:
    """The float32 `arg0` with its bits read as uint32."""
def floor(arg0: tensor | int | float, /) -> tensor:
    """`arg0` rounded down to a whole number."""
def fma(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, /) -> tensor:
    """`arg0 * arg1 + arg2` with one rounding."""
def fma_rd(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, /) -> tensor:
    """`arg0 * arg1 + arg2` with one rounding, rounded down."""
def fma_rn(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, /) -> tensor:
    """`arg0 * arg1 + arg2` with one rounding, rounded to nearest."""
def fma_ru(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, /) -> tensor:
    """`arg0 * arg1 + arg2` with one rounding, rounded up."""
def fma_rz(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, /) -> tensor:
    """`arg0 * arg1 + arg2` with one rounding, rounded towards zero."""
def fmod(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The remainder of `arg0 / arg1`, which has the sign of `arg0`."""
def gamma(arg0: tensor | int | float, /) -> tensor:
    """The gamma function of `arg0`."""
def hadd(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The mean of the integers `arg0` and `arg1`, rounded down, with no overflow."""
def hiloint2double(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The float64 whose upper 32 bits are `arg0`, and whose lower 32 are `arg1`."""
def hypot(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`sqrt(arg0 * arg0 + arg1 * arg1)`, with no overflow on the way."""
def ilogb(arg0: tensor | int | float, /) -> tensor:
    """The binary exponent of `arg0`, as an int32."""
def int2double_rn(arg0: tensor | int | float, /) -> tensor:
    """The int32 `arg0` converted to float64, rounded to nearest."""
def int2float_rd(arg0: tensor | int | float, /) -> tensor:
    """The int32 `arg0` converted to float32, rounded down."""
def int2float_rn(arg0: tensor | int | float, /) -> tensor:
    """The int32 `arg0` converted to float32, rounded to nearest."""
def int2float_ru(arg0: tensor | int | float, /) -> tensor:
    """The int32 `arg0` converted to float32, rounded up."""
def int2float_rz(arg0: tensor | int | float, /) -> tensor:
    """The int32 `arg0` converted to float32, rounded towards zero."""
def int_as_float(arg0: tensor | int | float, /) -> tensor:
    """The int32 `arg0` with its bits read as float32."""
def isfinited(arg0: tensor | int | float, /) -> tensor:
    """Whether `arg0` is neither infinite nor a NaN."""
def isinf(arg0: tensor | int | float, /) -> tensor:
    """Whether `arg0` is infinite."""
def isnan(arg0: tensor | int | float, /) -> tensor:
    """Whether `arg0` is a NaN."""
def j0(arg0: tensor | int | float, /) -> tensor:
    """The Bessel function of the first kind and order 0, at `arg0`."""
def j1(arg0: tensor | int | float, /) -> tensor:
    """The Bessel function of the first kind and order 1, at `arg0`."""
def ldexp(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 * 2 ** arg1`, for an integer `arg1`."""
def lgamma(arg0: tensor | int | float, /) -> tensor:
    """The logarithm of the magnitude of the gamma function of `arg0`."""
def ll2double_rd(arg0: tensor | int | float, /) -> tensor:
    """The int64 `arg0` converted to float64, rounded down."""
def ll2double_rn(arg0: tensor | int | float, /) -> tensor:
    """The int64 `arg0` converted to float64, rounded to nearest."""
def ll2double_ru(arg0: tensor | int | float, /) -> tensor:
    """The int64 `arg0` converted to float64, rounded up."""
def ll2double_rz(arg0: tensor | int | float, /) -> tensor:
    """The int64 `arg0` converted to float64, rounded towards zero."""
def ll2float_rd(arg0: tensor | int | float, /) -> tensor:
    """The int64 `arg0` converted to float32, rounded down."""
def ll2float_rn(arg0: tensor | int | float, /) -> tensor:
    """The int64 `arg0` converted to float32, rounded to nearest."""
def ll2float_ru(arg0: tensor | int | float, /) -> tensor:
    """The int64 `arg0` converted to float32, rounded up."""
def ll2float_rz(arg0: tensor | int | float, /) -> tensor:
    """The int64 `arg0` converted to float32, rounded towards zero."""
def llrint(arg0: tensor | int | float, /) -> tensor:
    """The int64 nearest to `arg0`. A tie goes to the even one."""
def llround(arg0: tensor | int | float, /) -> tensor:
    """The int64 nearest to `arg0`. A tie goes away from zero."""
def log(arg0: tensor | int | float, /) -> tensor:
    """The natural logarithm of `arg0`."""
def log10(arg0: tensor | int | float, /) -> tensor:
    """The logarithm of `arg0` to base 10."""
def log1p(arg0: tensor | int | float, /) -> tensor:
    """`log(1 + arg0)`, which stays accurate near zero."""
def log2(arg0: tensor | int | float, /) -> tensor:
    """The logarithm of `arg0` to base 2."""
def logb(arg0: tensor | int | float, /) -> tensor:
    """The binary exponent of `arg0`, as a float."""
def longlong_as_double(arg0: tensor | int | float, /) -> tensor:
    """The int64 `arg0` with its bits read as float64."""
def mul24(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The product of the lower 24 bits of `arg0` and `arg1`."""
def mul_rd(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 * arg1`, rounded down."""
def mul_rn(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 * arg1`, rounded to nearest."""
def mul_ru(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 * arg1`, rounded up."""
def mul_rz(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 * arg1`, rounded towards zero."""
def mulhi(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The upper half of the full product of the integers `arg0` and `arg1`."""
def nearbyint(arg0: tensor | int | float, /) -> tensor:
    """The whole number nearest to `arg0`, with ties to even."""
def nextafter(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The float next to `arg0`, towards `arg1`."""
def norm3d(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, /) -> tensor:
    """The length of the vector `(arg0, arg1, arg2)`."""
def norm4d(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, arg3: tensor | int | float, /) -> tensor:
    """The length of the vector `(arg0, arg1, arg2, arg3)`."""
def normcdf(arg0: tensor | int | float, /) -> tensor:
    """The probability that a standard normal variable is below `arg0`."""
def normcdfinv(arg0: tensor | int | float, /) -> tensor:
    """The inverse of `normcdf`, at `arg0`."""
def popc(arg0: tensor | int | float, /) -> tensor:
    """The number of bits of `arg0` that are set."""
def pow(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0` to the power of `arg1`."""
def rcbrt(arg0: tensor | int | float, /) -> tensor:
    """One over the cube root of `arg0`."""
def rcp_rd(arg0: tensor | int | float, /) -> tensor:
    """`1 / arg0`, rounded down."""
def rcp_rn(arg0: tensor | int | float, /) -> tensor:
    """`1 / arg0`, rounded to nearest."""
def rcp_ru(arg0: tensor | int | float, /) -> tensor:
    """`1 / arg0`, rounded up."""
def rcp_rz(arg0: tensor | int | float, /) -> tensor:
    """`1 / arg0`, rounded towards zero."""
def reciprocal(arg0: tensor | int | float, /) -> tensor:
    """`1 / arg0`."""
def relu(arg0: tensor | int | float, /) -> tensor:
    """`arg0`, or zero if that is negative."""
def remainder(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 - n * arg1`, where `n` is the integer nearest to the quotient."""
def rhadd(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The mean of the integers `arg0` and `arg1`, rounded up, with no overflow."""
def rhypot(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """One over the length of the vector `(arg0, arg1)`."""
def rint(arg0: tensor | int | float, /) -> tensor:
    """The whole number nearest to `arg0`, with ties to even."""
def rnorm3d(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, /) -> tensor:
    """One over the length of the vector `(arg0, arg1, arg2)`."""
def rnorm4d(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, arg3: tensor | int | float, /) -> tensor:
    """One over the length of the vector `(arg0, arg1, arg2, arg3)`."""
def round(arg0: tensor | int | float, /) -> tensor:
    """The whole number nearest to `arg0`. A tie goes away from zero."""
def rsqrt(arg0: tensor | int | float, /) -> tensor:
    """One over the square root of `arg0`."""
def rsqrt_rn(arg0: tensor | int | float, /) -> tensor:
    """One over the square root of `arg0`, rounded to nearest."""
def sad(arg0: tensor | int | float, arg1: tensor | int | float, arg2: tensor | int | float, /) -> tensor:
    """`abs(arg0 - arg1) + arg2`, of integers."""
def saturatef(arg0: tensor | int | float, /) -> tensor:
    """`arg0`, kept between 0 and 1."""
def scalbn(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 * 2 ** arg1`, for an integer `arg1`."""
def signbit(arg0: tensor | int | float, /) -> tensor:
    """1 if the sign bit of `arg0` is set, and otherwise 0."""
def sin(arg0: tensor | int | float, /) -> tensor:
    """The sine of `arg0`."""
def sinh(arg0: tensor | int | float, /) -> tensor:
    """The hyperbolic sine of `arg0`."""
def sinpi(arg0: tensor | int | float, /) -> tensor:
    """The sine of `pi * arg0`."""
def sqrt(arg0: tensor | int | float, /) -> tensor:
    """The square root of `arg0`."""
def sqrt_rd(arg0: tensor | int | float, /) -> tensor:
    """The square root of `arg0`, rounded down."""
def sqrt_rn(arg0: tensor | int | float, /) -> tensor:
    """The square root of `arg0`, rounded to nearest."""
def sqrt_ru(arg0: tensor | int | float, /) -> tensor:
    """The square root of `arg0`, rounded up."""
def sqrt_rz(arg0: tensor | int | float, /) -> tensor:
    """The square root of `arg0`, rounded towards zero."""
def sub_rd(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 - arg1`, rounded down."""
def sub_rn(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 - arg1`, rounded to nearest."""
def sub_ru(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 - arg1`, rounded up."""
def sub_rz(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """`arg0 - arg1`, rounded towards zero."""
def tan(arg0: tensor | int | float, /) -> tensor:
    """The tangent of `arg0`."""
def tanh(arg0: tensor | int | float, /) -> tensor:
    """The hyperbolic tangent of `arg0`."""
def tgamma(arg0: tensor | int | float, /) -> tensor:
    """The gamma function of `arg0`."""
def trunc(arg0: tensor | int | float, /) -> tensor:
    """`arg0` rounded towards zero, to a whole number."""
def uint2double_rn(arg0: tensor | int | float, /) -> tensor:
    """The uint32 `arg0` converted to float64, rounded to nearest."""
def uint2float_rd(arg0: tensor | int | float, /) -> tensor:
    """The uint32 `arg0` converted to float32, rounded down."""
def uint2float_rn(arg0: tensor | int | float, /) -> tensor:
    """The uint32 `arg0` converted to float32, rounded to nearest."""
def uint2float_ru(arg0: tensor | int | float, /) -> tensor:
    """The uint32 `arg0` converted to float32, rounded up."""
def uint2float_rz(arg0: tensor | int | float, /) -> tensor:
    """The uint32 `arg0` converted to float32, rounded towards zero."""
def uint_as_float(arg0: tensor | int | float, /) -> tensor:
    """The uint32 `arg0` with its bits read as float32."""
def ull2double_rd(arg0: tensor | int | float, /) -> tensor:
    """The uint64 `arg0` converted to float64, rounded down."""
def ull2double_rn(arg0: tensor | int | float, /) -> tensor:
    """The uint64 `arg0` converted to float64, rounded to nearest."""
def ull2double_ru(arg0: tensor | int | float, /) -> tensor:
    """The uint64 `arg0` converted to float64, rounded up."""
def ull2double_rz(arg0: tensor | int | float, /) -> tensor:
    """The uint64 `arg0` converted to float64, rounded towards zero."""
def ull2float_rd(arg0: tensor | int | float, /) -> tensor:
    """The uint64 `arg0` converted to float32, rounded down."""
def ull2float_rn(arg0: tensor | int | float, /) -> tensor:
    """The uint64 `arg0` converted to float32, rounded to nearest."""
def ull2float_ru(arg0: tensor | int | float, /) -> tensor:
    """The uint64 `arg0` converted to float32, rounded up."""
def ull2float_rz(arg0: tensor | int | float, /) -> tensor:
    """The uint64 `arg0` converted to float32, rounded towards zero."""
def umulhi(arg0: tensor | int | float, arg1: tensor | int | float, /) -> tensor:
    """The upper half of the product of `arg0` and `arg1`, both read as unsigned."""
def y0(arg0: tensor | int | float, /) -> tensor:
    """The Bessel function of the second kind and order 0, at `arg0`."""
def y1(arg0: tensor | int | float, /) -> tensor:
    """The Bessel function of the second kind and order 1, at `arg0`."""
