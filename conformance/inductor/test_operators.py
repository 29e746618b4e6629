"""Each operator and type, on one seeded sample: compiled code agrees with eager code."""

import random

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from conformance.suite import is_on_gpu

DEVICE = "cuda" if is_on_gpu() else "cpu"
# The absolute and the relative tolerance. Inductor's reductions and maths are not PyTorch's.
TOLERANCES = {
    torch.float64: (1e-7, 1e-7),
    torch.float32: (1e-4, 1e-4),
    torch.float16: (2e-3, 2e-3),
    torch.bfloat16: (2e-2, 2e-2),
}
DTYPES = (*TOLERANCES, torch.int32, torch.int64, torch.bool)
CASES = {
    f"{op.full_name}-{str(dtype).removeprefix('torch.')}": (op, dtype)
    for op in op_db
    for dtype in DTYPES
    if op.supports_dtype(dtype, DEVICE)
}


def _sample(op, dtype, has_gradients):
    """One of the larger half, as many of the others are empty or have one element."""
    torch.manual_seed(0)
    samples = list(op.sample_inputs(DEVICE, dtype, requires_grad=has_gradients))
    if not samples:
        pytest.skip("PyTorch has no sample")
    samples.sort(key=lambda x: -sum(y.numel() for y in _tensors((x.input, x.args))))
    sample = random.Random(op.full_name).choice(samples[: -(-len(samples) // 2)])
    return (sample.input, *sample.args), sample.kwargs


def _tensors(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def _results(function, arguments, widens=False):
    """With the gradients. Inductor computes 16-bit floats in 32 bits, and so does the reference."""

    def copy(x):
        is_narrow = widens and x.dtype in (torch.float16, torch.bfloat16)
        return (x.detach().float() if is_narrow else x.detach().clone()).requires_grad_(
            x.requires_grad
        )

    args, kwargs = tree_map_only(torch.Tensor, copy, arguments)
    torch.manual_seed(1)
    results = _tensors(function(*args, **kwargs))
    inputs, outputs = ([x for x in _tensors(xs) if x.requires_grad] for xs in (args, results))
    if inputs and outputs:
        weights = [torch.arange(x.numel()).cos().view(x.shape).to(x) for x in outputs]
        results += torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)
    return results


def _agree(actual, expected):
    for x, y in zip(actual, expected, strict=True):
        absolute, relative = TOLERANCES.get(x.real.dtype, (0, 0))
        torch.testing.assert_close(x, y.to(x.dtype), atol=absolute, rtol=relative, equal_nan=True)


def _check(compiled, op, arguments):
    actual = _results(compiled, arguments)
    try:
        _agree(actual, _results(op, arguments))
    except AssertionError:
        _agree(actual, _results(op, arguments, widens=True))


@pytest.mark.parametrize(("op", "dtype"), CASES.values(), ids=CASES)
def test_operator(op, dtype):
    has_gradients = dtype is torch.float32 and dtype in op.supported_backward_dtypes(DEVICE)
    arguments = _sample(op, dtype, has_gradients and op.supports_autograd)

    def call(*args, **kwargs):
        return op.op(*args, **kwargs)

    try:
        _check(torch.compile(call), call, arguments)
    except Exception:
        # This back end takes Inductor's decompositions, and runs them with no kernel of ours.
        try:
            _check(torch.compile(call, backend="aot_eager_decomp_partition"), call, arguments)
        except Exception:
            pytest.skip("PyTorch fails it before any kernel is written")
        raise
