"""Casts through a whole launch, from Triton's `cast` to the stored bits."""

import numpy as np
import pytest
import torch

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import ir, runtime
from tests.support import casts


@triton.jit
def convert(x_ptr, out_ptr, n, ROUNDING: tl.constexpr):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    y = tl.cast(tl.load(x_ptr + i, i < n), out_ptr.dtype.element_ty, fp_downcast_rounding=ROUNDING)
    tl.store(out_ptr + i, y, i < n)


def check(source, targets, device):
    x = casts.sources(source.numpy)
    given = torch.from_numpy(x.view(np.uint8).copy()).to(device)
    for to in targets:
        narrows = source.is_float and to.is_float and to.bits < source.bits
        for mode, rounding in (
            {"rtne": "nearest", "rtz": "zero"}.items() if narrows else [(None, "nearest")]
        ):
            out = torch.empty(len(x) * to.size, dtype=torch.uint8, device=device)
            arrays = [
                runtime.as_array(a)._replace(dtype=d) for a, d in ((given, source), (out, to))
            ]
            convert[(triton.cdiv(len(x), 1024),)](*arrays, len(x), mode)
            wanted = x if to is source else casts.expected(x, to.numpy, rounding)
            casts.assert_same(out.cpu().numpy().view(to.numpy), wanted, x, label=f"{to} {mode}")


@pytest.mark.parametrize("source", ir.FLOATS, ids=str)
def test_between_floats(source):
    check(source, ir.FLOATS, "cpu")


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.long), pytest.param("cuda", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize("source", ir.DTYPES, ids=str)
def test_between_all_types(source, device):
    check(source, ir.DTYPES, device)
