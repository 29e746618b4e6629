"""Plans a call of a TileLang kernel as a node of a graph."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import SymInt, Tensor
from torch.utils import _pytree as pytree

from anytile.compat.inductor.nodes import Launch, Made, Output, Refusal, check_stream
from anytile.compat.inductor.symbolic import ADDRESSES, example_of
from anytile.errors import AnytileError
from anytile.tilelang._host import arguments
from anytile.tilelang._host.autotuner import AutoTuneImpl
from anytile.tilelang._host.jit import JITImpl
from anytile.tilelang._host.kernel import JITKernel
from anytile.tilelang._language.buffers import Buffer
from anytile.tilelang._language.builder import Pointer
from anytile.tilelang._language.expr import Symbol


def _known(kernel: JITKernel, args: Sequence[object]) -> arguments.Known:
    """The value of every symbol. This guards on all the sizes."""
    known: arguments.Known = {}
    equations: list[arguments.Equation] = []
    for p, x in zip(kernel._inputs, args, strict=True):
        if isinstance(p, Pointer) and p.buffer and isinstance(x, Tensor):
            shape, strides = [*map(int, x.shape)], [*map(int, x.stride())]
            geometry = arguments.Geometry(shape, strides, x.dtype, None)
            equations += arguments.equations(p.buffer, geometry)
        elif isinstance(x, int | SymInt):
            known[p] = int(x)
    arguments.solve(equations, known)
    return known


def _outputs(kernel: JITKernel, args: Sequence[object]) -> list[Output]:
    """A size stays symbolic if it is just a symbol that an argument gives."""
    sizes: dict[object, object] = {}
    for p, x in zip(kernel._inputs, args, strict=True):
        if not isinstance(p, Pointer):
            sizes[p] = x
        elif p.buffer and isinstance(x, Tensor):
            for declared, size in zip(p.buffer.shape, x.shape, strict=False):
                if not isinstance(declared, Symbol):
                    int(size)  # a guard, as this size may have chosen the kernel
                elif p.buffer.dtype.bits >= 8:
                    sizes[declared] = size

    def shape_of(buffer: Buffer) -> Sequence[object]:
        if buffer.dtype.bits >= 8 and all(isinstance(x, int) or x in sizes for x in buffer.shape):
            return [x if isinstance(x, int) else sizes[x] for x in buffer.shape]
        return arguments.stored_shape(buffer, _known(kernel, args))

    buffers = (x.buffer for x in kernel._made[: len(kernel.out_idx)] if x.buffer)
    return [Output(shape_of(x), x.dtype.as_torch()) for x in buffers]


def _run(kernel: JITKernel, args: Sequence[object], *outputs: Tensor) -> None:
    kernel._run(arguments.geometries(args, kernel._names), args, None, outputs)


def _launch(kernel: JITKernel, args: tuple[object, ...]) -> Launch:
    if len(args) != len(kernel._inputs):
        raise Refusal(f"it takes {len(kernel._inputs)} arguments, not {len(args)}")
    pairs = zip(kernel._inputs, args, strict=True)
    is_given_address = any(isinstance(p, Pointer) and isinstance(x, int | SymInt) for p, x in pairs)
    if is_given_address or any(x._has_raw_tensors for x in kernel._kernels.values()):
        raise Refusal(ADDRESSES)
    return Launch(partial(_run, kernel), (args,), kernel._written(args), _outputs(kernel, args))


def _example(value: Tensor | SymInt) -> object:
    if isinstance(value, SymInt):
        return example_of(value)
    shape, strides = ([*map(example_of, x)] for x in (value.shape, value.stride()))
    return torch.empty_strided(shape, strides, dtype=value.dtype, device="meta")


def _settled(values: Mapping[str, object]) -> dict[str, object]:
    """Guards on the arguments that are compiled in."""
    if any(isinstance(x, Tensor) for x in pytree.tree_leaves(values)):
        raise Refusal("it is compiled for one particular tensor")
    return dict(pytree.tree_map_only(SymInt, int, values))


def _call_of(jit: JITImpl, /, *args: object, **kwargs: object) -> Launch | Made:
    values, passed = jit._split(args, kwargs)
    examples = pytree.tree_map_only((Tensor, SymInt), _example, passed)
    shapes = arguments.geometries([*examples.values()], examples)
    kernel = jit._kernel(_settled(values), examples, shapes)
    holds = kernel.prim_func._guards.hold
    if jit._is_factory:
        return Made(kernel, holds)
    return _launch(kernel, tuple(passed.values()))._replace(holds=holds)


def _tuned_call(
    tuner: AutoTuneImpl, args: Sequence[object], kwargs: dict[str, object]
) -> Launch | Made:
    """A kernel that takes its tensors here is tuned on them, as the graph first runs."""
    values, passed = tuner.jit_impl._split(args, kwargs)
    _settled(values)
    if not passed:
        args, kwargs = pytree.tree_map_only(SymInt, int, (args, kwargs))
        kernel = tuner.compile(*args, **kwargs)
        return Made(kernel, kernel.prim_func._guards.hold)
    configs = tuner.configs
    if callable(configs):
        raise Refusal("its configurations are a function of its tensors")
    given = {*tuner.jit_impl._names[: len(args)], *kwargs}.difference(tuner._ignored)
    launches = []
    for config in configs if all(map(given.isdisjoint, configs)) else [{}]:
        with suppress(AnytileError, AssertionError):  # as the tuner passes over such a one
            launches.append(tuner._apply(partial(_call_of, tuner.jit_impl), args, kwargs, config))
    plans = [x for x in launches if isinstance(x, Launch)]
    if len({str(x.outputs) for x in plans}) != 1:
        raise Refusal("its configurations do not agree on its outputs")

    def run(args: Sequence[object], kwargs: dict[str, object], *outputs: Tensor) -> None:
        _, passed = tuner.jit_impl._split(args, kwargs)
        _run(tuner.compile(*args, **kwargs), tuple(passed.values()), *outputs)

    written = [x for plan in plans for x in plan.written]
    return Launch(run, (args, kwargs), written, plans[0].outputs, plans[0].holds)


def plan(
    callee: JITKernel | JITImpl | AutoTuneImpl, /, *args: object, **kwargs: object
) -> Launch | Made:
    if isinstance(callee, AutoTuneImpl):
        return _tuned_call(callee, args, kwargs)
    if isinstance(callee, JITImpl):
        return _call_of(callee, *args, **kwargs)
    check_stream(kwargs.get("stream"), args)
    return _launch(callee, args)
