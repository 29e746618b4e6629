"""Saves, restores and zeroes any library's arrays, for the autotuner's trial runs.

Only an array's own elements are touched, as another thread may be at work on the rest of its
storage. A value here is an array, None, or a tuple or list of those.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Protocol, Self, cast

import numpy as np

from anytile.errors import LaunchError
from anytile.runtime.arrays import HOST, as_array


class _Tensor(Protocol):
    def clone(self) -> Self: ...
    def copy_(self, source: object, /) -> object: ...
    def zero_(self) -> object: ...


class _NdArray(Protocol):
    """NumPy's or CuPy's."""

    def copy(self) -> Self: ...
    def fill(self, value: int, /) -> None: ...
    def __setitem__(self, index: object, source: object, /) -> None: ...


def _tensor(value: object) -> _Tensor:
    return cast(_Tensor, getattr(value, "data", value))  # autograd does not see changes to `data`


def _ndarray(value: object) -> _NdArray | None:
    """None for an array that no kernel can change."""
    if value is None or not (array := as_array(value)).writable or 0 in array.shape:
        return None
    if hasattr(value, "fill"):
        return cast(_NdArray, value)
    if array.device != HOST:
        raise LaunchError(
            f"the autotuner cannot restore or zero a {type(value).__name__} on a GPU",
            hint="pass it as a PyTorch tensor or a CuPy array",
        )
    memory = memoryview((ctypes.c_char * (array.high - array.low)).from_address(array.low))
    strides = [stride * array.dtype.size for stride in array.strides]
    view = np.ndarray(array.shape, array.dtype.numpy, memory, array.address - array.low, strides)
    return cast(_NdArray, view)


def _updating() -> AbstractContextManager[object]:
    """PyTorch lets a tensor that was made in inference mode be updated only in that mode."""
    torch = sys.modules.get("torch")
    return torch.inference_mode() if torch else nullcontext()


def save(value: object) -> object:
    if isinstance(value, tuple | list):
        return [save(item) for item in value]
    if hasattr(value, "clone"):
        return _tensor(value).clone()
    return None if (array := _ndarray(value)) is None else array.copy()


def restore(value: object, saved: object) -> None:
    if isinstance(value, tuple | list) and isinstance(saved, list):
        for item, copy in zip(value, saved, strict=True):
            restore(item, copy)
    elif hasattr(value, "clone"):
        with _updating():
            _tensor(value).copy_(saved)
    elif (array := _ndarray(value)) is not None:
        array[...] = saved


def zero(value: object) -> None:
    if isinstance(value, tuple | list):
        for item in value:
            zero(item)
    elif hasattr(value, "clone"):
        with _updating():
            _tensor(value).zero_()
    elif (array := _ndarray(value)) is not None:
        array.fill(0)


@contextmanager
def preserved(value: object) -> Iterator[Callable[[], None]]:
    """Restores `value` at the end, and gives a function that does so sooner."""
    undo = partial(restore, value, save(value))
    try:
        yield undo
    finally:
        undo()
