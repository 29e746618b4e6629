"""Runs kernels under each target, with buffers as SSA tiles where they can be, and as scratch."""

import numpy as np
import pytest

from anytile import runtime, tilelang

_GPU = pytest.param("gpu", marks=pytest.mark.gpu)
_SIMULATORS = {"interpreter": "1", "cpu": "", "cuda-threads": "cuda", "gpu": ""}


@pytest.fixture(params=["interpreter", "cpu", "cuda-threads", _GPU])
def target(request):
    with runtime.interpreting(_SIMULATORS[request.param]):
        yield request.param


@pytest.fixture(params=["tiles", "scratch"])
def run(request, target):
    """`run(function, *arguments)` updates NumPy arrays in place, and gives the last argument."""

    def call(function, *arguments):
        configs = {"anytile.force_scratch": request.param == "scratch"}
        kernel = tilelang.compile(function, pass_configs=configs)
        if target == "gpu":
            _call_on_gpu(kernel, arguments)
        else:
            kernel(*arguments)
        return arguments[-1]

    return call


def _call_on_gpu(kernel, arguments):
    import torch

    def moved(x):
        data = torch.from_numpy(x.reshape(-1).view(np.uint8)).cuda()
        return data.view(getattr(torch, x.dtype.name)).view(x.shape)

    arrays = {id(x): (x, moved(x)) for x in arguments if isinstance(x, np.ndarray)}
    kernel(*(arrays[id(x)][1] if id(x) in arrays else x for x in arguments))
    for x, tensor in arrays.values():
        x[...] = tensor.view(-1).view(torch.uint8).cpu().numpy().view(x.dtype).reshape(x.shape)
