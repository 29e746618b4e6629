"""Written by `python -m docs.stubs`."""

# fmt: off
# ruff: noqa

from anytile.tilelang._language.hints import AbstractContextManager
from anytile.tilelang._language.reductions import Elements
from anytile.tilelang._language.reductions import Mapping
from anytile.tilelang._language.threads import Expr
from anytile.tilelang._language.threads import Operand

def Add(x: Operand, y: Operand, /) -> Expr | int:
    """The operator `Add`."""
def And(*operands: Operand, span: object = None) -> Expr | int:
    """Whether all hold."""
def Div(x: Operand, y: Operand, /) -> Expr | int:
    """`x / y`, or `truncdiv` of integers."""
def EQ(x: Operand, y: Operand, /) -> Expr | int:
    """The operator `EQ`."""
def FloorDiv(x: Operand, y: Operand, /) -> Expr | int:
    """`x // y`."""
def FloorMod(x: Operand, y: Operand, /) -> Expr | int:
    """`x % y`."""
def GE(x: Operand, y: Operand, /) -> Expr | int:
    """The operator `GE`."""
def GT(x: Operand, y: Operand, /) -> Expr | int:
    """The operator `GT`."""
def LE(x: Operand, y: Operand, /) -> Expr | int:
    """The operator `LE`."""
def LT(x: Operand, y: Operand, /) -> Expr | int:
    """The operator `LT`."""
def Max(*operands: Operand, span: object = None) -> Expr | int:
    """The greatest. It passes over NaN."""
def Min(*operands: Operand, span: object = None) -> Expr | int:
    """The least. It passes over NaN."""
def Mod(x: Operand, y: Operand, /) -> Expr | int:
    """The remainder of `truncdiv`."""
def Mul(x: Operand, y: Operand, /) -> Expr | int:
    """The operator `Mul`."""
def NE(x: Operand, y: Operand, /) -> Expr | int:
    """The operator `NE`."""
def Not(x: Operand, /) -> Expr | int:
    """Whether it fails."""
def Or(*operands: Operand, span: object = None) -> Expr | int:
    """Whether any holds."""
def Sub(x: Operand, y: Operand, /) -> Expr | int:
    """The operator `Sub`."""
def abs(x: Operand, /) -> Expr | int:
    """The magnitude."""
def abs2(x: Expr, /) -> Expr:
    """`abs` of each of the pairs' two floats."""
def acos(x: Operand, /) -> Expr | int:
    """C's `acos`."""
def acosh(x: Operand, /) -> Expr | int:
    """C's `acosh`."""
def add2(x: Expr, y: Expr, /) -> Expr:
    """`add` of each of the pairs' two floats."""
def align_up(x: Operand, y: Operand, /) -> Expr | int:
    """The least multiple of `y` not below `x`."""
def all(*operands: Operand, span: object = None) -> Expr | int:
    """Whether all hold."""
