"""What `triton.language.extra.cuda` adds, beside libdevice."""

from anytile.triton._language import dtypes
from anytile.triton._language.assembly import inline_asm_elementwise
from anytile.triton._language.state import launch_state
from anytile.triton._language.tensors import builtin, tensor, to_tensor

_WARP_SIZE = 32


@builtin
def num_warps() -> int:
    """What the launch asked for. The compiler may use another number."""
    return launch_state().num_warps


@builtin
def num_threads() -> int:
    """32 times `num_warps()`."""
    return _WARP_SIZE * num_warps()


@builtin
def globaltimer() -> tensor:
    """The GPU's clock, in nanoseconds. It cannot run on a CPU."""
    text = "mov.u64 $0, %globaltimer;"
    return to_tensor(inline_asm_elementwise(text, "=l", (), dtypes.int64, False, 1))


@builtin
def smid() -> tensor:
    """The number of the multiprocessor that runs this program. It cannot run on a CPU."""
    return to_tensor(inline_asm_elementwise("mov.u32 $0, %smid;", "=r", (), dtypes.int32, True, 1))


@builtin
def gdc_wait() -> None:
    """Launches never overlap, so there is nothing to wait for."""


gdc_launch_dependents = gdc_wait
