"""Compiles recorded launches for a target, and links them with the code that C calls."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from anytile import cpu, cuda, ir, llvm
from anytile.compiler import Artifact, Assumptions, Compiler
from anytile.errors import CompileError, DeviceError
from anytile.export import hooks
from anytile.export.cpu_launch import CpuLauncher
from anytile.export.dispatch import Choice, Start, dispatch
from anytile.export.gpu_launch import GpuLauncher
from anytile.export.interface import Function, functions_of, signature_of
from anytile.export.launches import Launched
from anytile.export.module import Module
from anytile.export.targets import Target
from anytile.passes.analysis.intervals import Interval, magnitude
from anytile.runtime.cache import remembered
from anytile.runtime.collector import uncollected


class Library(NamedTuple):
    name: str
    target: Target
    functions: list[Function]
    code: bytes  # an object file


class _Compiled(NamedTuple):
    generality: int  # 0 for the sizes of one launch
    launched: Launched
    artifact: Artifact[Any]


@uncollected()
def build_library(
    name: str, launches: Iterable[Launched], target: Target, host: llvm.Machine | None = None
) -> Library:
    """`name` is a C identifier. `host` calls a GPU, and is by default of this machine's kind."""
    if isinstance(target, cpu.Target):
        host = target.machine
    module = Module(host or llvm.MACHINES["x86-64" if llvm.host().is_x86 else "aarch64"])
    if "linux" not in module.machine.triple:
        raise DeviceError(f"anytile exports for Linux, and not for {module.machine.triple}")
    is_cpu = isinstance(target, cpu.Target)
    launcher = (
        GpuLauncher(module, target) if isinstance(target, cuda.Target) else CpuLauncher(module)
    )
    functions = functions_of(name, launches)
    for function in functions:
        compiled = [x for launched in function.launched for x in _compile(launched, target)]
        compiled.sort(key=lambda x: (x.generality, -_strength(x.launched)))
        for x in compiled:
            launcher.add(x.artifact)
        types = [x.dtype for parameters in function.parameters for x in parameters]
        body = partial(_body, function, compiled, launcher)
        first = [ir.I64] * (3 if is_cpu else 4)  # the grid, and before it a GPU's stream
        module.export(function.symbol, [*first, *types], launcher.stack_bytes, body)
    return Library(name, target, functions, module.build())


def _body(
    function: Function,
    compiled: Sequence[_Compiled],
    launcher: CpuLauncher | GpuLauncher,
    *values: ir.Value,
) -> ir.Value:
    own = 1 if isinstance(launcher, CpuLauncher) else 2  # the room on the stack, and the stream
    starts: dict[tuple[object, bool], Start] = {}
    choices = []
    for _, launched, artifact in compiled:
        start: Start
        if isinstance(launcher, CpuLauncher):
            start = partial(launcher.start, artifact, values[0])
        else:
            start = partial(launcher.start, artifact, values[0], values[1])
        first = starts.setdefault((artifact.binary, bool(artifact.reports)), start)
        choices.append(Choice(launched, artifact.assumptions.ranges, first))
    zero = launcher.zero if isinstance(launcher, CpuLauncher) else partial(launcher.zero, values[1])
    return dispatch(function, choices, zero, values[own : own + 3], values[own + 3 :])


def _strength(launched: Launched) -> int:
    """How much a variant assumes. Of two that suit a call, a launch would take the stronger."""
    leaves = signature_of(launched).leaves
    facts = [(x.is_one, x.divisor > 1, x.dtype.bits < 64) for y in leaves for x in y.integers]
    groups = {x.group for x in leaves if x.is_array}
    return sum(map(sum, facts)) + sum(x.alignment > 1 for x in leaves) + len(groups)


def _compile(launched: Launched, target: Target) -> Iterator[_Compiled]:
    """For each launch's own sizes, then for all that are no larger, and then for any."""
    function, hints = launched.variant.function, launched.variant.hints
    for op in function.body.walk():
        if op.name in ("print", "breakpoint"):
            hint = "remove it, or leave the kernel out with --kernel"
            raise CompileError(f"a kernel with a {op.name} cannot be exported", op.location, hint)
    if launched.refused_hook:
        hooks.refuse(launched.refused_hook, function.name)
    compiler = Compiler[Any](function, target, hints, remembered)
    for sizes in () if launched.is_example else launched.extents:
        yield _Compiled(0, launched, compiler.compile(Assumptions.of_launch(function, sizes)))
    leaves = signature_of(launched).leaves
    if any(x.slot.is_declared for x in leaves) and not any(x.integers for x in leaves):
        return  # its grid is as fixed as its shapes
    smaller = tuple(_up_to(x) for x in zip(*launched.extents, strict=True))
    every = *[(1, ir.I32.highest)] * 3, *Assumptions.of_types(function).ranges[3:]
    for generality, ranges in enumerate([smaller, every], 1):
        try:
            artifact = compiler.compile(Assumptions(function.parameters, ranges))
        except CompileError:  # it may fit the device only by what its sizes prove
            if launched.is_example and generality == 1:
                raise
            continue
        yield _Compiled(generality, launched, artifact)


def _up_to(values: Sequence[int]) -> Interval:
    return min(1, *values), max(magnitude((x, x))[1] for x in values)
