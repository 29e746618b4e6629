"""The steps of one side of one case. A process takes them in their order, and then ends."""

import functools
import importlib
import pkgutil
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

import torch

from anytile import compat, runtime
from anytile.runtime.context import Binder
from benchmarks.case import Call
from benchmarks.libraries import card, catalogue, profiling, samples
from benchmarks.libraries.case import Language, Setup, Side
from benchmarks.libraries.recording import Recorder
from benchmarks.libraries.tuning import Tuners

_PACKAGES = {Language.triton: "triton", Language.cutile: "cuda.tile", Language.tilelang: "tilelang"}
# Other processes may be timed while these run. One that a release has renamed only costs time.
_COMPILING = {
    "anytile": ["anytile.runtime:Kernel._specialize", "anytile.runtime:Variant._make_binder"],
    Language.triton: [
        "triton.runtime.jit:JITFunction._do_compile",
        "triton.compiler.compiler:CompiledKernel._init_handles",
    ],
    Language.cutile: ["cuda.tile._compile:compile_tile"],
    Language.tilelang: [
        "tilelang.cache.kernel_cache:KernelCache.cached",
        "tilelang.jit:JITImpl.compile",
        "triton.runtime.jit:JITFunction._do_compile",
    ],
}


class Measured(NamedTuple):
    times: profiling.Times
    results: list[samples.Sample]
    first_call: float  # seconds, with making the inputs and waiting for the card


class _Prepared(NamedTuple):
    call: Call
    tuners: Tuners | None
    recorder: Recorder | None
    first_call: float


_prepared: list[_Prepared] = []
_for_good = ExitStack()


def _around(path: str, turn: Callable[[], AbstractContextManager[None]]) -> None:
    def wrapped(*args: object, **kwargs: object) -> object:
        with turn():
            return function(*args, **kwargs)

    module, _, qualified = path.partition(":")
    owner_name, _, name = qualified.rpartition(".")
    try:
        owner = pkgutil.resolve_name(f"{module}:{owner_name}")
        function: Callable[..., object] = getattr(owner, name)
    except (ImportError, AttributeError):
        return
    setattr(owner, name, functools.wraps(function)(wrapped))


def _results(call: Call) -> list[samples.Sample]:
    return [samples.sample(x) for x in samples.tensors_in(call())]


def prepare(
    name: str, side: Side, setup: Setup, locks: Path, records: bool, only: int | None = None
) -> None:
    """Makes the inputs and compiles. With `only`, it just fills the caches for a configuration."""
    language = catalogue.LANGUAGES[name]
    catalogue.set_up(setup)
    if side is Side.anytile:
        compat.install()
    package = importlib.import_module(_PACKAGES[language])
    if side is Side.original and package.__name__ != _PACKAGES[language]:
        raise RuntimeError("an original cannot be timed under `anytile run`")
    for path in _COMPILING[side if side is Side.anytile else language]:
        _around(path, card.released)
    if language is Language.cutile:  # Its tuner chooses once, at the first call.
        _around("cuda.tile.tune:exhaustive_search", card.alone)
    tuners = Tuners(only) if language is Language.triton else None
    if recorder := Recorder() if records else None:
        _for_good.enter_context(runtime.watching(recorder.watch))
    torch.cuda.synchronize()  # Starting CUDA takes long, and needs no lock.
    if side is Side.original and language is Language.triton:
        package.runtime.driver.active.get_current_device()  # nor does building Triton's helpers
    card.join(locks)
    start = time.perf_counter()
    call = catalogue.make(name)
    with card.shared():
        _results(call)
    _prepared.append(_Prepared(call, tuners, recorder, time.perf_counter() - start))
    if only is None:
        torch.cuda.empty_cache()  # Many processes wait for their turn.
        profiling.spans_of(lambda: None, 0)  # The profiler is slow to start.


def measure() -> Measured:
    call, tuners, _, first_call = _prepared[0]
    with card.alone():
        if tuners:
            tuners.retune()
        results = _results(call)
        return Measured(profiling.launch_times(call), results, first_call)


def record() -> bytes:
    call, _, recorder, _ = _prepared[0]
    assert recorder
    with card.shared():
        return recorder.launches_of(call)


def record_without_running(name: str, setup: Setup) -> bytes:
    """For a machine with no GPU. A kernel that autotunes gets its first configuration."""

    def never_run(*_: object) -> Binder:
        return lambda *words: lambda stream: None

    catalogue.set_up(setup)
    compat.install()
    torch.testing.assert_close = lambda *_, **__: None  # Some examples check their results.
    if catalogue.LANGUAGES[name] is Language.triton:
        Tuners(only=0)
    recorder = Recorder()
    with runtime.watching(never_run), runtime.watching(recorder.watch):
        call = catalogue.make(name)
        call()
        return recorder.launches_of(call)
