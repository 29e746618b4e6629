"""Kernels as custom operators, in a function that `torch.compile` takes whole.

anytile run examples/compiled.py       # on the CPU
anytile run examples/compiled.py cuda  # on a GPU, where anytile compiles Inductor's kernels too
"""

import sys

import torch
from kernels import AXPY


@torch.library.custom_op("examples::axpy", mutates_args=())
def axpy(language: str, a: float, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    AXPY[language](a, x.contiguous(), y.contiguous(), out := x.new_empty(x.shape))
    return out


@axpy.register_fake
def _(language, a, x, y):
    return x.new_empty(x.shape)


def _remember(ctx, inputs, output):
    ctx.language, ctx.a = inputs[:2]


def _backward(ctx, gradient):
    return None, None, axpy(ctx.language, ctx.a, gradient, torch.zeros_like(gradient)), gradient


axpy.register_autograd(_backward, setup_context=_remember)


def model(operator, x):
    y = x
    for language in AXPY:
        y = operator(language, 0.5, x.sin(), y)
    return y * y


def main(device="cpu", backend="inductor"):
    x = torch.linspace(-2, 2, 1024, device=device, requires_grad=True)
    ours = torch.compile(lambda x: model(axpy, x), backend=backend, fullgraph=True)(x)
    theirs = model(lambda _, a, x, y: a * x + y, x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*[torch.autograd.grad(y.sum(), x) for y in (ours, theirs)])
    print(f"{backend} on {x.device}: values and gradients match PyTorch's")


if __name__ == "__main__":
    main(*sys.argv[1:])
