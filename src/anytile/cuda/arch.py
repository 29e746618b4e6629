"""The features and limits of each compute capability. No other file compares capabilities."""

from dataclasses import dataclass, replace

from anytile import llvm
from anytile.errors import DeviceError

REGISTERS_PER_SM = 1 << 16


@dataclass(frozen=True)
class Arch:
    capability: int  # 90 for sm_90
    ptx_target: str
    shared_bytes: int  # the most that a block may have
    multiprocessors: int  # of its usual card, for compiling without one
    threads_per_sm: int = 2048
    blocks_per_sm: int = 32
    has_fp8_casts: bool = False
    has_bf16_arithmetic: bool = False
    has_tf32_casts: bool = False
    has_stmatrix: bool = False
    has_clusters: bool = False
    has_vector_atomics: bool = False  # of floats, bfloat16 among them
    has_wgmma: bool = False
    has_tma: bool = False

    def __str__(self) -> str:
        return f"sm_{self.capability}"

    @property
    def machine(self) -> llvm.Machine:
        triple = "nvptx64-nvidia-cuda"
        return llvm.Machine(
            triple,
            self.ptx_target,
            ("ptx81",),
            converts_fp8=self.has_fp8_casts,
            converts_tf32=self.has_tf32_casts,
        )


_HOPPER = Arch(
    90,
    "sm_90a",
    227 << 10,
    132,
    has_fp8_casts=True,
    has_bf16_arithmetic=True,
    has_tf32_casts=True,
    has_stmatrix=True,
    has_clusters=True,
    has_vector_atomics=True,
    has_wgmma=True,
    has_tma=True,
)
# Code for sm_90a runs on Hopper alone, so later cards get sm_90.
_AFTER_HOPPER = replace(_HOPPER, ptx_target="sm_90", has_wgmma=False, has_tma=False)
_LEAST_SHARED_BYTES = 99 << 10
_KNOWN = (
    Arch(80, "sm_80", 163 << 10, 108),
    Arch(86, "sm_86", _LEAST_SHARED_BYTES, 72, 1536, 16),
    Arch(87, "sm_87", 163 << 10, 16, 1536, 16),
    Arch(89, "sm_89", _LEAST_SHARED_BYTES, 142, 1536, 24, has_fp8_casts=True),
    _HOPPER,
    replace(_AFTER_HOPPER, capability=100, multiprocessors=148),
    replace(_AFTER_HOPPER, capability=103, multiprocessors=148),
)
OLDEST = _KNOWN[0]


def arch_of(capability: int) -> Arch:
    """One that is not listed gets the features of the one before it, and the least memory."""
    earlier = [arch for arch in _KNOWN if arch.capability <= capability]
    if not earlier:
        raise DeviceError(f"anytile needs {OLDEST} or later, not sm_{capability}")
    if (nearest := earlier[-1]).capability == capability:
        return nearest
    nearest = _AFTER_HOPPER if nearest is _HOPPER else nearest
    return replace(
        nearest, capability=capability, shared_bytes=_LEAST_SHARED_BYTES, threads_per_sm=1536
    )
