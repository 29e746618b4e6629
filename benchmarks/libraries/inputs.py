"""Makes the cases' inputs, and imports their libraries."""

import importlib
from collections.abc import Callable, Iterable
from types import ModuleType

import torch
from torch import Tensor

from benchmarks.case import Call
from benchmarks.libraries import card
from benchmarks.libraries.case import Setup

F16, BF16, F32, FP8 = torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn

setup = Setup()  # of this process, which runs one case


def library(name: str) -> ModuleType:
    with card.released():
        return importlib.import_module(name)


def size(n: int, least: int = 1) -> int:
    return max(n // setup.shrink, least)


def normal(*shape: int, dtype: torch.dtype = BF16, scale: float = 1.0) -> Tensor:
    return torch.randn(*shape, device="cuda").mul_(scale).to(dtype)


def integers(values: Tensor | Iterable[int]) -> Tensor:
    return torch.as_tensor(values).to(torch.int32).cuda()


def sequence(
    heads: int = 16,
    width: int = 128,
    batch: int = 4,
    length: int = 4096,
    dtype: torch.dtype = BF16,
    scale: float = 1.0,
) -> Tensor:
    """With no `width`, it has one number for each head."""
    shape = size(batch), size(length, 128), size(heads), *[width] * bool(width)
    return normal(*shape, dtype=dtype, scale=scale)


def decay(width: int = 0, batch: int = 4, length: int = 4096) -> Tensor:
    logits = sequence(width=width, batch=batch, length=length, dtype=F32)
    return torch.nn.functional.logsigmoid(logits + 3)


def with_gradients(function: Callable[..., Tensor | tuple[Tensor, ...]], *given: Tensor) -> Call:
    """A call that runs forward and backward, and gives the output and every gradient."""
    arguments = [x.detach().requires_grad_(x.is_floating_point()) for x in given]
    leaves, seeds = [x for x in arguments if x.requires_grad], list[Tensor]()

    def call() -> tuple[Tensor, ...]:
        output = function(*arguments)
        output = output[0] if isinstance(output, tuple) else output
        if not seeds:
            generator = torch.Generator(output.device).manual_seed(1)
            seeds.append(torch.empty_like(output).normal_(generator=generator))
        return output, *torch.autograd.grad(output, leaves, seeds)

    return call


def together(*calls: Call) -> Call:
    return lambda: [call() for call in calls]


def indices(bound: int, *shape: int) -> Tensor:
    return torch.randint(bound, shape).cuda()
