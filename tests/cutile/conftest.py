"""Launches kernels on NumPy arrays, under each target. For a GPU they are copied there and back."""

import numpy as np
import pytest

import anytile.cutile as ct
from anytile import runtime

SIMULATORS = {"interpreter": "1", "cpu": "", "cuda-threads": "cuda", "gpu": ""}


def launch_on_gpu(grid, kernel, arguments):
    import torch

    copies = {}

    def moved(x):
        if isinstance(x, tuple | list):
            return type(x)(map(moved, x))
        if not isinstance(x, np.ndarray):
            return x
        array, whole = runtime.as_array(x), x
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if id(whole) not in copies:
            host = torch.from_numpy(whole.ravel("K").view(np.uint8))
            copies[id(whole)] = host, host.cuda()
        low = copies[id(whole)][1].data_ptr()
        address, high = low + array.address - array.low, low + array.high - array.low
        return array._replace(address=address, low=low, high=high, device=0)

    ct.launch(torch.cuda.current_stream(), grid, kernel, moved(arguments))
    for host, device in copies.values():
        host.copy_(device)


@pytest.fixture(params=[*list(SIMULATORS)[:3], pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    """`run(function, *arguments, grid=...)`."""

    def run(function, *arguments, grid=(1,)):
        kernel = function if isinstance(function, ct.kernel) else ct.kernel(function)
        if request.param == "gpu":
            return launch_on_gpu(grid, kernel, arguments)
        with runtime.interpreting(SIMULATORS[request.param]):
            ct.launch(None, grid, kernel, arguments)

    return run


@ct.kernel
def apply(function: ct.Constant, inputs, shapes: ct.Constant, out, out_shape: ct.Constant):
    tiles = [ct.load(x, (0,) * x.ndim, shape) for x, shape in zip(inputs, shapes, strict=True)]
    result = function(*tiles)
    ct.static_assert((result.dtype, result.shape) == (out.dtype, out_shape), result)
    ct.store(out, (0,) * out.ndim, result)


@pytest.fixture
def check(run):
    """`check(function, *inputs, expected)`: of whole arrays as tiles, it must give `expected`."""

    def check(function, *arrays, rtol=0.0):
        *inputs, expected = map(np.asarray, arrays)
        out = np.zeros(expected.shape, expected.dtype)
        run(apply, function, tuple(inputs), tuple(x.shape for x in inputs), out, out.shape)
        if out.dtype.kind not in "biu":
            out, expected = out.astype(np.float64), expected.astype(np.float64)
            zeros = expected == 0
            assert rtol or np.array_equal(np.signbit(out[zeros]), np.signbit(expected[zeros]))
        if rtol:
            np.testing.assert_allclose(out, expected, rtol=rtol)
        else:
            np.testing.assert_array_equal(out, expected)

    return check
