"""Compiles recorded launches for an H100, with no GPU, and shows what they became."""

import pickle
from collections.abc import Sequence
from enum import Enum, auto

from anytile import cuda
from anytile.compiler import Compiler
from anytile.runtime.cache import remembered
from benchmarks.libraries.launches import Kernel, Launch
from benchmarks.libraries.overrides import plan_text
from benchmarks.libraries.scores import figure
from benchmarks.libraries.workers import Failure, Pool

_TIMEOUT_SECONDS = 600


class Level(Enum):
    IR = auto()
    BLOCK = auto()
    LAYOUTS = auto()
    PTX = auto()


def describe(kernel: Kernel, overrides: cuda.Overrides, level: Level | None) -> str:
    launch: Launch = pickle.loads(kernel.data)
    target = cuda.Target(cuda.arch_of(90))
    compiler = Compiler(launch.function, target, launch.hints_with(overrides), remembered)
    _, _, function, hints = compiler.specialise(launch.assumptions)
    if level is Level.IR:
        return f"\n{function}"
    if level in (Level.BLOCK, Level.LAYOUTS):
        lowered = target.lower(function, hints)
        return f"\n{lowered.pipelined if level is Level.BLOCK else lowered.distributed}"
    binary = compiler.compile(launch.assumptions).binary
    if level is Level.PTX:
        return f"\n{binary.text}"
    registers, spilled, shared = target.measure(binary)
    return (
        f"{figure(kernel.ours)} us against {figure(kernel.original)}; "
        f"{kernel.count} x grid {'x'.join(map(str, launch.grid))}; "
        f"{registers} registers, {spilled} B spilled, {shared} B shared; {plan_text(binary.plan)}"
    )


def show(kernels: Sequence[Kernel], overrides: cuda.Overrides, level: Level | None) -> bool:
    """Whether they all compiled."""
    all_compiled = True
    with Pool(_TIMEOUT_SECONDS) as pool:
        texts = pool.map(describe, [(x, overrides, level) for x in kernels])
        for kernel, text in zip(kernels, texts, strict=True):
            if isinstance(text, Failure):
                all_compiled, text = False, f"FAILED: {text if len(kernels) == 1 else text.summary}"
            print(f"{kernel.title}  {text}", flush=True)
    return all_compiled
