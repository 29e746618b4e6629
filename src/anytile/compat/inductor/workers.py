"""Readies Inductor's workers, and moves to them what the main process would compile in turn."""

import gc
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING
from unittest import mock

from anytile import forks
from anytile.compat import children
from anytile.compat.devices.callers import Function, replaces

if TYPE_CHECKING:
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner


def install() -> None:
    """They would otherwise import the original Triton."""

    @replaces(sys.modules["torch._inductor.utils"], "python_subprocess_env")
    def environment(original: Callable[[], dict[str, str]]) -> dict[str, str]:
        children.inherit(variables := original())  # Inductor gives them its own PYTHONPATH
        return variables


def load_before_forking() -> None:
    @replaces(sys.modules["torch._inductor.compile_worker.subproc_pool"].SubprocMain, "main")
    def main(original: Function, server: object) -> None:
        forks.imported("anytile.cuda")
        gc.freeze()  # or each worker's collections would scan, and so copy, all of PyTorch
        original(server)


def halve_blocks_early() -> None:
    """Inductor also tries half the block of a reduction that needs many registers.

    It finds that out in the main process, as Triton must load a kernel to count them. We need not.
    """

    @replaces(
        sys.modules["torch._inductor.runtime.triton_heuristics"].CachingAutotuner, "precompile"
    )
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
