"""Follows the input through PyTorch's operations and the kernels, one storage at a time.

PyTorch may make, move, convert and scale data. Anything else that it does to the input is
arithmetic that belongs in a kernel, and is a fault if it reaches the result.
"""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from anytile import ir
from anytile.judge.child.launches import Arguments, Launch, is_tuning, storages_of, summarise
from anytile.judge.child.loading import users_line
from anytile.judge.messages import Origin

_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# These take only a shape and a type from their first argument.
_MAKERS = _UNINITIALISED | {
    *("zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
    *("new_zeros", "new_ones", "new_full", "zero", "fill", "copy"),
}
_MOVERS = {
    *("clone", "_to_copy", "_unsafe_view", "resize", "set", "cat", "stack", "repeat", "flip"),
    *("constant_pad_nd", "replication_pad1d", "replication_pad2d", "roll", "where", "masked_fill"),
    *("index", "index_select", "index_fill", "gather", "take", "slice_scatter", "select_scatter"),
    *("t", "transpose", "squeeze", "unsqueeze", "as_strided", "unsafe_split"),
}
_SCATTERS = {"index_put", "_index_put_impl", "scatter"}  # which move, unless told to combine
_SCALERS = {"mul", "div", "add", "sub", "neg"}  # which move, if only one operand is data
_REORDERERS = _SCATTERS | {
    *("index", "index_select", "index_copy", "gather", "take", "stack"),
    *("t_copy", "transpose_copy", "permute_copy", "as_strided_copy"),
}


def join(origins: Iterable[Origin]) -> Origin:
    found = list(origins)
    computed = next((x.computed for x in found if x.computed), None)
    return Origin(any(x.from_input for x in found), any(x.by_kernel for x in found), computed)


def address_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else id(tensor)


def _tensors(values: Iterable[object]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _moves(
    name: str, args: Sequence[object], kwargs: dict[str, object], data_operands: int
) -> bool:
    if name in _SCATTERS:
        return not (any(x is True for x in args[3:4]) or kwargs.get("reduce"))
    if name in _SCALERS:
        return data_operands == 1
    return name in _MAKERS or name in _MOVERS or name.endswith("_copy")


def _reorders(name: str, tensors: Iterable[torch.Tensor]) -> bool:
    """A transposed view moves nothing, until it is copied from or to."""

    def is_permuted(tensor: torch.Tensor) -> bool:
        strides = [
            x for x, size in zip(tensor.stride(), tensor.shape, strict=True) if x and size > 1
        ]
        return strides != sorted(strides, reverse=True)

    return name in _REORDERERS or any(is_permuted(x) for x in tensors if x.layout is torch.strided)


def _backend_of(tensor: torch.Tensor) -> torch.DispatchKeySet:
    return torch.DispatchKeySet(torch.DispatchKey.CUDA if tensor.is_cuda else torch.DispatchKey.CPU)


class Provenance(TorchDispatchMode):
    """With `keeps_memory`, nothing is freed, so that the launches can be replayed.

    With `keeps_order`, to reorder the data counts as arithmetic.
    """

    def __init__(
        self, inputs: Iterable[torch.Tensor], keeps_memory: bool, keeps_order: bool
    ) -> None:
        super().__init__()
        self.launches: list[Launch] = []
        self._origins: dict[int, Origin] = {}
        self._keeps_memory, self._keeps_order = keeps_memory, keeps_order
        self._kept: list[object] = []
        for tensor in inputs:
            self._mark(tensor, Origin(from_input=True))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation imports `torch._dynamo`, which takes seconds."""
        return False

    def __getitem__(self, address: int) -> Origin:
        return self._origins.get(address, Origin())

    def note_launch(self, function: ir.Function, grid: Sequence[int], arguments: Arguments) -> None:
        summary, lows = summarise(function), storages_of(arguments)
        sources = {i: self[lows[i]] for i in summary.read}
        inputs = {i for i, x in sources.items() if x.from_input and not x.by_kernel}
        self.launches.append(Launch(summary, grid, arguments, inputs, is_tuning()))
        source = join(sources.values())
        made = source._replace(by_kernel=source.from_input)
        for address in (lows[i] for i in summary.written):
            self._origins[address] = join([made, self[address]])

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        # An operation that is made of others is followed inside. Those of PyTorch arrive whole
        # only under `inference_mode`.
        if func.namespace != "aten" and (tensor := next(_tensors(args), None)) is not None:
            with self:
                return func.redispatch(_backend_of(tensor), *args, **kwargs)
        if func.has_kernel_for_dispatch_key(_COMPOSITE):
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        result = func(*args, **kwargs)
        if not func.is_view:
            with torch._C.DisableTorchFunction():
                self._note_operation(func, args, kwargs, result)
        return result

    def _note_operation(
        self, func: OpOverload, args: Sequence[object], kwargs: dict[str, object], result: object
    ) -> None:
        name = func.overloadpacket.__name__.removesuffix("_").removeprefix("_foreach_")
        if name in _UNINITIALISED and torch.is_floating_point(made := cast(torch.Tensor, result)):
            made.fill_(torch.nan)  # Fresh memory is often zero, which would hide a missing fill.
        given = dict(zip((x.name for x in func._schema.arguments), args, strict=False)) | kwargs
        changed = [x for x in func._schema.arguments if x.alias_info and x.alias_info.is_write]
        for argument in changed:
            if argument.is_out:
                del given[argument.name]
        operands = [*_tensors([*given.values()][1 if name in _MAKERS else 0 :])]
        sources = [self[address_of(tensor)] for tensor in operands]
        source, data_operands = join(sources), sum(x.from_input for x in sources)
        targets = [*_tensors([result, *(given.get(x.name, kwargs.get(x.name)) for x in changed)])]
        if data_operands and not source.computed:
            is_reordered = self._keeps_order and _reorders(name, [*operands, *targets])
            if is_reordered or not _moves(name, args, kwargs, data_operands):
                source = source._replace(computed=(name, users_line()))
        for tensor in targets:
            self._mark(tensor, source)

    def _mark(self, tensor: torch.Tensor, origin: Origin) -> None:
        address, owner = address_of(tensor), tensor
        if tensor.layout is torch.strided:
            if not tensor.numel():
                return
            if tensor.nbytes < (owner := tensor.untyped_storage()).nbytes():
                # The rest keeps its history, but a kernel is no longer the last to have written.
                origin = join([origin, self[address]._replace(by_kernel=False)])
        if address not in self._origins:
            weakref.finalize(owner, self._origins.pop, address, None)
        self._origins[address] = origin
        if self._keeps_memory:
            self._kept.append(owner)
