"""What each target makes of a kernel. None of it needs the device."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from anytile import cpu, cuda, ir, llvm, passes
from anytile.compiler import Resources
from anytile.errors import DeviceError, Location
from anytile.export.targets import Target, target_named
from anytile.gpu.launches import LaunchKind
from anytile.gpu.linear_layout import Layout, axis_bits

if TYPE_CHECKING:
    from anytile.cuda.compiler import Lowered


class Compiled(NamedTuple):
    facts: dict[str, str]
    layouts: dict[tuple[Location | None, str], list[str]]  # by an operation's place and name
    assembly: str
    levels: dict[str, ir.Function]  # the IR below tile IR, by the name of its level


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def describe(target: Target, function: ir.Function, hints: passes.Hints) -> Compiled:
    if isinstance(target, cpu.Target):
        return _on_cpu(target, function, hints)
    return _on_gpu(target, function, hints)


def _on_cpu(target: cpu.Target, function: ir.Function, hints: passes.Hints) -> Compiled:
    lowered, layout = target.lower(function, hints)
    binary = target.emit(lowered, layout)
    widths: dict[Location | None, int] = defaultdict(int)
    for op in lowered.body.walk():
        lanes = max((x.count for x in (*op.operands, *op.results)), default=1)
        widths[op.location] = max(widths[op.location], lanes)
    # A load has no loop of its own: its lanes are read by the loop that uses them.
    layouts = {
        (op.location, op.name): [f"a loop over {_counted(widths[op.location], 'lane')} at a time"]
        for op in function.body.walk()
        if op.name in ("store", "reduce", "scan", "dot") and widths[op.location] > 1
    }
    vectors = f"{target.machine.vector_bytes * 8} bits"
    if any(op.attrs.get("streaming") for op in lowered.body.walk()):
        vectors += "; stores pass the cache by, as the output is large"
    batch = f"{layout.batch} neighbouring programs run as one, along a new last axis"
    facts = {
        "vectors": vectors,
        "batching": batch if layout.batch > 1 else "none: a thread runs one program at a time",
        "registers": _counted(target.measure(binary).registers, "vector register"),
        "arena": f"{layout.arena_bytes:,} bytes a thread, for the tiles that are kept",
    }
    if layout.parts > 1:
        facts["splitting"] = (
            f"the first loop runs in {layout.parts} parts, which threads share in a grid of fewer"
            " programs"
        )
    return Compiled(facts, layouts, target.assembly(binary), {"Machine-level IR": lowered})


def _on_gpu(target: cuda.Target, function: ir.Function, hints: passes.Hints) -> Compiled:
    lowered = target.lower(function, hints)
    binary, plan, mapping = target.emit(lowered), lowered.plan, lowered.plan.mapping
    threads, batching = f"{mapping.threads} a program", "none"
    shared = f"{lowered.shared_bytes:,} bytes a program"
    if plan.producer:
        threads += f", and {plan.producer_threads} more for a producer warp that starts its loads"
    if plan.parts > 1:
        threads += f", in each of {plan.parts} blocks that share out its tiles"
    if mapping.blocks > 1:
        threads += f", in a cluster of {mapping.blocks} blocks"
    if isinstance(hints.launch_kind, LaunchKind):
        kinds = ", ".join(str(x.name).lower().replace("_", " ") for x in hints.launch_kind)
        threads += f"; chosen for this launch ({kinds})"
    if mapping.programs > 1:
        batching = f"up to {mapping.programs} programs share a block"
    if plan.persistent_blocks:
        batching = f"{plan.persistent_blocks} persistent blocks each loop over their programs"
    if plan.multicast:
        batching += ", in clusters of two that multicast the tiles that they share"
    if plan.longest_first:
        batching += "; the longest programs start first"
    if mapping.interleaved:
        batching += ", their threads interleaved"
    if lowered.stage_bytes:
        shared += f", {lowered.stage_bytes:,} of them to pipeline loads"
    try:
        llvm.toolkit_file("ptxas")
    except DeviceError as error:
        registers = f"unknown without ptxas: {error.hint}"
    else:
        registers = _registers(target.measure(binary))
    facts = {"threads": threads, "batching": batching, "registers": registers, "shared": shared}
    levels = {
        "Block IR": lowered.pipelined,
        "Block IR, laid out": lowered.distributed,
        "Thread IR": lowered.threads,
    }
    return Compiled(facts, _thread_layouts(lowered), binary.text, levels)


def _registers(resources: Resources) -> str:
    spills = (
        f"and {resources.spill_bytes:,} bytes spilled" if resources.spill_bytes else "no spills"
    )
    return f"{resources.registers} a thread, {spills}"


def _spread(tile: ir.Value) -> str:
    layout = tile.layout
    assert isinstance(layout, Layout)

    def held(bits: Sequence[int]) -> str:
        axes = (axis_bits(tile.shape, axis) for axis in range(len(tile.shape)))
        return "x".join(str(1 << len(set(bits).intersection(axis))) for axis in axes)

    copies = 1 << layout.threads.count(0)
    text = f"{held(layout.threads)} threads hold {held(layout.registers)} each"
    return f"{text}, in {copies} copies" if copies > 1 else text


def _thread_layouts(lowered: "Lowered") -> dict[tuple[Location | None, str], list[str]]:
    found = defaultdict(list)
    ops, tma_stores = [*lowered.distributed.body.walk()], lowered.tma_stores
    by_tma = {op.location for op in ops if op.name == "tma_load"}
    for op in ops:
        name = op.name
        if name == "bulk_store":
            name = "atomic" if op.attrs["box"].adds else "store"
        if name == "dot_start":
            name, text = "dot", f"{op.attrs['unit'].name.lower()}; {_spread(op.result)}"
        elif name in ("reduce", "scan"):
            text = _spread(op.operands[0])
        elif name in ("copy_to_shared", "tma_load"):
            loader = "TMA" if op.location in by_tma else "cp.async"
            name, text = "load", f"pipelined through shared memory, by {loader}"
        elif op in tma_stores:
            text = f"{_spread(op.operands[-2])}, and whole tiles leave by TMA"
        elif name in ir.ACCESSES and (offsets := ir.Access.split(op.operands)[0].offsets).shape:
            size = ir.Access.split(op.operands)[1][0].dtype.size << len(op.attrs["vector"])
            text = f"{_spread(offsets)}, and move {_counted(size, 'byte')} at a time"
        else:
            continue
        found[op.location, name].append(text)
    return {key: list(dict.fromkeys(texts)) for key, texts in found.items()}


def target_that_ran(target: object) -> Target:
    """For the interpreter or the simulator, the target that it stands in for."""
    if isinstance(target, cpu.Target | cuda.Target):
        return target
    return target_named("cuda" if isinstance(target, cuda.SimulatedTarget) else "cpu")
