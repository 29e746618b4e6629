"""Names that only tune the original's code, accepted, and some names of hardware, refused."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from anytile.errors import CompileError
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.dtypes import dtype
from anytile.tilelang._language.tree import Panels

_WIDEST_PANEL = 1 << 16

_HINTS = """
    annotate_l2_hit_ratio annotate_restrict_buffers
    annotate_min_blocks_per_sm annotate_host_mapped_buffers annotate_producer_reg_dealloc
    annotate_consumer_reg_alloc annotate_ws_schedule annotate_ws_pipeline_depth ws_op
    disable_warp_group_reg_alloc no_set_max_nreg
    pdl_trigger pdl_sync prefetch_l1 prefetchu_l1 prefetch_l2 assume
    fence_proxy_async ptx_fence_barrier_init warpgroup_arrive warpgroup_commit_batch
    warpgroup_fence_operand sblock block sblock_attr block_attr reads writes
"""

_HINT_KEYWORDS = """
    annotations coalesced_width disable_tma eviction_policy explicit group loop_layout order
    prefer_async prefer_instruction stage sync unroll_factor wg_wait
"""

# By the starts of their names.
_HARDWARE = {
    "inline C": "call_intrin import_source CUDASourceCodeKernel",
    "TMA through a descriptor of the kernel's own": "tma_load create_tma_descriptor",
    "an instruction of Blackwell": "tma_gather tma_scatter clc_",
    "tensor memory": "alloc_tmem deallocate_tmem tcgen05 alloc_tcgen05 initialize_tcgen05",
    "a GPU instruction": "ptx_ mma_ alloc_wgmma alloc_descriptor initialize_wgmma increase_desc "
    "gemm_blockscaled ldg lds stg sts ds_read cooperative_tensor tvm_mfma",
    "a packed vector operation": "Shuffle",
}


def _hint(name: str) -> Callable[..., AbstractContextManager[None]]:
    def hint(*args: object, **kwargs: object) -> AbstractContextManager[None]:
        """A hint, which changes no result. It is accepted, and has no effect."""
        return nullcontext()

    hint.__name__ = hint.__qualname__ = name
    return hint


HINTS = {name: _hint(name) for name in _HINTS.split()}


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Asks for the blocks to run in panels of so many rows of the grid, or columns."""
    if order not in ("row", "column", "mlx"):
        raise ValueError(f"there is no swizzle order {order!r}")
    if (launch := current().launch) and enable and isinstance(panel_size, int):
        launch.panels = Panels(int(order != "column"), min(panel_size, _WIDEST_PANEL))


def check_hints(hints: Mapping[str, object]) -> None:
    """Any other keyword, such as a misspelt one, was meant to change the result."""
    for name in hints:
        if name not in _HINT_KEYWORDS.split():
            raise TypeError(f"this takes no argument `{name}`")


class _MissingType(str):
    def __call__(self, *values: object) -> None:
        dtype(self)


def hardware(name: str) -> Callable[..., None]:
    """A module's `__getattr__`: for a name of hardware, a function that refuses to be called.

    A type that is not supported is its name, which is refused where it is used.
    """
    if re.fullmatch(r"(b?float|u?int)\d+(_e\dm\d\w*|x\d+)", name):
        return _MissingType(name)
    for what, starts in _HARDWARE.items():
        if name.startswith(tuple(starts.split())):

            def refuse(*args: object, _what: str = what, **kwargs: object) -> None:
                raise CompileError(
                    f"`T.{name}` is {_what}, which is not supported",
                    hint="T.copy, T.gemm and T.Pipelined leave the hardware to the compiler",
                )

            return refuse
    raise AttributeError(f"`T.{name}` does not exist, or is not supported")


def annotate_pass_configs(configs: Mapping[str, object]) -> None:
    """Sets the function's `pass_configs`."""
    current().attrs["tilelang_pass_configs"] = dict(configs)


def annotate_compile_flags(flags: str | Sequence[str]) -> None:
    """Records flags for nvcc, of which only `--fmad=false` and `--use_fast_math` have an effect."""
    current().attrs["tilelang_compile_flags"] = [flags] if isinstance(flags, str) else list(flags)


def func_attr(attrs: Mapping[str, object]) -> None:
    """Adds to the function's `attrs`."""
    current().attrs.update(attrs)
