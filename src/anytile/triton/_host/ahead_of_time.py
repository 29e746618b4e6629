"""`triton.compile`: compiles a kernel from the types of its arguments, with no array or device."""

import os
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import cast

from anytile import runtime
from anytile.caching import cached_property
from anytile.compiler import Resources
from anytile.errors import LaunchError, SharedMemoryError
from anytile.triton._errors import out_of_resources
from anytile.triton._host import driver, launching
from anytile.triton._host.backends import make_backend
from anytile.triton._host.compiled import CompiledKernel
from anytile.triton._host.devices import current_device, has_gpu
from anytile.triton._host.signatures import ASTSource, TypedKernel

_Picker = Callable[[Sequence[object]], Sequence[object]]


def _picker(positions: Sequence[int]) -> _Picker:
    if len(positions) > 1:
        return itemgetter(*positions)
    return lambda args: [args[i] for i in positions]


class _TypedCode:
    """As any other, its launch runs where its arrays are, with the views that it proves."""

    def __init__(
        self,
        src: ASTSource,
        target: driver.GPUTarget,
        options: runtime.Options,
        expected: runtime.ExpectedLaunch | None,
    ) -> None:
        self.name, self.src, self.target, self.options = src.name, src, target, options
        capability, typed = make_backend(target).capability, TypedKernel(src)
        expected = expected if typed.is_flat else None
        function = typed.traced(options, expected.overlaps if expected else None)
        self.text = str(function)
        self._precompiled = runtime.precompile(function, capability, options.hints, expected)

    def __getstate__(self) -> dict[str, object]:
        own = "_typed", "_pickers"  # what this process made to launch it
        return {name: x for name, x in vars(self).items() if name not in own}

    @cached_property
    def _typed(self) -> TypedKernel:
        # Only Inductor says what launch to expect, and its kernels' sizes settle what they touch.
        typed = TypedKernel(self.src, by_address=self._precompiled.expected is not None)
        typed.kernel.precompiled = self._precompiled
        return typed

    @cached_property
    def _pickers(self) -> dict[int, _Picker]:
        """What picks the arguments that are not constants, for each number that may be given."""
        passed, params = [x.num for x in self._typed.passed], self.src.fn.params
        unannotated = [x.num for x in params if x.num in passed or not x.is_constexpr]
        lists = passed, unannotated, range(len(params))
        return {len(given): _picker([*map(given.index, passed)]) for given in lists}

    @property
    def binary(self) -> object:
        return self._precompiled.artifact.binary

    def resources(self) -> Resources:
        if self.target.backend == "cpu":
            # Inductor would refuse a kernel that spills, and a count would compile it once more.
            return Resources(0, 0, 0)
        if assembled := getattr(self.binary, "resources", None):
            return assembled
        is_here = has_gpu() and self.target == driver.active.get_current_target()
        return self._precompiled.resources(runtime.Device.of(current_device()) if is_here else None)

    @property
    def kernel(self) -> runtime.Kernel:
        return self._typed.kernel

    def picked(self, args: Sequence[object]) -> Sequence[object]:
        """Those that `kernel` takes."""
        if (pick := self._pickers.get(len(args))) is None:
            raise LaunchError(
                f"{self.name}: it takes {max(self._pickers)} arguments, not {len(args)}"
            )
        return pick(args)

    def launch(self, grid: Sequence[int], args: Sequence[object], stream: object) -> None:
        self._typed.kernel.launch(grid, self.picked(args), self.options, stream)

    def repeater(
        self, grid: Sequence[int], args: Sequence[object], caller: runtime.Caller
    ) -> Callable[..., object] | None:
        arguments, rehearsal = self.picked(args), runtime.Rehearsal(grid, [])
        self._typed.kernel.launch(rehearsal, arguments, self.options, None)
        return runtime.repeater(self._precompiled, rehearsal.launches[0], arguments, caller)


def compile(
    src: ASTSource,
    target: driver.GPUTarget | None = None,
    options: Mapping[str, object] | None = None,
) -> CompiledKernel:
    """`target` is by default the current device. `options` are those of a launch.

    One more is our own: `expected_launch`, which is a `runtime.ExpectedLaunch`.
    """
    given, target = dict(options or {}), target or driver.machine_target()
    if not isinstance(src, ASTSource):
        hint = "write ASTSource(kernel, signature, constexprs); Triton's own IR cannot be read"
        raise LaunchError(f"`compile` takes an ASTSource, not a {type(src).__name__}", hint=hint)
    if not isinstance(target, driver.GPUTarget):
        raise LaunchError(f'a target is written as GPUTarget("cuda", 90, 32), not {target!r}')
    expected = cast(runtime.ExpectedLaunch | None, given.pop("expected_launch", None))
    parsed = launching.parse_options(src.name, bool(src.fn.debug), given)
    # Inductor asserts each indirect index, and its launches must not wait for the GPU.
    parsed = parsed._replace(waits_for_asserts=os.environ.get("CUDA_LAUNCH_BLOCKING") == "1")
    try:
        code = _TypedCode(src, target, parsed, expected)
    except SharedMemoryError as error:
        raise out_of_resources(error) from None
    # Inductor compiles ever smaller blocks while `n_regs` times `num_warps` seems to fill the GPU.
    plan = getattr(code.binary, "plan", None) if expected else None
    return CompiledKernel(code, plan and plan.mapping.threads + plan.producer_threads)
