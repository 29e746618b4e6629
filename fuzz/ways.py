"""Runs a kernel's source text in each way that there is, having traced it once."""

import linecache
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from anytile import cpu, cuda, llvm, passes, runtime
from anytile.compiler import Assumptions, Compiler
from anytile.runtime import cache as disk
from anytile.runtime.context import Sizes, Traced
from anytile.runtime.interpreted import bind_interpreted
from fuzz.model import Program, Values

FILE = "<fuzzed kernel>"
PROCESSORS = [name for name, machine in llvm.MACHINES.items() if llvm.runs_here(machine)]
ELSEWHERE = [name for name in llvm.MACHINES if name not in PROCESSORS]


def module_of(source: str, file: str = FILE) -> Any:
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    module = types.ModuleType("fuzzed")
    exec(compile(source, file, "exec"), vars(module))
    return module


@cache
def _backend(way: str) -> Any:
    if way in ("threads", "ptx", "ptxas"):
        return cuda.SimulatedBackend()
    return cpu.Backend(cpu.Target(llvm.MACHINES.get(way) or llvm.host()), disk.remembered)


class _Launch(NamedTuple):
    variant: Traced
    sizes: Sizes
    words: tuple[Any, ...]


@contextmanager
def _held_back() -> Iterator[list[_Launch]]:
    """Launches are traced and listed, and do not run."""
    launches: list[_Launch] = []

    def watcher(variant: Traced, sizes: Sizes, make: Any) -> Any:
        return lambda *words: lambda stream: launches.append(_Launch(variant, sizes, words))

    with runtime.watching(watcher), runtime.interpreting():
        yield launches


class OnHost:
    """The ways are "interpreter", "threads", "native", "ptx", "ptxas" and `llvm.MACHINES`."""

    def __init__(self, program: Program, source: str) -> None:
        self._first = {buffer.name: buffer.contents() for buffer in program.buffers()}
        self._memory = {name: contents.copy() for name, contents in self._first.items()}
        arrays = [array.view(self._memory[array.buffer.name]) for array in program.arrays()]
        with _held_back() as self._launches:
            module_of(source).launch(*arrays)
        self._specialised = cache(self._specialise)

    def _specialise(self, number: int, is_for_gpu: bool) -> tuple[Any, passes.Hints]:
        (variant, sizes, _), target = (
            self._launches[number],
            _backend("threads" if is_for_gpu else "native").target,
        )
        compiler = Compiler(variant.function, target, variant.hints)
        specialised = compiler.specialise(Assumptions.of_launch(variant.function, sizes))
        return specialised.function, specialised.hints

    def build(self, way: str) -> list[Callable[[], Any]]:
        """Compiles each launch, and gives what loads and binds those that can run here."""
        binders = []
        for number, (variant, _, words) in enumerate(self._launches):
            if way == "interpreter":
                binders.append(partial(bind_interpreted, variant.function, *words))
            elif way in ("ptx", "ptxas"):
                target = _backend(way).target.real
                binary = target.compile(*self._specialised(number, True))
                if way == "ptxas":
                    target.measure(binary)
            else:
                binary = _backend(way).target.compile(*self._specialised(number, way == "threads"))
                binders.append(partial(_bound, _backend(way), binary, words))
        return binders

    def run(self, way: str) -> dict[str, Values] | None:
        """What each buffer then holds, or None for a way that is only compiled."""
        binders = self.build(way)
        if way in ("ptx", "ptxas", *ELSEWHERE):
            return None
        for name, contents in self._first.items():
            self._memory[name][:] = contents
        with warnings.catch_warnings(action="error"):
            for bind in binders:
                bind()(0)
        return self._memory


def _bound(backend: Any, binary: Any, words: tuple[Any, ...]) -> Callable[[int], None]:
    return backend.load(binary).bind(*words)


def run_on_tensors(
    program: Program, source: str, device: str, file: str = FILE
) -> dict[str, Values]:
    """An ordinary launch, on PyTorch's tensors."""
    import torch

    memory = {}
    for buffer in program.buffers():
        raw = torch.from_numpy(buffer.contents().view(np.uint8)).to(device)
        memory[buffer.name] = raw.view(getattr(torch, buffer.dtype))
    arrays = [
        memory[x.buffer.name].as_strided(x.shape, x.strides, x.offset) for x in program.arrays()
    ]
    module_of(source, file).launch(*arrays)
    return {
        x.name: memory[x.name].view(torch.uint8).cpu().numpy().view(x.dtype)
        for x in program.buffers()
    }
