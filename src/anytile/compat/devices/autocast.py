"""Gives GPU tensors CUDA's autocast, and keeps the CPU's from them.

PyTorch keeps the state of both as it always does. But it sends only real GPU tensors to CUDA's
autocast kernels, which cast no others. So a call on GPU tensors includes their dispatch key, and
the kernels are ours. They sit under composite operators too, as PyTorch's own do.
"""

import functools
import warnings
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch._C import (
    DispatchKey,
    DispatchKeySet,
    _dispatch_tls_is_dispatch_key_included,
    _dispatch_tls_set_dispatch_key_included,
    get_autocast_dtype,
    is_autocast_enabled,
)
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from anytile.compat.aliases import after_import
from anytile.compat.devices import numerics, places
from anytile.compat.devices.callers import Function, replaces, show_users
from anytile.compat.devices.modes import Args, Keywords
from anytile.compat.devices.npu import respell
from anytile.compat.devices.places import HOST, PLAIN, known

__tracebackhide__ = True

_NARROWED = """
    addbmm addmm addmv addr baddbmm bmm chain_matmul einsum linalg_multi_dot linalg_vecdot linear
    matmul mm mv prelu scaled_dot_product_attention _scaled_dot_product_flash_attention
    conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution
    _convolution gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell
"""
_WIDENED = """
    acos asin cosh erfinv exp expm1 log log10 log1p log2 pow reciprocal rsqrt sinh softplus tan
    cumprod cumsum log_softmax logsumexp prod softmax sum cdist cosine_similarity dist pdist
    frobenius_norm group_norm layer_norm linalg_matrix_norm linalg_vector_norm native_layer_norm
    norm nuclear_norm renorm rms_norm binary_cross_entropy_with_logits cosine_embedding_loss
    hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss
    multilabel_margin_loss nll_loss nll_loss2d poisson_nll_loss smooth_l1_loss soft_margin_loss
    triplet_margin_loss upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d _upsample_bicubic2d_aa
    _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d
"""
_PROMOTED = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
"""
_MATRIX_PRODUCTS = ("addmm", "baddbmm", "bmm", "einsum", "linear", "matmul", "mm")
_PRODUCTS = {
    **dict.fromkeys(_MATRIX_PRODUCTS, numerics.matrix_product),
    **dict.fromkeys(("conv1d", "conv2d"), numerics.convolution),
}
# A GPU casts these inside cuDNN's operator, which the CPU never reaches.
_RECURRENT = ("gru", "lstm", "rnn_relu", "rnn_tanh")

_CUDA_KEY = DispatchKey.AutocastCUDA
_CUDA_KEYS, _CPU_KEYS = DispatchKeySet(_CUDA_KEY), DispatchKeySet(DispatchKey.AutocastCPU)

Policy = Callable[[Args], torch.dtype | None]


def _is_eligible(value: object) -> bool:
    """What a composite operator has just computed has no mark yet, and is on the GPU."""
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return False
    on_host = places.marked(places.storage_of(value)) is HOST
    return value.dtype != torch.float64 and not on_host


def _narrow(arguments: Args) -> torch.dtype:
    return get_autocast_dtype("cuda")


def _widen(arguments: Args) -> torch.dtype | None:
    """A type that the call asks for wins."""
    return None if numerics.names_a_type(arguments) else torch.float32


def _promote(arguments: Args) -> torch.dtype | None:
    is_wide = any(
        _is_eligible(x) and x.dtype == torch.float32 for x in numerics.tensors_in(arguments)
    )
    return torch.float32 if is_wide else None


def _cast(value: object, dtype: torch.dtype) -> object:
    if isinstance(value, (list, tuple)):
        return [_cast(x, dtype) for x in value]
    is_other = isinstance(value, Tensor) and value.dtype is not dtype
    return cast(Tensor, value).to(dtype=dtype) if is_other and _is_eligible(value) else value


def _cast_and_call(
    policy: Policy, op: torch._ops.OpOverload, /, *args: object, **kwargs: object
) -> object:
    with torch._C._ExcludeDispatchKeyGuard(_CUDA_KEYS):
        if dtype := policy((*args, *kwargs.values())):
            args = tuple(_cast(x, dtype) for x in args)
            kwargs = {name: _cast(x, dtype) for name, x in kwargs.items()}
        if product := _PRODUCTS.get(op.overloadpacket.__name__):
            return product(op, args, kwargs)
        return op(*args, **kwargs)


@functools.cache
def _kernels() -> torch.library.Library:
    """They stay registered for as long as the cache holds their library."""
    library = torch.library.Library("aten", "IMPL")
    policies: dict[str, Policy] = {_NARROWED: _narrow, _WIDENED: _widen, _PROMOTED: _promote}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that PyTorch's kernels are overridden
        for names, policy in policies.items():
            for name in names.split():
                packet = getattr(torch.ops.aten, name)
                for op in (getattr(packet, overload) for overload in packet.overloads()):
                    if name in _RECURRENT or _has_autocast(op):
                        kernel = functools.partial(_cast_and_call, policy, op)
                        library.impl(op, kernel, "AutocastCUDA")
    return library


def _has_autocast(op: torch._ops.OpOverload) -> bool:
    """Some overloads are TorchScript's own, and unknown to the dispatcher."""
    is_dispatched = torch._C._dispatch_has_kernel(op.name())
    return is_dispatched and op.has_kernel_for_dispatch_key(DispatchKey.AutocastCUDA)


