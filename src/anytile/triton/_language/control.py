"""Program ids, loops, assertions, prints and hints."""

import builtins
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from anytile import frontend, ir
from anytile.errors import CompileError
from anytile.frontend import UserValue
from anytile.triton._errors import CompileTimeAssertionFailure
from anytile.triton._language import dtypes
from anytile.triton._language.casts import convert, number, promote, scalar_integer, truth
from anytile.triton._language.constants import unwrap
from anytile.triton._language.operators import is_pointer
from anytile.triton._language.state import launch_state
from anytile.triton._language.tensors import (
    Ints,
    Operand,
    builtin,
    known,
    static,
    static_int,
    tensor,
)


def _grid_axis(axis: int) -> int:
    if (axis := static(axis, "the axis")) not in (0, 1, 2):
        raise CompileError(f"a grid has no axis {axis}", hint="the axis must be 0, 1, or 2")
    return int(axis)


@builtin
def program_id(axis: int) -> tensor:
    """This program's index along `axis` of the grid, which is 0, 1 or 2. It is an int32."""
    return tensor(ir.program_id(_grid_axis(axis)))


@builtin
def num_programs(axis: int) -> tensor:
    """The size of the grid along `axis`, which is 0, 1 or 2."""
    return tensor(ir.num_programs(_grid_axis(axis)))


class static_range:
    """As Python's `range`. A loop over it is unrolled, and its index is a constant."""

    def __init__(
        self, arg1: Operand, arg2: Operand | None = None, step: Operand | None = None
    ) -> None:
        self.start, self.end = unwrap((0, arg1) if arg2 is None else (arg1, arg2))
        self.step = 1 if step is None else unwrap(step)

    def _on_host(self) -> builtins.range:
        bounds = (self.start, self.end, self.step)
        return builtins.range(*(static_int(x, "the bound of an unrolled loop") for x in bounds))

    def __iter__(self) -> Iterator[int]:
        return iter(self._on_host())

    def __reversed__(self) -> Iterator[int]:
        return reversed(self._on_host())

    def __len__(self) -> int:
        return len(self._on_host())


def _may_be_negative(x: ir.Value) -> bool:
    return x.value < 0 if isinstance(x, ir.Constant) else x.dtype.is_signed


class range(static_range):
    """A loop that runs on the device. The arguments after `step` are hints, which go unused."""

    def __init__(
        self,
        arg1: Operand,
        arg2: Operand | None = None,
        step: Operand | None = None,
        *hints: object,
        **named_hints: object,
    ) -> None:
        super().__init__(arg1, arg2, step)

    def _on_device(self) -> frontend.DeviceRange:
        bounds = [scalar_integer(x, "a loop's bound") for x in (self.start, self.end, self.step)]
        dtype = functools.reduce(promote, [dtypes.FROM_IR[x.dtype] for x in bounds])._ir
        if ir.equals(bounds[2], 0):
            raise CompileError("a loop's step cannot be zero", hint="use `while` to loop for ever")
        is_unfit = dtype is ir.BOOL or (not dtype.is_signed and any(map(_may_be_negative, bounds)))
        counted_in = ir.I64 if is_unfit else dtype
        start, end, step = (ir.cast(x, counted_in) for x in bounds)
        return frontend.DeviceRange(start, end, step, lambda i: tensor(ir.cast(i, dtype)))


@builtin
def condition(arg1: Operand, disable_licm: bool = False) -> Operand:
    """The test of a `while`, with a hint that goes unused."""
    return arg1


@builtin
def debug_barrier() -> None:
    """Makes the program's threads wait for each other. No access moves across it."""
    ir.emit("barrier")


@builtin
def multiple_of(input: Operand, values: Ints) -> Operand:
    """Gives `input`, with a hint about its values along each axis.

    The compiler proves such facts for itself, so a wrong hint does no harm.
    """
    return input


max_contiguous = max_constancy = multiple_of


@builtin
def assume(cond: Operand) -> None:
    """A hint that `cond` holds, which goes unused."""


@builtin
def static_print(*values: object, **options: UserValue) -> None:
    """Python's `print`, run once when the kernel is compiled."""
    print(*values, **options)


@builtin
def static_assert(cond: Operand, msg: str = "") -> None:
    """Refuses to compile the kernel unless `cond`, which must be a constant, holds."""
    if not static(cond, "the condition of static_assert"):
        raise CompileTimeAssertionFailure(msg or "static assertion failed")


@builtin
def device_assert(cond: Operand, msg: str = "", mask: Operand | None = None) -> None:
    """Fails the launch unless `cond` holds in every lane where `mask` does.

    It is checked only with `debug=True` or TRITON_DEBUG=1.
    """
    holds = truth(cond) if mask is None else truth(cond) | ~truth(mask)
    if launch_state().debug:
        ir.emit("assert", [holds], message=str(msg or "device assertion failed"))


@builtin
def expect_zero(x: Operand, mask: Operand) -> Operand:
    """Gives `x`, and asserts as `device_assert` does that it is zero where `mask` holds."""
    device_assert(x == 0, "expect_zero found a value that is not zero", mask)
    return x


@builtin
def device_print(prefix: object = "", *args: object, hex: bool = False) -> None:
    """Prints a line for each element of each of `args`, or just `prefix` if there are none."""
    words = [x for x in (prefix, *args) if not isinstance(x, tensor | int | float)]
    data = [x for x in (prefix, *args) if isinstance(x, tensor | int | float)]
    values = [number(convert(x, dtypes.uint64) if is_pointer(x) else x) for x in data]
    text = " ".join(map(str, words)).strip().removesuffix(":")
    ir.emit("print", values, render=functools.partial(_render, text, bool(known(hex))))


def _render(prefix: str, as_hex: bool, program: Sequence[int], arrays: Sequence[np.ndarray]) -> str:
    pid = f"pid ({', '.join(map(str, program))})"
    lines = [] if len(arrays) else [f"{pid} {prefix}\n"]
    for operand, array in enumerate(arrays):
        label = f"{prefix}: (operand {operand}) " if len(arrays) > 1 else f"{prefix}: "
        widths = [len(str(size - 1)) for size in array.shape]
        for index in np.ndindex(array.shape):
            at = ", ".join(f"{i:{width}}" for i, width in zip(index, widths, strict=True))
            lines.append(f"{pid} idx ({at}) {label}{_format(array[index], as_hex)}\n")
    return "".join(lines)


def _format(element: np.ndarray, as_hex: bool) -> str:
    if as_hex:
        return "0x" + element.tobytes()[::-1].hex()
    return str(int(element)) if element.dtype.kind in "biu" else f"{float(element):f}"
