"""CUDA graphs for a machine with no GPU, by record and replay.

As on a card, a capture runs no GPU work. It allocates each result, and lists the operators and the
launches. A replay runs that list on the same memory, and none of the host code between its items.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

import torch
from torch import Tensor
from torch._C import DisableTorchFunction, DispatchKey, DispatchKeySet
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from anytile.compat.devices import dispatch, generators, places, streams
from anytile.compat.devices.modes import Args, Keywords
from anytile.compat.devices.places import HOST
from anytile.errors import DeviceError, NeedsGpuError

if TYPE_CHECKING:
    from anytile.runtime import context

__tracebackhide__ = True

Step = Callable[[], object]

_TO_KERNEL = DispatchKeySet(DispatchKey.CPU)
_TO_ROUTER = DispatchKeySet(DispatchKey.BackendSelect) | _TO_KERNEL
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_META = torch.device("meta")
_pools = itertools.count(1)


def _tensors_in(*values: object) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]


def _place_of(operands: Sequence[object]) -> torch.device:
    marks = (places.marked(places.storage_of(x)) for x in _tensors_in(operands))
    return next((mark for mark in marks if mark and mark is not HOST), places.default.place)


def _unwritten_like(x: Tensor, device: torch.device) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def _allocate_results(op: OpOverload, args: Args, kwargs: Keywords) -> object:
    """What `op` would give, with nothing written."""
    given = {id(x): (x, _unwritten_like(x, _META)) for x in _tensors_in(args, kwargs)}
    args, kwargs = tree_map_only(Tensor, lambda x: given[id(x)][1], (args, kwargs))
    if any(formal.name == "device" and formal.kwarg_only for formal in op._schema.arguments):
        kwargs["device"] = _META
    try:
        results = op(*args, **kwargs)
    except NotImplementedError as error:
        raise NeedsGpuError(f"a CUDA graph cannot capture `{op}` on a CPU") from error
    for x, meta in given.values():
        if x.shape != meta.shape:
            x.resize_(meta.shape)  # It was given as `out`.
    real = {id(meta): x for x, meta in given.values()}
    return tree_map_only(
        Tensor, lambda x: real[id(x)] if id(x) in real else _unwritten_like(x, HOST), results
    )


def _replay(
    op: OpOverload, place: torch.device, args: Args, kwargs: Keywords, results: list[Tensor]
) -> None:
    with places.defaulting_to(place):
        if torch.Tag.nondeterministic_seeded in op.tags:
            made = generators.draw_at(place, op, *args, **kwargs)
        else:
            made = op(*args, **kwargs)
    for result, value in zip(results, _tensors_in(made), strict=True):
        if result.data_ptr() != value.data_ptr():
            # A result that the caller never sees, as of `batch_norm`, may differ in size on a CPU.
            result.resize_(value.shape).copy_(value)


def _is_bookkeeping(op: OpOverload) -> bool:
    is_view = op.is_view or torch.Tag.inplace_view in op.tags
    return is_view or op.overloadpacket.__name__ in _ALLOCATIONS or op.namespace == "profiler"


def _needs_values(op: OpOverload, args: Args) -> bool:
    if op is torch.ops.aten.index.Tensor:
        return any(x.dtype in (torch.bool, torch.uint8) for x in _tensors_in(args[1]))
    return torch.Tag.data_dependent_output in op.tags


def _refuse_optimizer(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Its count of steps would stay on the host, and no replay would raise it."""
    if "capturable" in optimizer.defaults:
        raise NeedsGpuError(f"a CUDA graph cannot capture {type(optimizer).__name__} on a CPU")


