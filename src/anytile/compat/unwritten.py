"""Under the checker, follows the memory of `torch.empty` and its kin through PyTorch's operators.

`check/unwritten.py` says how such memory is known. An operator that only moves elements passes them
on unwritten, and one that computes with them is a finding. This is imported only once PyTorch is.
"""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch._C import DispatchKey
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from anytile import check
from anytile.check import unwritten
from anytile.check.callers import users_line
from anytile.check.extents import Argument
from anytile.check.unwritten import Allocation

__tracebackhide__ = True

_ALLOCATORS = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
}
# Every pointwise operator and reduction computes too, except for `_MOVERS`.
_COMPUTING = {
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "bincount", "histc", "multinomial"),
    *("mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "addbmm", "_scaled_mm", "_int_mm"),
    *("sort", "topk", "kthvalue", "median", "_unique2", "unique_dim", "unique_consecutive"),
    *("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp", "_softmax", "_log_softmax"),
    *("native_layer_norm", "native_group_norm", "convolution", "mse_loss", "floor_divide"),
    *("_scaled_dot_product_flash_attention_for_cpu", "_fused_rms_norm", "native_batch_norm"),
    *("trace", "dist", "_cdist_forward", "_euclidean_dist", "_pdist_forward", "vdot", "addr"),
    *("glu", "hardswish", "log_sigmoid_forward", "_prelu_kernel", "renorm", "mode", "nanmedian"),
    *("smooth_l1_loss", "huber_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"),
    *("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
    *("max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d"),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d", "upsample_trilinear3d"),
    *("_fft_r2c", "_fft_c2r", "_fft_c2c", "_linalg_det", "linalg_inv_ex", "_linalg_svd"),
    *("linalg_qr", "_linalg_solve_ex", "linalg_cross", "isin", "searchsorted", "bucketize"),
}
_MOVERS = {"clone", "copy", "fill", "masked_fill", "where", "zero"}
_CONVERSIONS = {"_to_copy": "self", "copy": "src"}  # with the parameter that has the source
_DECIDING = ("index", "indices", "mask", "condition")  # parameters that even a move uses
_SHOWING = {"tolist": "tolist", "numpy": "numpy", "__repr__": "print"}


def _tensors(values: Iterable[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _is_plain(x: Tensor) -> bool:
    """Whether its elements simply lie at its address."""
    keys = torch._C._dispatch_keys(x)
    is_wrapper = keys.has(DispatchKey.Python) or keys.has(DispatchKey.Functionalize)
    return keys.has(DispatchKey.CPU) and not is_wrapper and torch._C._has_storage(x)


def _span(x: Tensor) -> tuple[int, int]:
    storage = x.untyped_storage()
    return storage.data_ptr(), storage.nbytes()


def _array(x: Tensor) -> Argument:
    return Argument(x.data_ptr(), True, tuple(x.shape), x.stride(), x.itemsize)


def _allocation_of(x: Tensor) -> Allocation | None:
    return unwritten.allocation_in(*_span(x)) if x.numel() and _is_plain(x) else None


def _unwritten_in(x: Tensor) -> NDArray[np.bool_]:
    return unwritten.elements_of(_array(x), x.is_floating_point(), sum(_span(x)))


def _follow(x: Tensor, allocation: Allocation) -> None:
    address, unit = _span(x)[0], unwritten.unit_of(x.itemsize, x.is_floating_point())
    if address not in unwritten.allocations:
        weakref.finalize(x.untyped_storage(), unwritten.allocations.pop, address, None)
    unwritten.allocations[address] = replace(allocation, unit=unit, written=0)


def _allocate(x: Tensor) -> None:
    if _is_plain(x) and 0 < _span(x)[1] <= unwritten.LARGEST:
        unwritten.fill(*_span(x))
        _follow(x, Allocation(users_line()))


def _use(x: Tensor, allocation: Allocation, operator: str) -> None:
    if not (count := int((elements := _unwritten_in(x)).sum())):
        return
    index = tuple(map(int, np.unravel_index(elements.argmax(), elements.shape)))
    np.copyto(_array(x).elements(), 0, where=elements)
    message = f"`{operator}` uses a tensor of which nothing has written "
    if count == elements.size:
        message += "any element"
    else:
        message += f"{count:,} of the {elements.size:,} elements, from {list(index)}"
    related, remark = allocation.location, "it is allocated here"
    if allocation.kernel:
        related = allocation.launch
        remark = f"this launch was the last to write to it. It was {allocation.source}"
    finding = check.Finding("unwritten", message, users_line(), allocation.hint, rule="pytorch")
    check.record(replace(finding, index=index, related=related, related_message=remark))


def _corner(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x[tuple(slice(size) for size in shape[: x.ndim])]


def _accumulated(name: str, given: Mapping[str, object]) -> Iterator[Tensor]:
    """Only some of `self` is used, so it is at fault only if none of it is written."""
    if name in ("index_add", "index_reduce"):
        yield cast(Tensor, given["source"])
    elif name in ("scatter_add", "scatter_reduce"):
        yield _corner(cast(Tensor, given["src"]), cast(Tensor, given["index"]).shape)
    elif name in ("index_put", "_index_put_impl") and given.get("accumulate"):
        yield cast(Tensor, given["values"])
    else:
        return
    total = cast(Tensor, given["self"])
    if given.get("include_self", True) and _allocation_of(total) and _unwritten_in(total).all():
        yield total


def _used(operator: OpOverload, name: str, given: Mapping[str, object]) -> Iterator[Tensor]:
    tags = {tag.name for tag in operator.tags}
    is_arithmetic = bool(tags & {"pointwise", "reduction"}) or name.startswith("_foreach_")
    computes = name in _COMPUTING or (
        is_arithmetic and name.removeprefix("_foreach_") not in _MOVERS
    )
    yield from _accumulated(name, given)
    for parameter in operator._schema.arguments:
        is_ignored = parameter.is_out or (parameter.name == "self" and given.get("beta") == 0)
        if (computes and not is_ignored) or parameter.name in _DECIDING:
            yield from _tensors([given.get(parameter.name)])


def _convert(source: object, result: object) -> None:
    """A change of type loses the poison, so this puts it back."""
    assert isinstance(source, Tensor) and isinstance(result, Tensor)
    if source.dtype != result.dtype and _allocation_of(source):
        unwritten.mark(_array(result), _unwritten_in(source))


def _inherit(x: Tensor, sources: Sequence[Allocation]) -> None:
    """Following a storage anew means scanning it again, so a write to a slice is tested first."""
    address, size = _span(x)
    others = [each for each in sources if each is not unwritten.allocations.get(address)]
    if others and (x.nbytes >= size or _unwritten_in(x).any()):
        _follow(x, others[0])


class Following(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` would compile nothing."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operator imports `torch._dynamo`, which takes seconds."""
        return False

    def __torch_dispatch__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if types or not isinstance(func, OpOverload):
            return func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            tensors = list(_tensors([*args, *kwargs.values()]))
            if func.namespace == "aten":
                return self._run(func, args, kwargs, tensors)
            is_on_cpu = bool(tensors) and all(map(_is_plain, tensors))
        if not is_on_cpu:
            return func(*args, **kwargs)
        with self:  # A custom operator is followed inside.
            return func.redispatch(torch.DispatchKeySet(DispatchKey.CPU), *args, **kwargs)

    def _run(
        self,
        func: OpOverload,
        args: Sequence[object],
        kwargs: dict[str, object],
        tensors: list[Tensor],
    ) -> object:
        name = func.overloadpacket.__name__.removesuffix("_")
        if name in _ALLOCATORS:
            result = func(*args, **kwargs)
            if "out" not in kwargs:
                _allocate(cast(Tensor, result))
            return result
        sources = list(filter(None, map(_allocation_of, tensors))) if unwritten.allocations else []
        if not sources or not all(map(_is_plain, tensors)):
            return func(*args, **kwargs)
        has_kernel = func.has_kernel_for_dispatch_key
        if has_kernel(DispatchKey.CompositeImplicitAutograd) and not has_kernel(DispatchKey.CPU):
            with self:  # It is made of others, and arrives whole under `inference_mode`.
                return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if func.is_view:
            return func(*args, **kwargs)
        given = dict(zip((x.name for x in func._schema.arguments), args, strict=False)) | kwargs
        for x in _used(func, name, given):
            if allocation := _allocation_of(x):
                _use(x, allocation, "item" if name == "_local_scalar_dense" else name.lstrip("_"))
        result = func(*args, **kwargs)
        for x in _tensors([result]):
            if x.numel() and _is_plain(x):
                if name in _CONVERSIONS:
                    _convert(given[_CONVERSIONS[name]], x)
                _inherit(x, sources)
        return result


def _showing(method: Callable[..., object], name: str) -> Callable[..., object]:
    """These pass no operator. Memory that no kernel has had may be on its way to be filled."""

    @functools.wraps(method)
    def show(x: Tensor, *args: object, **kwargs: object) -> object:
        if not torch.compiler.is_dynamo_compiling() and unwritten.allocations:
            with torch._C.DisableTorchFunction():
                if (allocation := _allocation_of(x)) and allocation.kernel:
                    _use(x, allocation, name)
        return method(x, *args, **kwargs)

    return show


@functools.cache  # PyTorch 2.10 frees a mode that only its stack holds, when a tensor is printed.
def following() -> Following:
    """The mode, which `torch.compile` is told not to trace."""
    skip = eval_frame._FrameAction.SKIP
    code = Following.__torch_dispatch__.__code__
    eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(skip, skip))
    return Following()


def install() -> None:
    for method, name in _SHOWING.items():
        setattr(Tensor, method, _showing(getattr(Tensor, method), name))
    following().__enter__()
