"""The back ends as PyTorch asks about them: their options, and keys for its caches."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

from anytile import cards
from anytile.errors import DeviceError
from anytile.runtime.arguments import ALIGNMENT
from anytile.runtime.cache import compiler_identity
from anytile.triton._host.compiled import USUAL_STAGES, USUAL_WARPS
from anytile.triton._host.driver import CpuDriver, Driver, GPUTarget, NvidiaDriver
from anytile.triton._language import dtypes


def triton_key() -> str:
    """It changes with the compiler, so that no choice is kept that was tuned for another."""
    return f"anytile-{hashlib.sha256(compiler_identity().encode()).hexdigest()}"


@dataclass(frozen=True)
class BackendOptions:
    num_warps: int = USUAL_WARPS
    num_stages: int = USUAL_STAGES
    num_ctas: int = 1
    debug: bool = False
    enable_fp_fusion: bool = True
    launch_cooperative_grid: bool = False
    supported_fp8_dtypes: tuple[str, ...] = tuple(x for x in dtypes.dtype.FP_TYPES if "fp8" in x)


@dataclass(frozen=True)
class BaseBackend:
    target: GPUTarget

    @property
    def capability(self) -> int | None:
        is_gpu = self.target.backend == "cuda"
        return int(str(self.target.arch).removeprefix("sm_")) if is_gpu else None

    def hash(self) -> str:
        return f"{self.target.backend}-{self.target.arch}"

    @staticmethod
    def parse_attr(facts: str) -> list[list[object]]:
        return [["tt.divisibility", ALIGNMENT]] if "D" in facts else []

    def parse_options(self, options: Mapping[str, object]) -> BackendOptions:
        known = {x.name: options[x.name] for x in fields(BackendOptions) if x.name in options}
        return replace(BackendOptions(), **known)  # type: ignore[arg-type]


def min_dot_size(target: GPUTarget) -> Callable[[dtypes.dtype, dtypes.dtype], tuple[int, int, int]]:
    """The least M, N and K that Triton takes for operands of two types. anytile takes any."""
    return lambda a, b: (1, 1, 32 if a.scalar.primitive_bitwidth == 8 else 16)


def make_backend(target: GPUTarget) -> BaseBackend:
    if target.backend not in ("cuda", "cpu", cards.shown.backend):
        raise DeviceError(f'anytile compiles for "cuda" and "cpu", not for "{target.backend}"')
    return BaseBackend(target)


class Backend(NamedTuple):
    compiler: type[BaseBackend]
    driver: type[Driver]


backends = {"nvidia": Backend(BaseBackend, NvidiaDriver), "cpu": Backend(BaseBackend, CpuDriver)}
