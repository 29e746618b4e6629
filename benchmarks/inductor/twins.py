"""Runs each kernel that Inductor gave to Triton under anytile too, with the same configuration."""

import ast
import importlib.util
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

from anytile import runtime
from benchmarks.case import Call
from benchmarks.libraries import card, profiling, samples
from benchmarks.libraries.launches import Launch
from benchmarks.libraries.recording import Recorder

_IMPORTS = """import anytile.triton as triton
import anytile.triton.language as tl
from anytile.triton import JITFunction
from anytile.triton.language import math, math as tl_math
from anytile.triton.language.extra import libdevice
from anytile.triton.language.standard import _log2
builtins_use_semantic_kwarg = True
"""


@dataclass
class Twin:
    name: str
    source: str
    calls: int = 0  # in a step
    launch: Launch | None = None
    ours: float | None = None  # microseconds for one call
    original: float | None = None
    difference: float = 0
    error: str = ""


def _load(folder: Path, name: str, text: str) -> ModuleType:
    (path := folder / f"{name}.py").write_text(_IMPORTS + text)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _source_of(tuner: CachingAutotuner) -> str:
    """The functions of its file, without Inductor's decorators."""
    loaded = tuner if tuner.fn.fn else tuner._reload_kernel()  # A worker sends no function back.
    tree = ast.parse(Path(loaded.fn.fn.__code__.co_filename).read_text())
    functions = [x for x in tree.body if isinstance(x, ast.FunctionDef)]
    for function in functions:
        function.decorator_list = [ast.parse("triton.jit", mode="eval").body]
    return "\n".join(map(ast.unparse, functions))


def _copies(arguments: Sequence[object]) -> list[object]:
    """Tensors that share a storage still do."""
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for x in tensors}
    clones = {address: storage.clone() for address, storage in storages.items()}

    def copy(x: torch.Tensor) -> torch.Tensor:
        clone = clones[x.untyped_storage().data_ptr()]
        return x.new_empty(0).set_(clone, x.storage_offset(), x.shape, x.stride())

    return [copy(x) if isinstance(x, torch.Tensor) else x for x in arguments]


def _launcher(module: ModuleType, tuner: CachingAutotuner, arguments: Sequence[object]) -> Call:
    kernel, config = getattr(module, tuner.fn.__name__), tuner.launchers[0].config
    given, grid = tuner._interpret_args_grid(tuple(arguments), config)
    names = [x.name for x in kernel.params if not x.is_constexpr]
    known = tuner.triton_meta["constants"] | dict(zip(names, given, strict=True)) | config.kwargs
    named = {name: known[name] for name in kernel.arg_names}
    hints = {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return lambda: kernel[tuple(grid)](**named, **hints)


def twins_of(step: Callable[[], object], folder: Path) -> list[Twin]:
    """`step` has been compiled, and has run."""
    helpers = ast.parse(Path(triton_helpers.__file__).read_text()).body
    absolute = (x for x in helpers if not getattr(x, "level", 0))
    _load(folder, "twin_helpers", "\n".join(map(ast.unparse, absolute)))
    twins: dict[int, Twin] = {}
    run, recorder = CachingAutotuner.run, Recorder()

    def compare(twin: Twin, tuner: CachingAutotuner, given: Sequence[object], stream: int) -> None:
        text = f"import twin_helpers as triton_helpers\n{twin.source}"
        ours, theirs = _copies(given), _copies(given)
        launch = _launcher(_load(folder, f"twin{len(twins)}", text), tuner, ours)
        (twin.launch,) = pickle.loads(recorder.launches_of(launch))
        run(tuner, *theirs, stream=stream)
        results = ([*map(samples.sample, samples.tensors_in(x))] for x in (ours, theirs))
        twin.difference = max(samples.differences(*results))
        with card.alone():
            calls = launch, lambda: run(tuner, *theirs, stream=stream)
            twin.ours, twin.original = profiling.cold_times(calls)

    def watched(tuner: CachingAutotuner, *given: object, stream: int, **options: object) -> object:
        if id(tuner) not in twins:
            twin = twins[id(tuner)] = Twin(tuner.fn.__name__, _source_of(tuner))
            try:
                compare(twin, tuner, given, stream)
            except Exception as error:  # The other kernels are still worth their times.
                twin.error = f"{type(error).__name__}: {error}"
        twins[id(tuner)].calls += 1
        return run(tuner, *given, stream=stream, **options)

    with mock.patch.object(CachingAutotuner, "run", watched), runtime.watching(recorder.watch):
        step()
    return list(twins.values())
