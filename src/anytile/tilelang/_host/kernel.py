"""A compiled function. A call looks up its plan by its arrays' geometry, and launches."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict, Unpack, cast

import numpy as np

from anytile import lacking, runtime
from anytile.errors import (
    AnytileError,
    KernelAssertionError,
    LaunchError,
    Location,
    SharedMemoryError,
)
from anytile.runtime import backends, context
from anytile.runtime.arrays import device_of, naming
from anytile.runtime.rehearsals import Launch, Rehearsal
from anytile.tilelang._host import arguments
from anytile.tilelang._host.arguments import Geometry, Known, geometries, host_value
from anytile.tilelang._host.launch import DeviceKernel
from anytile.tilelang._host.profiler import KernelParam, Profiler, TensorSupplyType
from anytile.tilelang._language import tree
from anytile.tilelang._language.builder import Pointer
from anytile.tilelang._language.expr import Expr, Symbol
from anytile.tilelang._language.functions import PrimFunc

REMEMBERED_CALLS = 1024
_MAX_LAUNCHES = 1 << 16


class _Step(NamedTuple):
    launch: Callable[..., object]
    grid: tuple[int, ...]
    pick: Callable[[Sequence[object]], Sequence[object]]  # its arguments, from the call's values
    options: runtime.Options
    kernel: DeviceKernel


class _Plan(NamedTuple):
    """A call's values are its arguments, then `numbers`, then the arrays that it allocates."""

    numbers: list[float]
    allocators: Sequence[Callable[[Sequence[object]], object]]
    steps: list[_Step]


