"""The cost of a launch, measured with a kernel that has next to no work."""

from functools import partial

import torch

from benchmarks.case import Case, Cases, against_float64
from benchmarks.workloads.triton_kernels import add


def _tiny_add(device: str, as_views: bool) -> Case:
    rows = torch.randn(4, 32, device=device)
    x, y, out, ref = rows if as_views else (row.clone() for row in rows)

    def kernel() -> None:
        add[(1,)](x, y, out, 32, 32)

    agrees = against_float64(kernel, [out], torch.add, [x, y])
    return Case(kernel, lambda: torch.add(x, y, out=ref), agrees)


def cases(device: str, shrink: int) -> Cases:
    yield "separate tensors", partial(_tiny_add, device, as_views=False)
    yield "views of one storage", partial(_tiny_add, device, as_views=True)
