"""`python -m benchmarks.inductor.cpu`: Inductor's kernels under anytile, against its C++ back end.

The two back ends fuse differently, so a model's figure compares the totals of its step's kernels.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, NamedTuple

import typer

from anytile import compat

_SIZES = {"vocab_size": 4096}
# What makes each of the GPU's models small. On a CPU, FlexAttention is always a C++ template.
SMALL: dict[str, dict[str, object]] = {
    "llama": _SIZES | {"hidden_size": 256, "intermediate_size": 704, "num_attention_heads": 4},
    "bert": _SIZES | {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4},
    "gpt2": _SIZES | {"n_embd": 256, "n_head": 4},
    "t5": _SIZES | {"d_model": 256, "d_ff": 1024, "num_heads": 4},
    "flex": {"heads": 4, "length": 512},
    "resnet18": {},
    "mobilenet": {},
    "convnext": {},
    "vit": {"embed_dim": 192, "num_heads": 3},
    "swin": {},
}
_WITH_DROPOUT = "bert", "gpt2", "t5", "swin"
_BACKENDS = "triton", "cpp"
_TOLERANCE = 1e-3  # of the relative difference from eager code

Call = Callable[..., object]


class Side(NamedTuple):
    step: Callable[[], list[object]]
    seconds: dict[str, list[float]]  # of each kernel's calls, in order


def _timed(call: Call, seconds: list[float]) -> Call:
    def run(*args: object, **kwargs: object) -> None:
        start = time.perf_counter()
        call(*args, **kwargs)
        seconds.append(time.perf_counter() - start)

    return run


def _compile(step: Callable[[Call], list[object]], loss: Call, options: dict[str, object]) -> Side:
    import torch
    from torch._inductor import config
    from torch._inductor.codecache import PyCodeCache

    known, seconds = len(PyCodeCache.modules), defaultdict(list)
    compiled = torch.compile(lambda *inputs: loss(*inputs), options=options)
    with config.patch(options):
        step(compiled)
    for graph, module in enumerate(x for x in PyCodeCache.modules[known:] if hasattr(x, "call")):
        for name, kernel in list(vars(module).items()):
            if name.startswith("cpp_fused"):
                setattr(module, name, _timed(kernel, seconds[f"{graph} {name}"]))
            elif name.startswith("triton_") and hasattr(kernel, "launchers"):
                kernel.run = _timed(kernel.run, seconds[f"{graph} {name}"])
    return Side(lambda: step(compiled), seconds)


def _least(seconds: list[float], steps: int) -> float:
    """The sum, over a step's calls, of each one's least time."""
    calls = len(seconds) // steps
    return sum(min(seconds[i::calls]) for i in range(calls))


def measure(model: str, steps: int, lists_kernels: bool) -> float:
    import torch

    from benchmarks.inductor.models import MODELS, Scale
    from benchmarks.libraries import samples

    torch.compiler.reset()
    torch.manual_seed(0)
    eager = MODELS[model](Scale("cpu", torch.float32, shrink=32), **SMALL[model])

    def step(loss: Call) -> list[object]:
        torch.manual_seed(0)
        value = loss(*eager.inputs)
        if not eager.weights:
            return [value, [value]]
        return [value, torch.autograd.grad(value, eager.weights, materialize_grads=True)]

    def sampled(value: torch.Tensor, gradients: list[torch.Tensor]) -> list[samples.Sample]:
        return [samples.sample(value), samples.sample(torch.cat([x.flatten() for x in gradients]))]

    sides = [_compile(step, eager.loss, {"cpu_backend": x}) for x in _BACKENDS]
    whole: list[list[float]] = [[], []]
    for _ in range(steps):
        for side, seconds in zip(sides, whole, strict=True):
            _timed(side.step, seconds)()
    totals = [{name: _least(x, steps) for name, x in side.seconds.items() if x} for side in sides]
    checked = sides[0].step
    if model in _WITH_DROPOUT:  # Each back end draws its own numbers, unless it is told not to.
        options = {"cpu_backend": "triton", "fallback_random": True}
        checked = _compile(step, eager.loss, options).step
    difference = max(samples.differences(sampled(*checked()), sampled(*step(eager.loss))))
    ours, theirs = (sum(x.values()) for x in totals)
    cells = [f"{1e3 * x:8.2f}" for x in (ours, theirs, *map(min, whole))]
    verdict = "" if difference <= _TOLERANCE else "  DIFFERS"
    print(f"{model:10}", *cells, f"{theirs / ours:6.2f} {difference:10.0e}{verdict}", flush=True)
    for total in totals if lists_kernels else ():
        for name in sorted(total, key=total.__getitem__, reverse=True):
            print(f"  {1e6 * total[name]:8.0f} us  {name}")
    return theirs / ours


def main(
    models: Annotated[list[str] | None, typer.Argument(help="By default, all of them.")] = None,
    steps: Annotated[int, typer.Option(min=1)] = 10,
    kernels: Annotated[bool, typer.Option(help="List each kernel's time.")] = False,
) -> None:
    """Time a training step's kernels under both back ends. Above 1, anytile is faster."""
    if unknown := set(models or ()) - SMALL.keys():
        raise typer.BadParameter(f"there is no model {min(unknown)}; there are {', '.join(SMALL)}")
    compat.install_aliases()
    print("Each pair is anytile's and the C++ back end's, in milliseconds.")
    print(f"{'model':10} {'kernels':^17} {'step':^17}  speed difference")
    speeds = [measure(model, steps, kernels) for model in models or SMALL]
    print(f"The geometric mean is {statistics.geometric_mean(speeds):.2f}.")


if __name__ == "__main__":
    typer.run(main)
