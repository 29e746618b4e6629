"""What a launch or `compile` returns: a description of the kernel's code, which can be launched."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Protocol

from anytile import runtime
from anytile.caching import cached_property
from anytile.compiler import Resources
from anytile.errors import SharedMemoryError
from anytile.triton._errors import out_of_resources
from anytile.triton._host import driver

USUAL_WARPS, USUAL_STAGES = 4, 3


class Code(Protocol):
    """What stands behind a compiled kernel."""

    name: str
    options: runtime.Options

    @property
    def src(self) -> object: ...
    @property
    def target(self) -> driver.GPUTarget: ...
    @property
    def text(self) -> str:
        """Its IR."""

    @property
    def binary(self) -> object: ...
    def resources(self) -> Resources: ...
    def launch(self, grid: Sequence[int], args: Sequence[object], stream: object) -> None:
        """It takes every argument, or as in older versions all but the constexpr ones."""


class LaunchedCode:
    """That of a variant which a launch has made."""

    src = None

    def __init__(
        self,
        kernel: runtime.Kernel,
        variant: runtime.Variant,
        arguments: Sequence[object],
        options: runtime.Options,
    ) -> None:
        self.name, self.options = kernel.name, options
        self._kernel, self._variant = kernel, variant
        self._constants = {i: x for i, x in enumerate(arguments) if kernel.slots[i].constant}

    @property
    def target(self) -> driver.GPUTarget:
        return driver.active.get_current_target()

    @property
    def text(self) -> str:
        return str(self._variant.function)

    @property
    def binary(self) -> object:
        return self._variant.artifact and self._variant.artifact.binary

    def resources(self) -> Resources:
        return self._variant.resources() or Resources(0, 0, 0)  # the interpreter has none

    def launch(self, grid: Sequence[int], args: Sequence[object], stream: object) -> None:
        arguments = list(args)
        if len(args) + len(self._constants) == len(self._kernel.slots):
            for position, value in self._constants.items():
                arguments.insert(position, value)
        self._kernel.launch(grid, arguments, self.options, stream)


class Metadata:
    """Inductor's workers read this, and must not open a GPU, so `shared` waits to be asked."""

    num_ctas = 1
    global_scratch_size = 0

    def __init__(self, code: Code) -> None:
        self._code, hints = code, code.options.hints
        self.name = code.name
        self.num_warps = hints.num_warps or USUAL_WARPS
        self.num_stages = USUAL_STAGES if hints.num_stages is None else hints.num_stages
        self.enable_fp_fusion, self.debug = code.options.fuses, code.options.language

    @cached_property
    def _resources(self) -> Resources:
        return self._code.resources()

    @property
    def target(self) -> driver.GPUTarget:
        return self._code.target

    @property
    def shared(self) -> int:
        return max(min(self._resources.shared_bytes, driver.SHARED_BYTES), 1)


class _Stages(dict[str, str | bytes]):
    """The cubin is not listed, or Inductor would take it for one that it can launch."""

    cubin = b""

    def __missing__(self, stage: str) -> bytes:
        if stage != "cubin" or not self.cubin:
            raise KeyError(stage)
        return self.cubin


class CompiledKernel:
    """Occupancy formulas divide a GPU's limits by `n_regs` times `num_warps`, and by `shared`.

    So these two are kept from zero, and from values for which no program would fit.
    """

    n_max_threads = 1024
    function = packed_metadata = None  # callers only hand them back to `run`

    def __init__(self, code: Code, threads: int | None = None) -> None:
        """Given a program's real `threads`, `n_regs` spreads their registers over `num_warps`."""
        self._code, self._threads = code, threads
        self.name, self.src, self.metadata = code.name, code.src, Metadata(code)

    @property
    def n_regs(self) -> int:
        threads = driver.WARP_SIZE * self.metadata.num_warps
        in_all = self.metadata._resources.registers * (self._threads or threads)
        return max(min(-(-in_all // threads), driver.REGISTERS // threads), 1)

    @property
    def is_assembled(self) -> bool:
        """If so, `n_regs` needs no GPU."""
        return bool(getattr(self._code.binary, "cubin", None))

    @property
    def n_spills(self) -> int:
        """In words of four bytes."""
        return self.metadata._resources.spill_bytes // 4

    @property
    def asm(self) -> dict[str, str | bytes]:
        """anytile's IR, and on a GPU its PTX. Triton's own stages do not exist."""
        stages = _Stages(anytile=self._code.text)
        stages.cubin = getattr(self._code.binary, "cubin", b"")
        if ptx := getattr(self._code.binary, "text", None):
            stages["ptx"] = ptx
        return stages

    @cached_property
    def hash(self) -> str:
        """No cubin is ever filed under it, so Inductor passes over its own launcher for `run`."""
        code = self._code
        return hashlib.sha256(repr((code.text, code.options, code.target)).encode()).hexdigest()

    def _init_handles(self) -> None:
        """The code is loaded at its first launch."""

    def launch_metadata(self, grid: Sequence[int], stream: object, *args: object) -> None:
        """It is for the launch hooks, which are never called."""

    @property
    def run(self) -> Callable[..., None]:
        """A property, since Inductor unpickles a kernel with None under this name."""
        launch = self._code.launch

        def run(
            x: int,
            y: int,
            z: int,
            stream: object,
            function: object,
            packed_metadata: object,
            launch_metadata: object,
            enter_hook: object,
            exit_hook: object,
            *args: object,
        ) -> None:
            try:
                launch((x,) if y == z == 1 else (x, y, z), args, stream)  # which is read sooner
            except SharedMemoryError as error:
                raise out_of_resources(error) from None

        return run

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        def launch(*args: object, stream: object = None) -> None:
            try:
                self._code.launch(grid, args, stream)
            except SharedMemoryError as error:
                raise out_of_resources(error) from None

        return launch
