"""Written by `python -m docs.stubs`."""

# fmt: off
# ruff: noqa

from anytile.triton._language.operators import PropagateNan
from anytile.triton._language.tensors import tensor

def argmax(input: tensor | int | float, axis: int | None = None, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    """The lowest index of the maximum along `axis`, or in the flat tile."""
def argmin(input: tensor | int | float, axis: int | None = None, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    """The lowest index of the minimum along `axis`, or in the flat tile."""
def atomic_add(pointer: tensor, val: tensor | int | float, mask: tensor | int | float | None = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """Atomically adds `val` to memory where `mask` holds, and gives the old values.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed". `scope` is "gpu"
    (the default), "cta" or "sys"."""
def atomic_and(pointer: tensor, val: tensor | int | float, mask: tensor | int | float | None = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """Atomically applies `&= val` to memory where `mask` holds, and gives the old values.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed". `scope` is "gpu"
    (the default), "cta" or "sys"."""
def atomic_max(pointer: tensor, val: tensor | int | float, mask: tensor | int | float | None = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """Atomically raises memory to at least `val` where `mask` holds, and gives the old values.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed". `scope` is "gpu"
    (the default), "cta" or "sys"."""
def atomic_min(pointer: tensor, val: tensor | int | float, mask: tensor | int | float | None = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """Atomically lowers memory to at most `val` where `mask` holds, and gives the old values.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed". `scope` is "gpu"
    (the default), "cta" or "sys"."""
def atomic_or(pointer: tensor, val: tensor | int | float, mask: tensor | int | float | None = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """Atomically applies `|= val` to memory where `mask` holds, and gives the old values.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed". `scope` is "gpu"
    (the default), "cta" or "sys"."""
def atomic_xchg(pointer: tensor, val: tensor | int | float, mask: tensor | int | float | None = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """Atomically writes `val` where `mask` holds, and gives the old values.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed". `scope` is "gpu"
    (the default), "cta" or "sys"."""
def atomic_xor(pointer: tensor, val: tensor | int | float, mask: tensor | int | float | None = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """Atomically applies `^= val` to memory where `mask` holds, and gives the old values.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed". `scope` is "gpu"
    (the default), "cta" or "sys"."""
def ceil(x: tensor | int | float) -> tensor:
    """Rounds each element up to a whole number."""
def cos(x: tensor | int | float) -> tensor:
    """The cosine of each element, which is in radians."""
def erf(x: tensor | int | float) -> tensor:
    """The error function of each element."""
def exp(x: tensor | int | float) -> tensor:
    """e to the power of each element."""
def exp2(x: tensor | int | float) -> tensor:
    """2 to the power of each element. A subnormal may become 0."""
def floor(x: tensor | int | float) -> tensor:
    """Rounds each element down to a whole number."""
def log(x: tensor | int | float) -> tensor:
    """The natural logarithm of each element."""
def log2(x: tensor | int | float) -> tensor:
    """The logarithm of each element to base 2."""
def max(input: tensor | int | float, axis: int | None = None, return_indices: bool = False, return_indices_tie_break_left: bool = True, keep_dims: bool = False, propagate_nan: bool | PropagateNan = False) -> tensor | tuple[tensor, ...]:
    """The maximum along `axis`, or of all elements; with `return_indices`, its index too.

    It ignores NaN. Types of under 32 bits are widened."""
def min(input: tensor | int | float, axis: int | None = None, return_indices: bool = False, return_indices_tie_break_left: bool = True, keep_dims: bool = False, propagate_nan: bool | PropagateNan = False) -> tensor | tuple[tensor, ...]:
    """The minimum along `axis`, or of all elements; with `return_indices`, its index too.

    It ignores NaN. Types of under 32 bits are widened."""
def rsqrt(x: tensor | int | float) -> tensor:
    """One over the square root of each element."""
def sin(x: tensor | int | float) -> tensor:
    """The sine of each element, which is in radians."""
def sqrt_rn(x: tensor | int | float) -> tensor:
    """The square root of each element, correctly rounded."""
