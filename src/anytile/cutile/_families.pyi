"""Written by `python -m docs.stubs`."""

# fmt: off
# ruff: noqa

from anytile.cutile._language.arrays import Array
from anytile.cutile._language.tile import Tile
from anytile.cutile._memory_model import MemoryOrder
from anytile.cutile._memory_model import MemoryScope
from anytile.cutile._numeric_semantics import RoundingMode
from collections.abc import Sequence

def add(x: Tile | int | float, y: Tile | int | float, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile | int | float:
    """The operator `add`, with a choice of rounding for floats."""
def argmax(x: Tile | int | float, /, axis: int | None = None, *, keepdims: bool = False, propagate_nan: bool = False) -> Tile:
    """The first index of the max along `axis`, or in the flattened tile."""
def argmin(x: Tile | int | float, /, axis: int | None = None, *, keepdims: bool = False, propagate_nan: bool = False) -> Tile:
    """The first index of the min along `axis`, or in the flattened tile."""
def atomic_add(array: Array, indices: Tile | int | float | Sequence[Tile | int | float], update: Tile | int | float, /, *, check_bounds: bool = True, memory_order: MemoryOrder = ..., memory_scope: MemoryScope = ...) -> Tile:
    """Applies `add` to each element atomically, and gives the old ones."""
def atomic_and(array: Array, indices: Tile | int | float | Sequence[Tile | int | float], update: Tile | int | float, /, *, check_bounds: bool = True, memory_order: MemoryOrder = ..., memory_scope: MemoryScope = ...) -> Tile:
    """Applies `and` to each element atomically, and gives the old ones."""
def atomic_max(array: Array, indices: Tile | int | float | Sequence[Tile | int | float], update: Tile | int | float, /, *, check_bounds: bool = True, memory_order: MemoryOrder = ..., memory_scope: MemoryScope = ...) -> Tile:
    """Applies `max` to each element atomically, and gives the old ones."""
def atomic_min(array: Array, indices: Tile | int | float | Sequence[Tile | int | float], update: Tile | int | float, /, *, check_bounds: bool = True, memory_order: MemoryOrder = ..., memory_scope: MemoryScope = ...) -> Tile:
    """Applies `min` to each element atomically, and gives the old ones."""
def atomic_or(array: Array, indices: Tile | int | float | Sequence[Tile | int | float], update: Tile | int | float, /, *, check_bounds: bool = True, memory_order: MemoryOrder = ..., memory_scope: MemoryScope = ...) -> Tile:
    """Applies `or` to each element atomically, and gives the old ones."""
def atomic_xchg(array: Array, indices: Tile | int | float | Sequence[Tile | int | float], update: Tile | int | float, /, *, check_bounds: bool = True, memory_order: MemoryOrder = ..., memory_scope: MemoryScope = ...) -> Tile:
    """Applies `exchange` to each element atomically, and gives the old ones."""
def atomic_xor(array: Array, indices: Tile | int | float | Sequence[Tile | int | float], update: Tile | int | float, /, *, check_bounds: bool = True, memory_order: MemoryOrder = ..., memory_scope: MemoryScope = ...) -> Tile:
    """Applies `xor` to each element atomically, and gives the old ones."""
def bitwise_and(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """The bitwise and of integers or booleans of one dtype."""
def bitwise_lshift(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """Shifts each integer. A right shift keeps the sign."""
def bitwise_or(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """The bitwise or of integers or booleans of one dtype."""
def bitwise_rshift(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """Shifts each integer. A right shift keeps the sign."""
def bitwise_xor(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """The bitwise xor of integers or booleans of one dtype."""
def ceil(x: Tile | int | float, /) -> Tile | int | float:
    """Rounds each float up to a whole number."""
def cos(x: Tile | int | float, /) -> Tile | int | float:
    """The cos of each element. Integers become float32."""
def cosh(x: Tile | int | float, /) -> Tile | int | float:
    """The cosh of each element. Integers become float32."""
def cumprod(x: Tile | int | float, /, axis: int = 0, *, reverse: bool = False, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile:
    """The running prod along `axis`, each element included."""
def cumsum(x: Tile | int | float, /, axis: int = 0, *, reverse: bool = False, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile:
    """The running sum along `axis`, each element included."""
def equal(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """The comparison `eq` of each pair, as booleans."""
def floor(x: Tile | int | float, /) -> Tile | int | float:
    """Rounds each float down to a whole number."""
def greater(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """The comparison `gt` of each pair, as booleans."""
def greater_equal(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """The comparison `ge` of each pair, as booleans."""
def less(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """The comparison `lt` of each pair, as booleans."""
def less_equal(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """The comparison `le` of each pair, as booleans."""
def log(x: Tile | int | float, /) -> Tile | int | float:
    """The log of each element. Integers become float32."""
def log2(x: Tile | int | float, /) -> Tile | int | float:
    """The log2 of each element. Integers become float32."""
def max(x: Tile | int | float, /, axis: int | Sequence[int] | None = None, *, keepdims: bool = False, flush_to_zero: bool = False, propagate_nan: bool = False) -> Tile:
    """The max along axes, as for `sum`. A NaN loses, unless `propagate_nan`."""
def maximum(x: Tile | int | float, y: Tile | int | float, /, *, flush_to_zero: bool = False, propagate_nan: bool = False) -> Tile | int | float:
    """The maximum of each pair. A NaN loses, unless `propagate_nan`."""
def min(x: Tile | int | float, /, axis: int | Sequence[int] | None = None, *, keepdims: bool = False, flush_to_zero: bool = False, propagate_nan: bool = False) -> Tile:
    """The min along axes, as for `sum`. A NaN loses, unless `propagate_nan`."""
def minimum(x: Tile | int | float, y: Tile | int | float, /, *, flush_to_zero: bool = False, propagate_nan: bool = False) -> Tile | int | float:
    """The minimum of each pair. A NaN loses, unless `propagate_nan`."""
def mul(x: Tile | int | float, y: Tile | int | float, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile | int | float:
    """The operator `mul`, with a choice of rounding for floats."""
def not_equal(x: Tile | int | float, y: Tile | int | float, /) -> Tile | int | float:
    """The comparison `ne` of each pair, as booleans."""
def prod(x: Tile | int | float, /, axis: int | Sequence[int] | None = None, *, keepdims: bool = False, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile:
    """The prod along an axis, a tuple of axes, or by default all of them."""
def sin(x: Tile | int | float, /) -> Tile | int | float:
    """The sin of each element. Integers become float32."""
def sinh(x: Tile | int | float, /) -> Tile | int | float:
    """The sinh of each element. Integers become float32."""
def sub(x: Tile | int | float, y: Tile | int | float, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile | int | float:
    """The operator `sub`, with a choice of rounding for floats."""
def sum(x: Tile | int | float, /, axis: int | Sequence[int] | None = None, *, keepdims: bool = False, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile:
    """The sum along an axis, a tuple of axes, or by default all of them."""
def tan(x: Tile | int | float, /) -> Tile | int | float:
    """The tan of each element. Integers become float32."""
def truediv(x: Tile | int | float, y: Tile | int | float, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile | int | float:
    """The operator `truediv`, with a choice of rounding for floats."""
def wrapping_add(x: Tile | int | float, y: Tile | int | float, /) -> Tile:
    """`add` on integers of one dtype. A Python number wraps too."""
def wrapping_mul(x: Tile | int | float, y: Tile | int | float, /) -> Tile:
    """`mul` on integers of one dtype. A Python number wraps too."""
def wrapping_sub(x: Tile | int | float, y: Tile | int | float, /) -> Tile:
    """`sub` on integers of one dtype. A Python number wraps too."""
