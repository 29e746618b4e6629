"""`triton.compile`: compiles a kernel from the types of its arguments, with no array or device."""

import os
from collections.abc import Mapping, Sequence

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


class _TypedCode:
    """As any other, its launch runs where its arrays are, with the views that it proves."""

    def __init__(self, src: ASTSource, target: driver.GPUTarget, options: runtime.Options) -> None:
        self.name, self.src, self.target, self.options = src.name, src, target, options
        capability = make_backend(target).capability
        function = self._typed.traced(options)
        self.text = str(function)
        self._precompiled = runtime.precompile(function, capability, options.hints)

    def __getstate__(self) -> dict[str, object]:
        return {name: x for name, x in vars(self).items() if name != "_typed"}

    @cached_property
    def _typed(self) -> TypedKernel:
        return TypedKernel(self.src)

    @cached_property
    def _positions(self) -> dict[int, list[int]]:
        """Where the arguments that are not constants stand, for each number that may be given."""
        passed, params = [x.num for x in self._typed.passed], self.src.fn.params
        unannotated = [x.num for x in params if x.num in passed or not x.is_constexpr]
        lists = passed, unannotated, range(len(params))
        return {len(given): [*map(given.index, passed)] for given in lists}

    @property
    def binary(self) -> object:
        return self._precompiled.binary

    def resources(self) -> Resources:
        is_here = has_gpu() and self.target == driver.active.get_current_target()
        return self._precompiled.resources(runtime.Device.of(current_device()) if is_here else None)

    def launch(self, grid: Sequence[int], args: Sequence[object], stream: object) -> None:
        if (positions := self._positions.get(len(args))) is None:
            raise LaunchError(
                f"{self.name}: it takes {max(self._positions)} arguments, not {len(args)}"
            )
        self._typed.kernel.launch(grid, [args[i] for i in positions], self.options, stream)


def compile(
    src: ASTSource,
    target: driver.GPUTarget | None = None,
    options: Mapping[str, object] | None = None,
) -> CompiledKernel:
    """`target` is by default the current device. `options` are those of a launch."""
    parsed = launching.parse_options(src.name, bool(src.fn.debug), options or {})
    # Inductor asserts each indirect index, and its launches must not wait for the GPU.
    parsed = parsed._replace(waits_for_asserts=os.environ.get("CUDA_LAUNCH_BLOCKING") == "1")
    try:
        return CompiledKernel(_TypedCode(src, target or driver.active.get_current_target(), parsed))
    except SharedMemoryError as error:
        raise out_of_resources(error) from None
