"""The kernels of PyTorch's `test_triton_kernels.py` give in a graph what they give outside one."""

import pytest
import torch
import triton
from torch.testing._internal import triton_utils as kernels
from triton.tools.tensor_descriptor import TensorDescriptor

N = 256


def _blocks(meta):
    return (triton.cdiv(N, meta["BLOCK_SIZE"]),)


def _tiles(meta):
    return triton.cdiv(16, meta["BLOCK_SIZE_X"]), triton.cdiv(16, meta["BLOCK_SIZE_Y"])


def _binary(kernel, *more):
    return lambda x, y, out: kernel[_blocks](x, y, out, N, *more)


def _described(kernel, shape, block):
    def launch(*tensors):
        descriptors = [TensorDescriptor.from_tensor(x.view(shape), block) for x in tensors]
        kernel[tuple(n // b for n, b in zip(shape, block, strict=True))](*descriptors, *block)

    return launch


_PLAIN = "sub_kernel add_kernel_with_block_ptr add_kernel_with_import cond_op_kernel"
_PLAIN += " add_kernel atomic_add_kernel add_4_times_kernel"
LAUNCHES = {
    **{name: _binary(getattr(kernels, name), 16) for name in _PLAIN.split()},
    "autotuned": _binary(kernels.add_kernel_autotuned),
    "optional": _binary(kernels.add_kernel_with_optional_param, "two", 16),
    "scaling": _binary(kernels.add_kernel_with_scaling, 1.5, 16),
    "boolean": _binary(kernels.add_kernel_with_boolean_param, True, 16),
    "tma_1d": _described(kernels.add_kernel_with_tma_1d_new_api, [N], [64]),
    "tma_2d": _described(kernels.add_kernel_with_tma_2d_new_api, [16, 16], [8, 8]),
    "device_tma": lambda x, y, out: kernels.add_kernel_on_device_tma_new_api[(2, 2)](
        x, y, out, 16, 16, None, 8
    ),
    "none_and_one": lambda x, y, out: kernels.add_kernel_with_none_param_and_equal_to_1_arg[
        _blocks
    ](x, None, out, N, 1, "one", 16),
    "order": lambda x, y, out: kernels.add_kernel_autotuned_weird_param_order[_blocks](
        in_ptr0=x, in_ptr1=y, n_elements=N, out_ptr=out
    ),
    "2d": lambda x, y, out: kernels.add_kernel_2d_autotuned[_tiles](x, y, out, 16, 16),
    "in_place": lambda x, y, out: kernels.mul2_inplace_kernel[_blocks](x, N, 16),
    "views": lambda x, y, out: kernels.mul2_kernel[(4,)](x[64:], out[128:], 64, 16),
    "twice": lambda x, y, out: kernels.add_kernel[_blocks](x, x, x, N, 16, num_warps=2),
    "indirection": lambda x, y, out: kernels.indirection_kernel[_blocks](
        x, out, N, 16, "mul2_inplace_kernel"
    ),
    "strided": lambda x, y, out: kernels.double_strided_kernel[(2, 2)](x, out, 16, 16, 8, 4),
    "mask": lambda x, y, out: kernels.masked_add_kernel_with_bool_tensor[_blocks](
        x, y, x > 0, out, N, 16
    ),
    "docstring": lambda x, y, out: kernels.kernel_with_docstring_single_quotes[(1,)](out, 4, 4),
}
if not hasattr(kernels, "masked_add_kernel_with_bool_tensor"):  # as in PyTorch 2.11
    del LAUNCHES["mask"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("launch", LAUNCHES.values(), ids=LAUNCHES)
def test_kernel(launch, dynamic):
    def function(x, y):
        launch(x, y.sin(), out := torch.zeros_like(x))
        return x, out + 1

    x, y = torch.randn(2, N, device="cuda")
    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic)
    torch.testing.assert_close(compiled(x.clone(), y), function(x.clone(), y))