def annotate_consumer_reg_alloc(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def annotate_host_mapped_buffers(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def annotate_l2_hit_ratio(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def annotate_min_blocks_per_sm(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def annotate_producer_reg_dealloc(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def annotate_restrict_buffers(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def annotate_ws_pipeline_depth(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def annotate_ws_schedule(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def any(*operands: Operand, span: object = None) -> Expr | int:
    """Whether any holds."""
def asin(x: Operand, /) -> Expr | int:
    """C's `asin`."""
def asinh(x: Operand, /) -> Expr | int:
    """C's `asinh`."""
def assume(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def atan(x: Operand, /) -> Expr | int:
    """C's `atan`."""
def atan2(x: Operand, y: Operand, /) -> Expr | int:
    """C's `atan2`."""
def atanh(x: Operand, /) -> Expr | int:
    """C's `atanh`."""
def bitwise_and(x: Operand, y: Operand, /) -> Expr | int:
    """`x & y`."""
def bitwise_not(x: Operand, /) -> Expr | int:
    """`~x`."""
def bitwise_or(x: Operand, y: Operand, /) -> Expr | int:
    """`x | y`."""
def bitwise_xor(x: Operand, y: Operand, /) -> Expr | int:
    """`x ^ y`."""
def block(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def block_attr(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def cbrt(x: Operand, /) -> Expr | int:
    """C's `cbrt`."""
def ceil(x: Operand, /) -> Expr | int:
    """Rounds up."""
def clz(x: Operand, /) -> Expr | int:
    """The number of leading zeros."""
def copysign(x: Operand, y: Operand, /) -> Expr | int:
    """The magnitude of `x` with the sign of `y`."""
def cos(x: Operand, /) -> Expr | int:
    """C's `cos`."""
def cosh(x: Operand, /) -> Expr | int:
    """C's `cosh`."""
def disable_warp_group_reg_alloc(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def erf(x: Operand, /) -> Expr | int:
    """C's `erf`."""
def erfc(x: Operand, /) -> Expr | int:
    """C's `erfc`."""
def exp(x: Operand, /) -> Expr | int:
    """C's `exp`."""
def exp10(x: Operand, /) -> Expr | int:
    """`10 ** x`."""
def exp2(x: Operand, /) -> Expr | int:
    """C's `exp2`."""
def expm1(x: Operand, /) -> Expr | int:
    """C's `expm1`."""
def fabs(x: Operand, /) -> Expr | int:
    """The magnitude."""
def fast_rcp(x: Operand, /) -> Expr | int:
    """`1 / x`, to within two units."""
def fence_proxy_async(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def floor(x: Operand, /) -> Expr | int:
    """Rounds down."""
def floordiv(x: Operand, y: Operand, /) -> Expr | int:
    """`x // y`."""
def floormod(x: Operand, y: Operand, /) -> Expr | int:
    """`x % y`."""
def fma(x: Operand, y: Operand, z: Operand, /) -> Expr | int:
    """`x * y + z`, rounded once."""
def fma2(x: Expr, y: Expr, z: Expr, /) -> Expr:
    """`fma` of each of the pairs' two floats."""
def fmod(x: Operand, y: Operand, /) -> Expr | int:
    """C's `fmod`."""
def fmul(x: Operand, y: Operand, /) -> Expr | int:
    """`x * y`, which never fuses with a sum."""
def hypot(x: Operand, y: Operand, /) -> Expr | int:
    """C's `hypot`."""
def isfinite(x: Operand, /) -> Expr | int:
    """Whether it is finite."""
def isinf(x: Operand, /) -> Expr | int:
    """Whether it is infinite."""
def isnan(x: Operand, /) -> Expr | int:
    """Whether it is NaN."""
def ldexp(x: Operand, y: Operand, /) -> Expr | int:
    """`x * 2 ** y`."""
def lgamma(x: Operand, /) -> Expr | int:
    """C's `lgamma`."""
def likely(x: Operand, /) -> Expr | int:
    """The condition itself."""
def log(x: Operand, /) -> Expr | int:
    """C's `log`."""
def log10(x: Operand, /) -> Expr | int:
    """C's `log10`."""
def log1p(x: Operand, /) -> Expr | int:
    """C's `log1p`."""
def log2(x: Operand, /) -> Expr | int:
    """C's `log2`."""
def max(*operands: Operand, span: object = None) -> Expr | int:
    """The greatest. It passes over NaN."""
def max2(x: Expr, y: Expr, /) -> Expr:
    """`max` of each of the pairs' two floats."""
def min(*operands: Operand, span: object = None) -> Expr | int:
    """The least. It passes over NaN."""
def min2(x: Expr, y: Expr, /) -> Expr:
    """`min` of each of the pairs' two floats."""
def mul2(x: Expr, y: Expr, /) -> Expr:
    """`mul` of each of the pairs' two floats."""
def nearbyint(x: Operand, /) -> Expr | int:
    """Rounds to the nearest integer, and a tie to the even one."""
def nextafter(x: Operand, y: Operand, /) -> Expr | int:
    """The float next to `x`, towards `y`."""
def no_set_max_nreg(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def pdl_sync(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def pdl_trigger(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def popcount(x: Operand, /) -> Expr | int:
    """The number of bits that are set."""
def pow(x: Operand, y: Operand, /) -> Expr | int:
    """`x ** y`."""
def pow_of_int(x: Operand, y: Operand, /) -> Expr | int:
    """`x ** y`."""
def prefetch_l1(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def prefetch_l2(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def prefetchu_l1(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def ptx_fence_barrier_init(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def reads(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def reduce_absmax(buffer: Elements, out: Elements, dim: int = -1, clear: bool = True, batch: int = 1, nan_propagate: bool = False, annotations: Mapping[str, object] | None = None) -> None:
    """The greatest magnitude along `dim`. `reduce` describes the parameters."""
def reduce_bitand(buffer: Elements, out: Elements, dim: int = -1, clear: bool = True, batch: int = 1, annotations: Mapping[str, object] | None = None) -> None:
    """The bitwise and along `dim`. `reduce` describes the parameters."""
def reduce_bitor(buffer: Elements, out: Elements, dim: int = -1, clear: bool = True, batch: int = 1, annotations: Mapping[str, object] | None = None) -> None:
    """The bitwise or along `dim`. `reduce` describes the parameters."""
def reduce_bitxor(buffer: Elements, out: Elements, dim: int = -1, clear: bool = True, batch: int = 1, annotations: Mapping[str, object] | None = None) -> None:
    """The bitwise exclusive or along `dim`. `reduce` describes the parameters."""
def reduce_max(buffer: Elements, out: Elements, dim: int = -1, clear: bool = True, batch: int = 1, nan_propagate: bool = False, annotations: Mapping[str, object] | None = None) -> None:
    """The maximum along `dim`. `reduce` describes the parameters."""
def reduce_min(buffer: Elements, out: Elements, dim: int = -1, clear: bool = True, batch: int = 1, nan_propagate: bool = False, annotations: Mapping[str, object] | None = None) -> None:
    """The minimum along `dim`. `reduce` describes the parameters."""
def reduce_sum(buffer: Elements, out: Elements, dim: int = -1, clear: bool = True, batch: int = 1, annotations: Mapping[str, object] | None = None) -> None:
    """The sum along `dim`. `reduce` describes the parameters."""
def rsqrt(x: Operand, /) -> Expr | int:
    """`1 / sqrt(x)`."""
def sblock(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def sblock_attr(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def shift_left(x: Operand, y: Operand, /) -> Expr | int:
    """`x << y`."""
def shift_right(x: Operand, y: Operand, /) -> Expr | int:
    """`x >> y`."""
def sigmoid(x: Operand, /) -> Expr | int:
    """`1 / (1 + exp(-x))`."""
def sin(x: Operand, /) -> Expr | int:
    """C's `sin`."""
def sinh(x: Operand, /) -> Expr | int:
    """C's `sinh`."""
def sqrt(x: Operand, /) -> Expr | int:
    """C's `sqrt`."""
def sub2(x: Expr, y: Expr, /) -> Expr:
    """`sub` of each of the pairs' two floats."""
def tan(x: Operand, /) -> Expr | int:
    """C's `tan`."""
def tanh(x: Operand, /) -> Expr | int:
    """C's `tanh`."""
def tgamma(x: Operand, /) -> Expr | int:
    """C's `tgamma`."""
def trunc(x: Operand, /) -> Expr | int:
    """Rounds towards zero."""
def truncdiv(x: Operand, y: Operand, /) -> Expr | int:
    """The quotient, rounded towards zero."""
def truncmod(x: Operand, y: Operand, /) -> Expr | int:
    """The remainder of `truncdiv`."""
def warp_reduce_bitand(value: Operand) -> Expr:
    """The bitwise and of `value` over the thread's warp."""
def warp_reduce_bitor(value: Operand) -> Expr:
    """The bitwise or of `value` over the thread's warp."""
def warp_reduce_max(value: Operand) -> Expr:
    """The maximum of `value` over the thread's warp."""
def warp_reduce_min(value: Operand) -> Expr:
    """The minimum of `value` over the thread's warp."""
def warp_reduce_sum(value: Operand) -> Expr:
    """The sum of `value` over the thread's warp."""
def warpgroup_arrive(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def warpgroup_commit_batch(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def warpgroup_fence_operand(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def writes(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
def ws_op(*args: object, **kwargs: object) -> AbstractContextManager[None]:
    """A hint, which changes no result. It is accepted, and has no effect."""
