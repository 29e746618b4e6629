"""What a kernel's code for a GPU says of its speed. None of it needs the card."""

from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from anytile import cuda, ir
from anytile.compiler import Assumptions, Compiler, Resources
from anytile.cuda.arch import REGISTERS_PER_SM
from anytile.errors import DeviceError
from anytile.explain.targets import target_named
from anytile.gpu.thread_ir import WARP
from anytile.profiler.results import Occupancy, Place
from anytile.profiler.survey import place_of
from anytile.runtime import Variant
from anytile.runtime.context import Sizes

if TYPE_CHECKING:
    from anytile.cuda.compiler import Lowered

_REGISTER_UNIT = 8  # a thread is given a multiple of so many


class GpuCode(NamedTuple):
    occupancy: Occupancy
    mapping: cuda.ThreadMapping
    parts: int
    widths: dict[Place | None, str]  # what one instruction of each line's accesses moves


def gpu_named(name: str | None) -> cuda.Target | None:
    """None stands for the device that runs a kernel."""
    if name in (None, "cpu"):
        return None
    if not isinstance(target := target_named(str(name)), cuda.Target):
        raise ValueError(f"only this machine's CPU can be timed, not {name}; name a GPU instead")
    return target


def gpu_code(variant: Variant, sizes: Sizes, target: cuda.Target) -> GpuCode:
    compiler = Compiler(variant.function, target, variant.hints)
    specialised = compiler.specialise(Assumptions.of_launch(variant.function, sizes))
    lowered, resources = target.lower(specialised.function, specialised.hints), None
    card = variant.backend if variant.target == target else None
    with suppress(DeviceError):  # there is no ptxas
        resources = (card or target).measure(target.emit(lowered))
    plan = lowered.plan
    shared_bytes = lowered.shared_bytes * plan.mapping.programs
    occupancy = occupancy_of(target.arch, plan.block_threads, shared_bytes, resources)
    return GpuCode(occupancy, plan.mapping, plan.parts, _widths(lowered))


def occupancy_of(
    arch: cuda.Arch, threads: int, shared_bytes: int, resources: Resources | None
) -> Occupancy:
    whole = -(-threads // WARP) * WARP
    room, taken = (x + arch.reserved_shared_bytes for x in (arch.shared_bytes, shared_bytes))
    limits = {
        "threads": arch.threads_per_sm // whole,
        "blocks": arch.blocks_per_sm,
        "shared memory": room // taken,
    }
    if resources:
        each = -(-resources.registers // _REGISTER_UNIT) * _REGISTER_UNIT
        limits["registers"] = REGISTERS_PER_SM // (each * whole)
    limit = min(limits, key=limits.__getitem__)
    registers, spill_bytes = resources[:2] if resources else (None, None)
    share = limits[limit] * whole / arch.threads_per_sm
    return Occupancy(threads, shared_bytes, registers, spill_bytes, limits[limit], share, limit)


def _widths(lowered: "Lowered") -> dict[Place | None, str]:
    found: dict[Place | None, dict[str, None]] = defaultdict(dict)
    tma_stores = lowered.tma_stores
    for op in lowered.distributed.body.walk():
        if op.name == "tma_load" or op in tma_stores:
            found[place_of(op.location)]["TMA"] = None
        elif "vector" in op.attrs and not ir.is_scratch(op.operands[0]):
            size = ir.Access.split(op.operands)[1][0].dtype.size << len(op.attrs["vector"])
            found[place_of(op.location)][f"{size} B"] = None
    return {place: ", ".join(widths) for place, widths in found.items()}