class JITKernel:
    """Call it with the function's arguments, less those in `out_idx`, which it returns.

    It runs where its arrays are, so `target` and the options for the original's tools have no
    effect, except for nvcc's `--fmad=false`. Machine code is made at the first call.
    """

    def __init__(
        self,
        func: PrimFunc,
        out_idx: int | Sequence[int] | None = None,
        execution_backend: str | None = None,
        target: object = None,
        target_host: object = None,
        verbose: bool | None = None,
        pass_configs: Mapping[object, object] | None = None,
        compile_flags: object = None,
    ) -> None:
        if not isinstance(func, PrimFunc):
            raise TypeError(f"expected a @T.prim_func, not {type(func).__name__}")
        self.prim_func, self._name = func, func.attrs["global_symbol"]
        self.out_idx = _outputs(func, out_idx)
        self.pass_configs = {**func.attrs.get("tilelang_pass_configs", {}), **(pass_configs or {})}
        self.target, self.execution_backend = target, execution_backend
        self.config: Mapping[str, object] | None = None  # an autotuner sets these three
        self.latency: float | None = None
        self.ref_latency: float | None = None
        self._inputs = [p for i, p in enumerate(func.params) if i not in self.out_idx]
        self._names = [p.name for p in self._inputs]
        self._made = [*(cast(Pointer, func.params[i]) for i in self.out_idx), *func._workspaces]
        flags = [func.attrs.get("tilelang_compile_flags"), compile_flags]
        try:
            self._kernels = {
                launch: DeviceKernel(
                    self._name, launch, [*self._inputs, *self._made], self.pass_configs, flags
                )
                for launch in tree.walk(func._body)
                if isinstance(launch, tree.Launch)
            }
        except AnytileError as error:
            raise error._for_user()  # noqa: B904
        needed = {leaf for x in self._host_expressions() for leaf in x.leaves}
        self._planned = [i for i, p in enumerate(self._inputs) if p in needed]
        self._plans: dict[object, _Plan] = {}

    def _note_origin(self, factory: str, arguments: Mapping[str, object]) -> None:
        plain = tuple(x for x in arguments.items() if isinstance(x[1], int | float | str))
        for kernel in (x.kernel for x in self._kernels.values()):
            kernel.origin = kernel.origin._replace(factory=factory, constants=plain)

    def _host_expressions(self) -> Iterator[Expr]:
        for p in [*self._inputs, *self._made]:
            if isinstance(p, Pointer) and p.buffer:
                yield from (x for x in (*p.buffer.shape, *p.buffer.strides) if isinstance(x, Expr))
        pending = list(self.prim_func._body)
        for statement in pending:
            if isinstance(statement, tree.Launch):
                yield from statement.grid
            else:
                yield from statement.expressions()
                pending += [inner for body in statement.bodies() for inner in body]

    def __call__(
        self, *args: object, stream: object = None, skip_tensor_validation: bool = False
    ) -> object:
        if "torch._dynamo" in sys.modules and runtime.is_watched_by_dynamo():
            return runtime.hidden_from_dynamo(self.__call__)(*args, stream=stream)
        return self._run(geometries(args, self._names), args, stream)

    def _run(
        self,
        key: tuple[object, ...],
        args: Sequence[object],
        stream: object,
        outputs: Sequence[object] = (),
    ) -> object:
        """`key` is the arguments' geometries. It allocates the `outputs` if none are given."""
        if self._planned and len(args) == len(self._inputs):
            key += tuple([args[i] for i in self._planned])
        numbers, allocators, steps = self._plans.get(key) or self._plan(key, args)
        values = [*args, *numbers, *outputs]
        for allocate in allocators[len(outputs) :]:
            values.append(allocate(args))
        for launch, grid, pick, options, kernel in steps:
            try:
                launch(grid, pick(values), options, stream)
            except SharedMemoryError:
                if launch == kernel.launch_spilling:
                    raise
                kernel.launch_spilling(grid, pick(values), options, stream)
                steps[:] = [
                    x._replace(launch=kernel.launch_spilling) if x.kernel is kernel else x
                    for x in steps
                ]
        if self.out_idx:
            first = len(args) + len(numbers)
            return values[first] if len(self.out_idx) == 1 else values[first:][: len(self.out_idx)]
        return None

    def _rehearse(self, args: Sequence[object]) -> list[Launch]:
        """The launches that a call would make."""
        key = (*geometries(args, self._names), *[args[i] for i in self._planned if i < len(args)])
        numbers, allocators, steps = self._plans.get(key) or self._plan(key, args)
        values, launches = [*args, *numbers, *(x(args) for x in allocators)], list[Launch]()
        for step in steps:
            empty = Rehearsal(step.grid, launches)
            step.kernel.kernel.launch(empty, step.pick(values), step.options, None)
        return launches

    def _plan(self, key: tuple[object, ...], args: Sequence[object]) -> _Plan:
        try:
            known = self._bind(key, args)
            plan = self._lay_out(args, known, list(self._launches(self.prim_func._body, known)))
        except LaunchError as error:
            error.message = f"{self._name}: {error.message}"
            raise error._for_user()  # noqa: B904
        if len(self._plans) > REMEMBERED_CALLS:
            self._plans.clear()
        self._plans[key] = plan
        return plan

    def _bind(self, key: tuple[object, ...], args: Sequence[object]) -> Known:
        """Checks the arguments, and gives the values of the symbols."""
        if len(args) != len(self._inputs):
            names = ", ".join(self._names)
            raise LaunchError(f"it takes {len(self._inputs)} arguments ({names}), not {len(args)}")
        known = {self._inputs[i]: _number(self._inputs[i], args[i]) for i in self._planned}
        equations: list[arguments.Equation] = []
        arrays, absent = [], set[Symbol]()
        for p, geometry, value in zip(self._inputs, key, args, strict=False):
            if not isinstance(p, Pointer):
                _number(p, value)
            elif isinstance(geometry, tuple):
                with naming(p.name):
                    arrays.append((p.name, device_of(value), value, 0 not in geometry[0]))
                equations += arguments.equations(p.buffer, Geometry(*geometry)) if p.buffer else ()
            elif value is None and not any(p in set(k.symbols) for k in self._kernels.values()):
                sizes = (*p.buffer.shape, *p.buffer.strides) if p.buffer else ()
                absent.update(*(size.symbols for size in sizes if isinstance(size, Expr)))
            elif not (p.takes_integers and type(value) is int):
                raise LaunchError(
                    f"argument `{p.name}` must be an array, not {type(value).__name__}"
                )
        if len({device for _, device, _, _ in arrays}) > 1:
            backends.common_device(arrays)
        arguments.solve(equations, known)
        arguments.check(equations, known)
        # What remains is a size of an array that is None, or the stride of a unit axis.
        strides = (x for p in self.prim_func.buffer_map.values() for x in p.strides)
        absent.update(x for x in strides if isinstance(x, Symbol))
        return _Sizes(dict.fromkeys(absent, 0) | known)

    def _launches(self, body: tree.Body, known: Known) -> Iterator[tuple[tree.Launch, Known]]:
        """Runs what stands outside the kernels."""
        for statement in body:
            match statement:
                case tree.Launch():
                    yield statement, known
                case tree.If(condition, then, otherwise):
                    yield from self._launches(
                        then if host_value(condition, known) else otherwise, known
                    )
                case tree.Assert(condition, message) if not host_value(condition, known):
                    raise KernelAssertionError(message, statement.location)
                case tree.HostLoop(index, count, inner):
                    if (total := host_value(count, known)) > _MAX_LAUNCHES:
                        raise LaunchError(
                            f"a loop of launches is past the limit of {_MAX_LAUNCHES:,}"
                        )
                    for i in range(total):
                        yield from self._launches(inner, _Sizes(known | {index: i}))

    def _lay_out(
        self, args: Sequence[object], known: Known, launches: Sequence[tuple[tree.Launch, Known]]
    ) -> _Plan:
        zeroed = self.prim_func._workspaces
        allocators = [arguments.allocator(p, known, args, zeroed.get(p, False)) for p in self._made]
        positions = {p: i for i, p in enumerate(self._inputs)}
        positions |= {p: i - len(self._made) for i, p in enumerate(self._made)}
        numbers, steps = list[float](), []
        for launch, values in launches:
            kernel, picks = self._kernels[launch], []
            for symbol in kernel.symbols:
                if symbol not in positions and symbol not in values:
                    raise _unbound(symbol, _first_use(symbol, launch))
                picks.append(positions.get(symbol, len(args) + len(numbers)))
                numbers += [] if symbol in positions else [values[symbol]]
            grid = _programs(launch, tuple(host_value(size, values) for size in launch.grid))
            if (
                launch.is_cooperative
                and context.current.mode is runtime.Mode.SIMULATOR
                and math.prod(grid) > 1
            ):
                raise LaunchError("the simulator runs one block at a time, so not `T.sync_grid`")
            steps.append(_Step(kernel.kernel.launch, grid, _picker(picks), kernel.options, kernel))
        return _Plan(numbers, allocators, steps)

    def _written(self, args: Sequence[object]) -> list[object]:
        """The arrays among `args` that a call may change."""
        storages, declared = tree.written(self.prim_func._body), self.prim_func.buffer_map
        pairs = zip(self._inputs, args, strict=False)
        return [
            x
            for p, x in pairs
            if runtime.is_array(x) and (p not in declared or declared[p].data in storages)
        ]

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The tile IR of each kernel, as text."""
        return "\n".join(str(kernel.function()) for kernel in self._kernels.values())

    kernel_source = property(get_kernel_source)

    def show_source(self, which: str = "kernel") -> None:
        """Prints `get_kernel_source()`."""
        print(self.get_kernel_source())

    def export_sources(self, kernel_path: str | None = None, host_path: str | None = None) -> None:
        """Writes `get_kernel_source()` to a file. There is no source for the host."""
        if host_path is not None:
            lacking.refuse("JITKernel.export_sources(host_path=...)")
        if kernel_path is None:
            raise ValueError("give a `kernel_path` to write to")
        Path(kernel_path).parent.mkdir(parents=True, exist_ok=True)
        Path(kernel_path).write_text(self.get_kernel_source(), encoding="utf-8")

    def print_source_code(self, which: str = "kernel", file: str | None = None) -> None:
        """The older name of `show_source`, and with a file of `export_sources`."""
        if file is None:
            self.show_source(which)
        else:
            self.export_sources(file)

    @property
    def params(self) -> list[KernelParam]:
        """Each parameter's `shape` and `dtype`."""
        return [KernelParam.of(p) for p in self.prim_func.params]

    def get_profiler(self, tensor_supply_type: TensorSupplyType | None = None) -> Profiler:
        """Something that checks and times the kernel, on arguments that it makes up."""
        return Profiler(
            self.params, self.out_idx, tensor_supply_type or TensorSupplyType.Auto, self
        )

    def run_once(self, func: Callable[..., object] | None = None) -> object:
        """Calls the kernel on made-up arguments."""
        return self.get_profiler().run_once(func)

    def get_tuner_result(self) -> dict[str, object]:
        """What an autotuner found."""
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}


