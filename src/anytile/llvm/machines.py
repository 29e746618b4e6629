"""The processors that code is generated for."""

import os
from dataclasses import dataclass
from functools import cache

from llvmlite import binding

from anytile import system
from anytile.errors import DeviceError


@dataclass(frozen=True)
class Machine:
    """`features` has LLVM's names. What is not in `features` or `absent` is as `cpu` has it."""

    triple: str
    cpu: str
    features: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    converts_bf16: bool = False  # a GPU's `cvt` does, and to a pair of halves
    converts_fp8: bool = False
    converts_tf32: bool = False  # and with ties to even

    def has(self, feature: str) -> bool:
        return feature in self.features

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.has("fma")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16


def loadable(triple: str) -> str:
    """Windows' code keeps its calling convention, but is in ELF, which RuntimeDyld links best."""
    processor = triple.partition("-")[0]
    return f"{processor}-pc-windows-msvc-elf" if "windows" in triple else triple


_OWN = loadable(binding.get_process_triple())
_IS_ARM = _OWN.startswith(("aarch64", "arm64"))
_X86 = "x86_64-unknown-linux-gnu" if _IS_ARM else _OWN
_AARCH64 = _OWN if _IS_ARM else "aarch64-unknown-linux-gnu"
_HASWELL = ("sse2", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "bmi2", "popcnt")
_AVX512 = (*_HASWELL, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

MACHINES = {
    "x86-64": Machine(_X86, "x86-64", ("sse2",)),
    "haswell": Machine(_X86, "haswell", _HASWELL),
    "avx512": Machine(_X86, "skylake-avx512", _AVX512),
    "aarch64": Machine(_AARCH64, "generic", ("neon",)),
}


@cache
def _native() -> Machine:
    # LLVM may list none on macOS, where the processor's name implies them. Every AArch64 has NEON.
    found = binding.get_host_cpu_features() | ({"neon": True} if _IS_ARM else {})
    if found.get("amx-tile") and not system.request_amx():
        found |= {name: False for name in found if name.startswith("amx-")}
    features = sorted(found.items())
    return Machine(
        _OWN,
        binding.get_host_cpu_name(),
        tuple(name for name, present in features if present),
        tuple(name for name, present in features if not present),
    )


def runs_here(machine: Machine) -> bool:
    return all(map(_native().has, machine.features))


def host() -> Machine:
    """This processor, or the lesser one of `MACHINES` that ANYTILE_CPU names."""
    name = os.environ.get("ANYTILE_CPU")
    if not name:
        return _native()
    choices = [key for key, machine in MACHINES.items() if runs_here(machine)]
    if name not in choices:
        raise DeviceError(f"ANYTILE_CPU is {name!r}, but this processor runs {', '.join(choices)}")
    return MACHINES[name]
