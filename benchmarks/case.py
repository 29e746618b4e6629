"""A benchmark case, and the check of its outputs against float64."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Call = Callable[[], Any]

# An element's error, over its exact size plus that of a typical element. Integers must be exact.
_TOLERANCES = {
    torch.float32: 1e-4,
    torch.float16: 4e-3,
    torch.bfloat16: 1e-2,
    torch.float8_e4m3fn: 2**-4,
}


@dataclass
class Case:
    kernel: Call
    torch: Call
    agrees: Callable[[], bool]
    bytes: int = 0  # least memory traffic, for a memory-bound case
    flops: int = 0  # arithmetic, for a compute-bound case
    numpy: Call | None = None


# A suite names each case before it makes the inputs, so that a worker can skip it for nothing.
Cases = Iterator[tuple[str, Callable[[], Case]]]


def label(*parts: object) -> str:
    return " ".join(str(part).removeprefix("torch.") for part in parts if part != "")


def is_close(got: Tensor, exact: Tensor, tolerance: float | None = None) -> bool:
    """Holds every element to the tolerance: a norm over millions would hide a few wrong ones."""
    if tolerance is None:
        tolerance = _TOLERANCES[got.dtype] if got.is_floating_point() else 0
    exact = exact.double()
    row_size = exact.norm(dim=-1, keepdim=True) / exact.shape[-1] ** 0.5
    typical = row_size.clamp(min=row_size.square().mean().sqrt())
    error = got.to(torch.float64, copy=True).sub_(exact).abs_()
    return got.shape == exact.shape and bool((error <= (exact.abs() + typical) * tolerance).all())


def against_float64(
    kernel: Call,
    outputs: Sequence[Tensor],
    reference: Callable[..., Any],
    inputs: Sequence[Tensor],
    tolerance: float | None = None,
) -> Callable[[], bool]:
    """A check that the kernel, over poisoned outputs, gives `reference(*inputs)` in float64."""

    def agrees() -> bool:
        exact = reference(*(x.double() if x.is_floating_point() else x for x in inputs))
        for output in outputs:
            if not any(output is x for x in inputs):
                output.view(torch.uint8).fill_(0xFF)
        kernel()
        pairs = zip(outputs, [exact] if isinstance(exact, Tensor) else exact, strict=True)
        return all(is_close(got, want, tolerance) for got, want in pairs)

    return agrees


def by_head(reference: Callable[..., Any]) -> Callable[..., list[Tensor]]:
    """Applies it to one head at a time, as all heads' scores in float64 would fill the memory."""

    def run(*inputs: Tensor) -> list[Tensor]:
        heads = [reference(*head) for head in zip(*(x.split(1, 1) for x in inputs), strict=True)]
        outputs = [heads] if isinstance(heads[0], Tensor) else zip(*heads, strict=True)
        return [torch.cat(parts, 1) for parts in outputs]

    return run