def _programs(launch: tree.Launch, grid: tuple[int, ...]) -> tuple[int, ...]:
    """The blocks of a cluster are one program, if they deal with each other."""
    if not launch.spans_blocks:
        return grid
    if any(size % n for size, n in zip((*grid, 1, 1), launch.cluster, strict=False)):
        message = f"the grid {grid} is not made of whole clusters of {launch.cluster} blocks"
        raise LaunchError(message, launch.location)
    return tuple(size // n for size, n in zip(grid, launch.cluster, strict=False))


def _picker(positions: Sequence[int]) -> Callable[[Sequence[object]], Sequence[object]]:
    if len(positions) > 1:  # of fewer, `itemgetter` makes no tuple
        return operator.itemgetter(*positions)
    return lambda values: [values[i] for i in positions]


class _Sizes(Known):
    def __missing__(self, symbol: Symbol) -> float:
        raise _unbound(symbol)


def _unbound(symbol: Symbol, location: Location | None = None) -> LaunchError:
    return LaunchError(f"no argument gives the value of `{symbol}`", location)


def _first_use(symbol: Symbol, launch: tree.Launch) -> Location | None:
    users = (s for s in tree.walk(launch.body) if any(symbol in x.leaves for x in s.expressions()))
    return next(users, launch).location


def _number(parameter: Symbol, value: object) -> int | float:
    kind = parameter.dtype
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(parameter, Pointer):
        raise LaunchError(f"the address of `{parameter.name}` can only be used inside a kernel")
    if not isinstance(number, int if kind._is_integer else int | float):
        name = type(value).__name__
        raise LaunchError(f"argument `{parameter.name}` must be a number of {kind}, not {name}")
    return number


def _outputs(func: PrimFunc, out_idx: int | Sequence[int] | None) -> list[int]:
    if "tilelang_out_idx" in func.attrs:
        if out_idx is not None:
            raise ValueError("Out index conflict: the function returns its outputs from T.empty")
        out_idx = func.attrs["tilelang_out_idx"]
    indices = [] if out_idx is None else [out_idx] if isinstance(out_idx, int) else list(out_idx)
    count = len(func.params)
    for index in indices:
        if not -count <= index < count or func.params[index] not in func.buffer_map:
            raise ValueError(f"`out_idx` has {index}, which is not a tensor of {func}")
    return list(dict.fromkeys(index % count for index in indices))


class CompileOptions(TypedDict, total=False):
    execution_backend: str | None
    target: object
    target_host: object
    verbose: bool | None
    pass_configs: Mapping[object, object] | None
    compile_flags: object


compile = JITKernel


def par_compile(
    funcs: Sequence[PrimFunc],
    out_idx: int | Sequence[int] | None = None,
    *,
    num_workers: int | None = None,
    ignore_error: bool = False,
    **options: Unpack[CompileOptions],
) -> list[JITKernel | None]:
    """Compiles each function. With `ignore_error`, one that fails gives None."""
    kernels: list[JITKernel | None] = []
    for func in funcs:
        try:
            kernels.append(JITKernel(func, out_idx, **options))
        except AnytileError:
            if not ignore_error:
                raise
            kernels.append(None)
    return kernels
