"""The features and limits of each compute capability. No other file compares capabilities."""

import os
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from anytile import forks
from anytile.errors import DeviceError

if TYPE_CHECKING:
    from anytile import llvm

REGISTERS_PER_SM = 1 << 16


@dataclass(frozen=True)
class Arch:
    capability: int  # 90 for sm_90
    ptx_target: str  # one that ends in "a" has instructions of its own, and runs on no other
    shared_bytes: int  # the most that a block may have
    multiprocessors: int  # of its usual card, for compiling without one
    threads_per_sm: int = 2048
    blocks_per_sm: int = 32
    reserved_shared_bytes: int = 1024  # that the driver takes for each block
    ptx_version: tuple[int, int] = (8, 1)  # no newer than it needs, as a driver reads only so far
    has_cp_async: bool = True
    has_redux: bool = True
    has_l2_policies: bool = True
    has_bf16_casts: bool = True  # and casts to a pair of halves
    has_wide_mma: bool = True  # which takes 32 bytes of K at once, and bfloat16 and tf32
    has_fp8_casts: bool = False
    has_bf16_arithmetic: bool = False
    has_tf32_casts: bool = False
    has_stmatrix: bool = False
    has_clusters: bool = False
    has_vector_atomics: bool = False  # of floats, bfloat16 among them
    has_setmaxnreg: bool = False
    has_wgmma: bool = False
    has_tma: bool = False
    has_multicast: bool = False  # on sm_120 it becomes a call, which undoes `setmaxnreg`

    def __str__(self) -> str:
        return f"sm_{self.capability}"

    @property
    def is_specific(self) -> bool:
        return self.ptx_target.endswith("a")

    @property
    def has_tma_to_cta(self) -> bool:
        """Whether TMA can be told that it writes to the block's own shared memory."""
        return self.ptx_version >= (8, 6)

    @property
    def machine(self) -> "llvm.Machine":
        """Not every LLVM knows the later targets, which have all that it writes for sm_90."""
        with forks.delayed():
            from anytile import llvm

        return llvm.Machine(
            "nvptx64-nvidia-cuda",
            self.ptx_target if self.capability <= _HOPPER.capability else "sm_90",
            ("ptx81",),
            converts_bf16=self.has_bf16_casts,
            converts_fp8=self.has_fp8_casts,
            converts_tf32=self.has_tf32_casts,
        )

    def portable(self) -> "Arch":
        """Without what later ones may lack. A producer warp for TMA needs `setmaxnreg`."""
        target = self.ptx_target.removesuffix("a")
        return replace(
            self, ptx_target=target, has_setmaxnreg=False, has_wgmma=False, has_tma=False
        )


_TURING = Arch(
    75,
    "sm_75",
    64 << 10,
    40,
    1024,
    16,
    reserved_shared_bytes=0,
    has_cp_async=False,
    has_redux=False,
    has_l2_policies=False,
    has_bf16_casts=False,
    has_wide_mma=False,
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
    has_setmaxnreg=True,
    has_wgmma=True,
    has_tma=True,
    has_multicast=True,
)
_BLACKWELL = replace(_HOPPER, multiprocessors=148, has_wgmma=False)
_MODEST_SHARED_BYTES = 99 << 10
_SMALL_BLACKWELL = replace(
    _BLACKWELL,
    shared_bytes=_MODEST_SHARED_BYTES,
    multiprocessors=170,
    threads_per_sm=1536,
    blocks_per_sm=24,
    has_multicast=False,
)
_KNOWN = (
    _TURING,
    Arch(80, "sm_80", 163 << 10, 108),
    Arch(86, "sm_86", _MODEST_SHARED_BYTES, 72, 1536, 16),
    Arch(87, "sm_87", 163 << 10, 16, 1536, 16),
    Arch(89, "sm_89", _MODEST_SHARED_BYTES, 142, 1536, 24, has_fp8_casts=True),
    _HOPPER,
    replace(_BLACKWELL, capability=100, ptx_target="sm_100a", ptx_version=(8, 6)),
    replace(_BLACKWELL, capability=103, ptx_target="sm_103a", ptx_version=(8, 8)),
    replace(_SMALL_BLACKWELL, capability=120, ptx_target="sm_120a", ptx_version=(8, 7)),
    replace(_SMALL_BLACKWELL, capability=121, ptx_target="sm_121a", ptx_version=(8, 8)),
)
OLDEST = _KNOWN[0]


def arch_of(capability: int) -> Arch:
    """One that is not listed gets the portable features of the one before it, and modest limits."""
    earlier = [arch for arch in _KNOWN if arch.capability <= capability]
    if not earlier:
        raise DeviceError(f"anytile needs {OLDEST} or later, not sm_{capability}")
    if (nearest := earlier[-1]).capability == capability:
        return nearest
    return replace(
        nearest.portable(),
        capability=capability,
        shared_bytes=min(nearest.shared_bytes, _MODEST_SHARED_BYTES),
        threads_per_sm=min(nearest.threads_per_sm, 1536),
    )


def named_arch() -> Arch | None:
    """The one that ANYTILE_GPU names, if it is set."""
    if not (name := os.environ.get("ANYTILE_GPU", "").strip()):
        return None
    if not (match := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)a?", name.lower())):
        raise DeviceError(f"ANYTILE_GPU is {name!r}, and must name an architecture, such as sm_80")
    return arch_of(int(match[1] + match[2]))


def arch_for_card(capability: int) -> Arch:
    """The card's own, or the older one that ANYTILE_GPU names, within the limits of both."""
    own, named = arch_of(capability), named_arch()
    if named is None or named == own:
        return own
    if named.capability > capability:
        raise DeviceError(f"ANYTILE_GPU names {named}, whose code does not run on this {own} GPU")
    return replace(named.portable(), shared_bytes=min(named.shared_bytes, own.shared_bytes))
