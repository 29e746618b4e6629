"""`torch.library.triton_op` and `wrap_triton`.

Such an operator stays whole under `torch.compile`, as any other custom operator does. PyTorch's own
would have Inductor copy its kernels' text, without their closures and most of their globals.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar

import torch

_wants_only_shapes = ContextVar("wants_only_shapes", default=False)


class _NotLaunched:
    def __getitem__(self, grid: object) -> Callable[..., None]:
        return lambda *args, **kwargs: None


def wrap_triton(triton_kernel: object, /) -> object:
    if torch.compiler.is_dynamo_compiling():
        return triton_kernel
    return _NotLaunched() if _wants_only_shapes.get() else triton_kernel


def triton_op(name: str, fn: Callable[..., object] | None = None, /, **options: object) -> object:
    if fn is None:
        return functools.partial(triton_op, name, **options)
    operator = torch.library.custom_op(name, fn, **options)

    @operator.register_fake
    def shapes(*args: object, **kwargs: object) -> object:
        token = _wants_only_shapes.set(True)
        try:
            return fn(*args, **kwargs)
        finally:
            _wants_only_shapes.reset(token)

    return operator


def install() -> None:
    torch.library.triton_op, torch.library.wrap_triton = triton_op, wrap_triton
