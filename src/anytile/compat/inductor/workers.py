"""Shortens a cold compile: it readies Inductor's workers, and spares the main process work."""

import gc
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING
from unittest import mock

import torch

from anytile import forks
from anytile.compat import children, importlib_bootstrap
from anytile.compat.devices.callers import Function, replaces

if TYPE_CHECKING:
    from torch._dynamo.output_graph import OutputGraph
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner


def install() -> None:
    """They would otherwise import the original Triton."""

    @replaces(sys.modules["torch._inductor.utils"], "python_subprocess_env")
    def environment(original: Callable[[], dict[str, str]]) -> dict[str, str]:
        children.inherit(variables := original())  # Inductor gives them its own PYTHONPATH
        return variables


def start_early() -> None:
    """They take seconds to import PyTorch, and until then the main process compiles each kernel.

    Inductor would start them only once Dynamo has traced.
    """

    @replaces(sys.modules["torch._dynamo.output_graph"].OutputGraph, "__init__")
    def begin_graph(
        original: Function, graph: "OutputGraph", *args: object, **kwargs: object
    ) -> None:
        original(graph, *args, **kwargs)
        backend = getattr(graph.compiler_fn, "_torchdynamo_orig_backend", graph.compiler_fn)
        is_inductor = isinstance(backend, torch._TorchCompileInductorWrapper)
        if is_inductor and torch.cuda._initialized and "compile_threads" not in backend.config:
            importlib.import_module("torch._inductor.async_compile").maybe_warm_pool()


def import_plainly() -> None:
    def compile_graph(original: Function, /, *args: object, **kwargs: object) -> object:
        with importlib_bootstrap.lifted():
            return original(*args, **kwargs)

    for name in ("compile_fx", "compile_fx_backward"):
        replaces(sys.modules["torch._inductor.compile_fx"], name)(compile_graph)


def load_before_forking() -> None:
    @replaces(sys.modules["torch._inductor.compile_worker.subproc_pool"].SubprocMain, "main")
    def main(original: Function, server: object) -> None:
        for part in ("compiler", "handwritten.compiler", "ptx.module"):
            forks.imported(f"anytile.cuda.{part}")
        gc.freeze()  # or each worker's collections would scan, and so copy, all of PyTorch
        original(server)


class _NotExtended(list[object]):
    """A loop over it does not come to the items that the loop appends."""

    def __iter__(self) -> Iterator[object]:
        return iter(self[:])


def halve_blocks_once() -> None:
    """Inductor also tries half the block of a reduction that needs many registers.

    It finds that out in the main process, as Triton must load a kernel to count them. We need not.
    It would also halve the half, and so on, though a thread of ours keeps as many elements.
    """
    tuners = sys.modules["torch._inductor.runtime.triton_heuristics"].CachingAutotuner

    @replaces(tuners, "_dynamic_scale_rblock")
    def halve(original: Function, tuner: "CachingAutotuner") -> None:
        if not vars(tuner).get("_is_halved"):
            tuner.compile_results = _NotExtended(tuner.compile_results)
            try:
                original(tuner)
            finally:
                tuner.compile_results = [*tuner.compile_results]
            tuner._is_halved = True

    @replaces(tuners, "precompile")
    def precompile(
        original: Function,
        tuner: "CachingAutotuner",
        warm_cache_only: bool = False,
        *args: object,
        **kwargs: object,
    ) -> None:
        original(tuner, warm_cache_only, *args, **kwargs)
        if warm_cache_only and all(x.kernel.is_assembled for x in tuner.compile_results):
            with mock.patch.object(tuner, "_make_launchers"):  # which would open the GPU
                tuner._dynamic_scale_rblock()