class _Capture(TorchDispatchMode):
    """It is on in the one thread that captures."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.arrays: list[object] = []  # A launch knows only their addresses.

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Args = (), kwargs: Keywords | None = None
    ) -> object:
        kwargs = kwargs or {}
        # The Python code of a custom operator is host code too.
        if (is_routed := dispatch.is_routed(op.name())) or op.name() in OPDEFS:
            with self:
                return op.redispatch(_TO_ROUTER if is_routed else _TO_KERNEL, *args, **kwargs)
        with DisableTorchFunction():
            if (place := _place_of((args, kwargs))) is HOST:
                return op(*args, **kwargs)
            if dispatch.has_kernel(op.name(), "CompositeImplicitAutograd"):
                with self:  # Inference mode leaves `reshape` whole, which may or may not copy.
                    return op.decompose(*args, **kwargs)
            if _is_bookkeeping(op):
                return op(*args, **kwargs)
            if _needs_values(op, args):
                places.refuse_read(str(op))
            results = _allocate_results(op, args, kwargs)
            # These keep their shapes, whatever becomes of the program's tensors.
            kept = tree_map_only(Tensor, lambda x: x.data, (args, kwargs, _tensors_in(results)))
        self.steps.append(functools.partial(_replay, op, place, *kept))
        return results

    def inspect(
        self,
        variant: object,
        sizes: context.Sizes,
        arrays: Sequence[object],
        words: Sequence[float],
        bind: context.Binder,
    ) -> context.Binder:
        if _place_of(arrays) is HOST:
            return bind
        with DisableTorchFunction():
            self.arrays += [x.untyped_storage() if isinstance(x, Tensor) else x for x in arrays]
        return lambda *words: functools.partial(self._start, bind(*words))

    def refuse_trials(
        self, variant: context.Traced, sizes: context.Sizes, make: Callable[[], context.Binder]
    ) -> context.Binder:
        """A tuner's launches are not inspected, and would run at once."""
        from anytile.runtime import context

        bind = make()

        def start(words: Sequence[float], stream: int) -> None:
            if _thread.capture is self and not context.current.inspector:
                raise DeviceError(
                    f"{variant.function.name} cannot be tuned while a CUDA graph is captured",
                    hint="a GPU would refuse this too; launch it once before the capture",
                )
            bind(*words)(stream)

        return lambda *words: functools.partial(start, words)

    def _start(self, start: context.Start, stream: int) -> None:
        if _thread.capture is self:
            self.steps.append(functools.partial(start, stream))
        else:
            start(stream)


class _Thread(threading.local):
    capture: _Capture | None = None


_thread = _Thread()


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._scope = contextlib.ExitStack()
        self._pool = graph_pool_handle()
        self._steps: list[Step] | None = None
        self._arrays: list[object] = []

    def capture_begin(self, pool: object = None, *args: object, **kwargs: object) -> None:
        from anytile.runtime import context  # It brings the compiler, which a program may not need.

        if _thread.capture or self._steps is not None:
            raise DeviceError("a CUDA graph captures once, and not within another's capture")
        if context.current.mode is context.Mode.CHECKER or context.current.inspector:
            raise NeedsGpuError("a CUDA graph cannot be captured while launches are inspected")
        places.announce()
        _thread.capture = capture = _Capture()
        places.gpu.is_capturing = True
        self._scope.enter_context(capture)
        self._scope.enter_context(context.watching(capture.refuse_trials))
        self._scope.enter_context(context.inspecting(capture.inspect))
        self._scope.enter_context(register_optimizer_step_pre_hook(_refuse_optimizer))

    def capture_end(self) -> None:
        if not (capture := _thread.capture):
            raise DeviceError("no CUDA graph is being captured")
        self._scope.close()
        _thread.capture, places.gpu.is_capturing = None, False
        # Launchers remember the capture, which must not keep the graph's memory alive.
        self._steps, self._arrays = capture.steps, capture.arrays
        capture.steps, capture.arrays = [], []

    def replay(self) -> None:
        if self._steps is None:
            raise DeviceError("a CUDA graph cannot be replayed before it is captured")
        if _thread.capture:
            raise DeviceError("a CUDA graph cannot be replayed within a capture")
        with DisableTorchFunction(), torch._C._DisableAutocast(), torch.inference_mode():
            for step in self._steps:
                step()

    def reset(self) -> None:
        self._steps, self._arrays = None, []

    def pool(self) -> tuple[int, int]:
        return self._pool

    def instantiate(self) -> None:
        pass

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Each replay draws anew from any generator."""

    def _inspect(self, *args: object) -> NoReturn:
        raise NeedsGpuError("only a GPU's CUDA graph has nodes to look at")

    raw_cuda_graph = raw_cuda_graph_exec = enable_debug_mode = debug_dump = _inspect


class graph:
    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: object = None,
        stream: streams.Stream | None = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        self.cuda_graph, self.capture_stream = cuda_graph, stream or streams.Stream()

    def __enter__(self) -> None:
        self.cuda_graph.capture_begin()
        self.capture_stream.__enter__()

    def __exit__(self, *exception: object) -> None:
        self.capture_stream.__exit__()
        self.cuda_graph.capture_end()


def graph_pool_handle() -> tuple[int, int]:
    """Graphs share no memory here, so a pool is only a name."""
    return 0, next(_pools)


def is_capturing() -> bool:
    return _thread.capture is not None


def install() -> None:
    vars(torch.cuda).update(CUDAGraph=CUDAGraph, graph=graph, graph_pool_handle=graph_pool_handle)
