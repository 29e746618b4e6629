"""What `triton.language.extra.cuda` adds, beside libdevice."""

from typing import Any

from anytile import frontend
from anytile.triton._language import dtypes
from anytile.triton._language.assembly import inline_asm_elementwise
from anytile.triton._language.tensors import builtin, tensor

_WARP_SIZE = 32


@builtin
def num_warps() -> int:
    """What the launch asked for. The compiler may use another number."""
    trace: Any = frontend.current_trace.get()
    return trace.policy.num_warps


@builtin
def num_threads() -> int:
    return _WARP_SIZE * num_warps()


@builtin
def globaltimer() -> tensor:
    return inline_asm_elementwise("mov.u64 $0, %globaltimer;", "=l", (), dtypes.int64, False, 1)


@builtin
def smid() -> tensor:
    return inline_asm_elementwise("mov.u32 $0, %smid;", "=r", (), dtypes.int32, True, 1)


@builtin
def gdc_wait() -> None:
    """Launches never overlap, so there is nothing to wait for."""


gdc_launch_dependents = gdc_wait
