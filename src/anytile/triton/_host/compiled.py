"""What a launch returns: a description of the kernel's code, which can also be launched."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace

from anytile import runtime
from anytile.caching import cached_property
from anytile.compiler import Resources
from anytile.errors import SharedMemoryError
from anytile.triton._errors import out_of_resources
from anytile.triton._host import driver

USUAL_WARPS, _USUAL_STAGES = 4, 3


class CompiledKernel:
    """Occupancy formulas divide a GPU's limits by `n_regs` times `num_warps`, and by `shared`.

    So these two are kept from zero, and from values for which no program would fit.
    """

    n_max_threads = 1024

    def __init__(
        self,
        kernel: runtime.Kernel,
        variant: runtime.Variant,
        arguments: Sequence[object],
        options: runtime.Options,
    ) -> None:
        self.name = kernel.name
        self._kernel, self._variant, self._options = kernel, variant, options
        self._constants = {i: x for i, x in enumerate(arguments) if kernel.slots[i].constant}

    @cached_property
    def _resources(self) -> Resources:
        return self._variant.resources() or Resources(0, 0, 0)  # the interpreter has none

    @property
    def n_regs(self) -> int:
        threads = driver.WARP_SIZE * (self._options.hints.num_warps or USUAL_WARPS)
        return max(min(self._resources.registers, driver.REGISTERS // threads), 1)

    @property
    def n_spills(self) -> int:
        """In words of four bytes."""
        return self._resources.spill_bytes // 4

    @property
    def asm(self) -> dict[str, str]:
        """anytile's IR, and on a GPU its PTX. Triton's own stages do not exist."""
        stages = {"anytile": str(self._variant.function)}
        artifact = self._variant.artifact
        if ptx := artifact and getattr(artifact.binary, "text", None):
            stages["ptx"] = ptx
        return stages

    @property
    def metadata(self) -> SimpleNamespace:
        hints = self._options.hints
        return SimpleNamespace(
            name=self.name,
            target=driver.active.get_current_target(),
            num_warps=hints.num_warps or USUAL_WARPS,
            num_stages=_USUAL_STAGES if hints.num_stages is None else hints.num_stages,
            num_ctas=1,
            shared=max(min(self._resources.shared_bytes, driver.SHARED_BYTES), 1),
            global_scratch_size=0,
            enable_fp_fusion=self._options.fuses,
            debug=self._options.language,
        )

    def _init_handles(self) -> None:
        """The code is loaded as soon as it is compiled."""

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        """The launch takes every argument, or as in older versions all but the constexpr ones."""

        def launch(*args: object, stream: object = None) -> None:
            arguments = list(args)
            if len(args) + len(self._constants) == len(self._kernel.slots):
                for position, value in self._constants.items():
                    arguments.insert(position, value)
            try:
                self._kernel.launch(grid, arguments, self._options, stream)
            except SharedMemoryError as error:
                raise out_of_resources(error) from None

        return launch