def call_on_the_gpu(func: Function, args: Args, kwargs: Keywords) -> object:
    if is_autocast_enabled("cpu"):
        with torch._C._ExcludeDispatchKeyGuard(_CPU_KEYS):
            return call_on_the_gpu(func, args, kwargs)
    _kernels()
    was_included = _dispatch_tls_is_dispatch_key_included(_CUDA_KEY)
    _dispatch_tls_set_dispatch_key_included(_CUDA_KEY, True)  # A guard takes twice as long.
    try:
        return func(*args, **kwargs)
    finally:
        _dispatch_tls_set_dispatch_key_included(_CUDA_KEY, was_included)


def _functions(*names: str) -> list[Function]:
    owners = torch, Tensor, functional
    return [getattr(owner, name) for owner in owners for name in names if hasattr(owner, name)]


# The usual functions that come to one operator with a policy.
POLICIES: dict[Function, Policy] = {
    **dict.fromkeys(_functions(*_MATRIX_PRODUCTS, "__matmul__"), _narrow),
    **dict.fromkeys(_functions("sum", "cumsum", "exp", "log", "pow", "rsqrt"), _widen),
    **dict.fromkeys(_functions("softmax", "log_softmax", "layer_norm", "group_norm"), _widen),
}


def _cast_marked(value: Tensor, dtype: torch.dtype) -> object:
    """The value may be anything else too."""
    if type(value) not in PLAIN or value.dtype in (dtype, torch.float64):
        return value
    is_eligible = value.is_floating_point() and known((value,)) is not HOST
    return value.to(dtype=dtype) if is_eligible else value


def can_cast_first(func: Function, args: Args, kwargs: Keywords) -> bool:
    """A large product needs its kernel, which knows the types that the processor is slow at."""
    if "out" in kwargs or is_autocast_enabled("cpu") or not is_autocast_enabled("cuda"):
        return False
    return POLICIES[func] is _widen or numerics.are_small(args, kwargs)


def cast_first(func: Function, args: Args, kwargs: Keywords) -> object:
    """Casts marked tensors before the call, which saves the dispatcher's way back into Python."""
    if dtype := POLICIES[func]((*args, *kwargs.values()) if kwargs else args):
        args = tuple([_cast_marked(x, dtype) for x in args])
        kwargs = kwargs and {name: _cast_marked(x, dtype) for name, x in kwargs.items()}
    return func(*args, **kwargs)


def _cast_inputs(
    original: Function, inputs: object, device_type: str, dtype: torch.dtype
) -> object:
    """The rule that `register_autocast` gives a custom operator."""
    if device_type != "cuda":
        return original(inputs, device_type, dtype)
    return tree_map_only(_is_eligible, lambda x: x.to(dtype), inputs)


def _checkpoint_both_states() -> None:
    """A recomputation restores the CPU's autocast, and that of one other kind of device."""
    torch.utils.checkpoint.DefaultDeviceType.set_device_type("cuda")


def _respelling(function: Function) -> Function:
    def call(*args: object, **kwargs: object) -> object:
        return function(*map(respell, args), **{name: respell(x) for name, x in kwargs.items()})

    return call


def install() -> None:
    after_import("torch.utils.checkpoint", _checkpoint_both_states)
    for module in (torch.library, torch._library.custom_ops):
        replaces(module, "_cast")(_cast_inputs)

    @replaces(torch.autocast, "__init__")
    def start(original: Function, /, *args: object, **kwargs: object) -> None:
        _respelling(original)(*args, **kwargs)

    for module, names in (
        (torch, ("is_autocast_enabled", "get_autocast_dtype")),
        (torch.amp, ("custom_fwd", "custom_bwd")),
    ):
        show_users(module, **{name: _respelling(getattr(module, name)) for name in names})
