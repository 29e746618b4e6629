"""Compiles and times one model's training step, under one compiler, in a process of its own."""

import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch

from anytile import compat
from benchmarks.case import Call
from benchmarks.inductor.models import MODELS, Scale, Step
from benchmarks.libraries import card, launches, samples
from benchmarks.libraries.case import Side

_STEPS = 8
_CACHES = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "ANYTILE_CACHE_DIR", "CUDA_CACHE_PATH"

_prepared: list[tuple[Step, list[samples.Sample]]] = []  # with its eager results
_compiled: list[Call] = []
_waits: list[float] = []  # for the card, in seconds


class Measured(NamedTuple):
    first_step: float  # seconds, with empty caches
    results: list[samples.Sample]  # the loss, and all the gradients as one
    from_eager: list[float]  # the differences of those
    milliseconds: float = float("inf")  # a later step


def _train(step: Step) -> None:
    for weight in step.weights:
        weight.grad = None
    step.loss(*step.inputs).backward()


def _results(step: Step) -> list[samples.Sample]:
    torch.manual_seed(0)
    loss = step.loss(*step.inputs)
    gradients = torch.autograd.grad(loss, step.weights, materialize_grads=True)
    return [samples.sample(loss), samples.sample(torch.cat([x.flatten() for x in gradients]))]


def _tune_alone() -> None:
    """Other processes' kernels would mislead Inductor's choice of a configuration."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    def alone(*args: object, **kwargs: object) -> object:
        start = time.perf_counter()
        with card.alone():
            _waits.append(time.perf_counter() - start)
            return benchmark(*args, **kwargs)

    benchmark = CachingAutotuner.benchmark_all_configs
    CachingAutotuner.benchmark_all_configs = alone


def prepare(model: str, side: Side, folder: Path) -> None:
    """Runs the step eagerly. `folder` has the locks of the card, and gets this process's caches."""
    os.environ.update({name: str(folder / f"{model}.{side}.{name}") for name in _CACHES})
    if side is Side.anytile:
        compat.install()
    _tune_alone()
    card.join(folder)
    torch.manual_seed(0)
    eager = MODELS[model](Scale())
    with card.shared():
        _prepared.append((eager, _results(eager)))
    torch.cuda.empty_cache()


def first_step() -> Measured:
    """Compiles and runs the step that this process prepared."""
    ((eager, expected),), start = _prepared, time.perf_counter()
    step = eager._replace(loss=torch.compile(eager.loss))
    results = _results(step)
    seconds = time.perf_counter() - start - sum(_waits)
    torch.cuda.empty_cache()
    _compiled.append(lambda: _train(step))
    return Measured(seconds, results, samples.differences(results, expected))


def milliseconds() -> float:
    """Times the step that this process compiled. The card and the cores must be idle."""
    times = []
    for _ in range(_STEPS):
        start = time.perf_counter()
        _compiled[0]()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    torch.cuda.empty_cache()
    return 1e3 * min(times)


def twins() -> bytes:
    """A pickled list of the twins of the step that this process compiled under Triton."""
    from benchmarks.inductor.twins import twins_of

    with tempfile.TemporaryDirectory() as folder:
        return launches.dumps(twins_of(_compiled[0], Path(folder)))
