"""Compiles, checks and times one plan of a recorded launch, in a worker's process.

With ANYTILE_INTERPRET=cuda the simulator runs it, and nothing is timed.
"""

import functools
import hashlib
import pickle
from collections.abc import Sequence
from typing import NamedTuple

import torch

from anytile import cuda, ir, runtime
from anytile.compiler import Artifact, Compiler, Resources
from anytile.runtime import context
from anytile.runtime.cache import remembered
from anytile.runtime.reports import with_reports
from benchmarks.case import Call
from benchmarks.libraries import profiling, samples, storages
from benchmarks.libraries.launches import Array, Launch


class Built(NamedTuple):
    overrides: cuda.Overrides
    artifact: Artifact[cuda.Binary] | None  # A simulation does not pickle, so it is made again.
    code: str  # a digest, as many overrides come to the same code
    plan: cuda.Plan
    resources: Resources


def is_simulated() -> bool:
    return context.current.mode is runtime.Mode.SIMULATOR


def _backend() -> cuda.Backend | cuda.SimulatedBackend:
    device = runtime.Device.of(runtime.HOST if is_simulated() else 0)
    return runtime.backend_of(device, context.current.mode)


def _compile(launch: Launch, overrides: cuda.Overrides) -> Artifact[cuda.Binary]:
    hints = launch.hints_with(overrides)
    compiler = Compiler(launch.function, _backend().target, hints, remembered)
    return compiler.compile(launch.assumptions)


def build(data: bytes, overrides: cuda.Overrides) -> Built:
    """The driver assembles it too, and keeps it on disk for the process that will run it."""
    launch: Launch = pickle.loads(data)
    accesses = (op for op in launch.function.body.walk() if op.name in ir.ACCESSES)
    if any(isinstance(op.operands[0], ir.Constant) for op in accesses):
        raise ValueError("it loads its pointers from memory, and those in a record are stale")
    artifact = _compile(launch, overrides)
    binary, kept = artifact.binary, None if is_simulated() else artifact
    code = hashlib.sha256(f"{binary.text}{binary.plan.mapping}".encode()).hexdigest()
    return Built(overrides, kept, code, binary.plan, _backend().measure(binary))


class _Memory:
    """The arrays of a launch, which are the same in every process."""

    def __init__(self, launch: Launch) -> None:
        self.launch, device = launch, "cpu" if is_simulated() else "cuda"
        self.tensors = [storages.make(x, i, device) for i, x in enumerate(launch.storages)]
        self.saved = {i: self.tensors[i].clone() for i in sorted(launch.written)}

    def restore(self, indices: Sequence[int]) -> None:
        for i in indices:
            self.tensors[i].copy_(self.saved[i])

    def bind(self, built: Built) -> Call:
        artifact = built.artifact or _compile(self.launch, built.overrides)
        backend, words = _backend(), list[float]()
        for x in self.launch.arguments:
            if isinstance(x, Array):
                low, size = self.tensors[x.storage].data_ptr(), self.tensors[x.storage].nbytes
                words += (low + x.offset, low, low + size, True)[: backend.array_words]
            else:
                words.append(x)
        bind = with_reports(backend.load(artifact.binary).bind, artifact, backend)
        return functools.partial(bind(*self.launch.grid, *words), 0)  # PyTorch's default stream


@functools.lru_cache(maxsize=1)
def _memory(data: bytes) -> _Memory:
    return _Memory(pickle.loads(data))


def start() -> None:
    """Does the slow first steps, while other processes compile."""
    _backend()
    if not is_simulated():
        profiling.spans_of(lambda: samples.fingerprint(torch.randn(4096, device="cuda")), 1)


def results(data: bytes, built: Built) -> list[samples.Sample]:
    memory = _memory(data)
    memory.restore(list(memory.saved))
    memory.bind(built)()
    return [part for i in memory.saved for part in samples.fingerprint(memory.tensors[i])]


def times(data: bytes, plans: Sequence[Built], is_cold: bool) -> list[float]:
    """The plans take turns, so that a card that heats up slows them all alike."""
    memory = _memory(data)
    starts = [memory.bind(x) for x in plans]
    if is_cold:
        return profiling.cold_times(starts)
    # Counters and locks change what a kernel does. Restoring floats would only disturb the cache.
    updated = memory.launch.read & memory.launch.written
    counters = [i for i in updated if not memory.tensors[i].is_floating_point()]

    def call() -> None:
        for launch in starts:
            memory.restore(counters)
            launch()

    found = profiling.launch_times(call)
    if len(found) != len(plans):
        raise RuntimeError(f"the profiler saw {len(found)} kernels in place of {len(plans)}")
    return [time for _, time in found]
