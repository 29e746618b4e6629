"""The passes from a kernel with warp roles to thread IR.

Each role is compiled as a program of its own threads. The roles are then put side by side in one
block, after a prologue that clears the buffers and initialises the mbarriers.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from anytile import ir, passes
from anytile.cuda.arch import Arch
from anytile.cuda.compiler import Lowered, too_much_shared_memory
from anytile.cuda.handwritten import operations  # noqa: F401, as it declares them
from anytile.cuda.handwritten.copies import lower_copies
from anytile.cuda.handwritten.kernel import Kernel, take_apart
from anytile.cuda.handwritten.lowering import RoleLowering, mbarrier_at
from anytile.cuda.handwritten.products import lower_products
from anytile.cuda.handwritten.warps import Warps, place_roles, threads_for
from anytile.cuda.mma.dots import operand_layouts
from anytile.cuda.mma.units import accumulator_layouts
from anytile.cuda.operations import MBARRIER_BYTES, WARPGROUP
from anytile.cuda.plan import Loader, Plan
from anytile.errors import CompileError
from anytile.gpu import block_ir, words
from anytile.gpu.launches import LaunchKind, kind_of
from anytile.gpu.layouts.assignment import Assignment, Node
from anytile.gpu.layouts.coalescing import as_written, footprints_of
from anytile.gpu.layouts.distribution import distribute
from anytile.gpu.linear_layout import Layout
from anytile.gpu.lowering.program import GRID_PARAMETERS
from anytile.gpu.shared_memory.allocation import place_buffers
from anytile.gpu.shared_memory.barriers import insert_barriers
from anytile.gpu.thread_ir import VECTOR_BYTES, WARP, Among, Role, Space
from anytile.gpu.thread_mapping import MAX_BLOCKS, ThreadMapping
from anytile.gpu.tiles.masks import keep_mask_branches, restore_branches
from anytile.gpu.tiles.padding import pad_tiles
from anytile.gpu.tiles.pieces import cut_into_pieces
from anytile.gpu.tiles.takes import resolve_takes

_SWIZZLE_BYTES = 1 << 10
_MOST_ARRIVALS = (1 << 20) - 1  # that an mbarrier can count


@dataclass(frozen=True)
class RolesPlan(Plan):
    """Its `mapping` has all the threads of the block, or of the cluster."""

    warps: Warps | None = None

    @property
    def moves_registers(self) -> bool:
        return bool(self.warps and self.warps.registers)

    @property
    def producer_threads(self) -> int:
        return 0

    def __hash__(self) -> int:
        return hash(self.mapping)


class _Role(NamedTuple):
    distributed: ir.Function
    threads: ir.Function
    shared_bytes: int  # for conversions and the like, beside the kernel's buffers


def lower_roles(function: ir.Function, op: ir.Op, hints: passes.Hints, arch: Arch) -> Lowered:
    kernel = take_apart(function, op)
    _require_hardware(kernel, op, arch)
    has_tma = arch.has_tma and LaunchKind.WILD_STRIDES not in kind_of(hints)
    functions = [
        lower_copies(own, kernel, threads_for(role), has_tma)
        for own, role in zip(kernel.functions, kernel.roles, strict=True)
    ]
    warps, copied = place_roles(kernel.roles, functions, arch), _copied(functions, kernel)
    kernel = replace(kernel, scales=_scales(functions, kernel, warps))
    mapping = ThreadMapping(warps.block_threads * kernel.blocks, blocks=kernel.blocks)
    loader = Loader.TMA if has_tma else Loader.CP_ASYNC
    plan = RolesPlan(
        mapping, 1, 0, 1, False, False, 0, loader, False, False, False, True, 1, 1, warps
    )
    # Where the kernel's buffers leave no room for conversions, each thread stores what it holds.
    for converts in (True, False):
        lower = partial(_lower_role, kernel, warps, arch, copied, converts)
        roles = [lower(number, own) for number, own in enumerate(functions)]
        block = _Block(kernel, warps, roles, arch)
        lowered = Lowered(
            plan, function, _side_by_side(kernel, roles), block.build(), block.shared_bytes
        )
        if lowered.shared_bytes <= arch.shared_bytes:
            return lowered
    raise too_much_shared_memory(lowered, arch.shared_bytes)


def _require_hardware(kernel: Kernel, op: ir.Op, arch: Arch) -> None:
    if not arch.has_clusters and (kernel.mbarriers or kernel.blocks > 1):
        location = next((x.location for x in kernel.mbarriers), op.location)
        raise CompileError(f"mbarriers and clusters need sm_90 or later, not {arch}", location)
    if kernel.blocks > MAX_BLOCKS:
        raise CompileError(f"a cluster on a GPU has at most {MAX_BLOCKS} blocks", op.location)


def _copied(functions: Sequence[ir.Function], kernel: Kernel) -> set[ir.Barriers]:
    """The mbarriers that may announce `cp.async` copies, or the stores of another block."""
    ops = [op for function in functions for op in function.body.walk()]
    is_remote = any(map(kernel.stores_to_peers, functions))
    return {
        op.attrs["barriers"]
        for op in ops
        if (op.name == "copies_arrive" and not op.attrs["is_fenced"])
        or op.attrs.get("after_copies")
        or (op.name == "barrier_arrive" and is_remote and kernel.is_remote(op.operands[1]))
    }


def _scales(
    functions: Sequence[ir.Function], kernel: Kernel, warps: Warps
) -> dict[ir.Barriers, int]:
    """Lets a thread count its share of an arrival in another block, or arrive after its copies too.

    compute-sanitizer would not see that one thread arrives for the others' stores, and takes an
    arrival after copies that does not count for one that does.
    """
    scales: dict[ir.Barriers, int] = {}
    for function, threads in zip(functions, warps.threads, strict=True):
        for op in (op for op in function.body.walk() if op.name == "barrier_arrive"):
            is_shared = kernel.is_remote(op.operands[1]) and kernel.stores_to_peers(function)
            scale = threads if is_shared else 2 if op.attrs["after_copies"] else 1
            if (group := op.attrs["barriers"]) in kernel.mbarriers:
                scales[group] = max(scales.get(group, 1), scale)
    return {group: n for group, n in scales.items() if n * max(group.arrivals) <= _MOST_ARRIVALS}


class _Assignment(Assignment):
    def _is_made_from_buffers(self, x: ir.Value) -> bool:
        """A fragment that is loaded for a dot is loaded as the dot takes it."""
        is_loaded = x.defined_by("load") and x not in self._layouts
        return bool(is_loaded) or super()._is_made_from_buffers(x)

    def _best_for(self, node: Node) -> Layout:
        """A fragment that is reduced lies as an accumulator does, with each row in one warp."""
        if isinstance(node, ir.Op) and node.name == "load" and node.result not in self._layouts:
            tied = (x for x in self._tied_to(node.result) if isinstance(x, ir.Op))
            if any(op.name == "reduce" and op.attrs["axis"] == 1 for op in tied):
                for dot, layout in self.accumulators.items():
                    if dot.result.shape == node.result.shape:
                        return layout
        return super()._best_for(node)


def _lower_role(
    kernel: Kernel,
    warps: Warps,
    arch: Arch,
    copied: Collection[ir.Barriers],
    converts: bool,
    number: int,
    function: ir.Function,
) -> _Role:
    mapping = ThreadMapping(warps.threads[number])
    function = resolve_takes(pad_tiles(cut_into_pieces(function)))
    block = keep_mask_branches(lower_products(function, kernel, mapping, arch), mapping.threads)

    footprints = footprints_of(block, passes.IndexAnalysis(block), arch.has_vector_atomics)
    buffers = kernel.buffers_of(block)
    for op, footprint in footprints.items():  # a swizzled buffer serves any layout
        if op.operands[0] in buffers or not (converts or op.name == "load"):
            footprint = replace(footprint, adjacent_bits=0)
        footprints[op] = as_written(op, footprint, is_scratch=False)
    accumulators = accumulator_layouts(block, mapping)
    operands = operand_layouts(mapping, accumulators)
    distributed = distribute(block, _Assignment(block, mapping, footprints, accumulators, operands))

    lowering = RoleLowering(distributed, kernel, warps, number, arch, copied)
    threads = passes.remove_dead_code(lowering.run())
    restore_branches(threads)
    shared_bytes = place_buffers(threads, mapping)
    insert_barriers(threads, mapping)
    return _Role(distributed, threads, shared_bytes)


def _side_by_side(kernel: Kernel, roles: Sequence[_Role]) -> ir.Function:
    """The roles' block IR as one function, to verify and to show. Their own are spent."""
    result = ir.Function(kernel.source.name, roles[0].distributed.parameters)
    for role in roles:
        body = role.distributed.body
        params = dict(zip(body.params, result.body.params, strict=True))
        for op in body.walk():
            op.operands = tuple(params.get(x, x) for x in op.operands)
            for region in op.regions:
                region.results = [params.get(x, x) for x in region.results]
        body.params = []
    attrs = {"roles": kernel.roles, "blocks": kernel.blocks}
    regions = [role.distributed.body for role in roles]
    result.body.ops = [ir.Op("warp_roles", (), (), attrs, regions, None)]
    return result


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class _Block:
    def __init__(self, kernel: Kernel, warps: Warps, roles: Sequence[_Role], arch: Arch) -> None:
        self.kernel, self.warps, self.roles, self.arch = kernel, warps, roles, arch
        # The kernel's buffers, its mbarriers, and then each role's own memory.
        needs = [(x.bytes, x.alignment) for x in kernel.buffers]
        needs.append((len(kernel.mbarrier_counts) * MBARRIER_BYTES, VECTOR_BYTES))
        needs += [
            (x.shared_bytes, min(1 << x.shared_bytes.bit_length(), _SWIZZLE_BYTES)) for x in roles
        ]
        self.places, top = [range(0)] * len(needs), 0
        for number, (size, alignment) in sorted(enumerate(needs), key=lambda x: -x[1][1]):
            start = _round_up(top, alignment) if size else top
            top = start + _round_up(size, VECTOR_BYTES)
            self.places[number] = range(start, top)
        self.shared_bytes = top

    def build(self) -> ir.Function:
        source, count = self.kernel.source, len(self.kernel.source.parameters)
        parameters = [*self.roles[0].threads.parameters[:count], *GRID_PARAMETERS]
        result = ir.Function(source.name, parameters)
        allocations = [op for op in source.body.ops if op.name == "scratch"]
        with ir.building(result) as params:
            self.addresses = list[ir.Value]()
            for place, op in zip(self.places, [*allocations, source.body.ops[-1]], strict=False):
                ir.set_location(op.location)
                attrs = {"bytes": len(place), "stride": 0, "offset": place.start}
                zero = ir.constant(0, ir.U32)
                self.addresses += ir.emit(
                    "shared_address", [zero], [zero.type], (), **attrs
                ).results
            self.params = params[:count], params[count:]
            self._prologue()
            self._side_by_side(self._warpgroups())
        return passes.remove_dead_code(result)

    def _prologue(self) -> None:
        kernel, thread = self.kernel, ir.emit("thread_in_block", (), [(ir.U32, ())]).result
        step = self.warps.block_threads * VECTOR_BYTES

        def clear(address: ir.Value, size: int, first: ir.Value, _: object) -> None:
            offset = first + thread * VECTOR_BYTES
            zeros = [ir.constant(0, ir.U64)] * 2
            words.store(address + offset, offset < size, zeros, space=Space.SHARED)

        def initialise() -> None:
            for number, count in enumerate(kernel.mbarrier_counts):
                mbarrier = mbarrier_at(self.addresses[-1] + number * MBARRIER_BYTES)
                ir.emit("mbarrier_init", [mbarrier], arrivals=count)

        for address, place, is_cleared in zip(
            self.addresses, self.places, kernel.is_cleared, strict=False
        ):
            if is_cleared:
                ir.for_(
                    ir.constant(0, ir.U32),
                    len(place),
                    step,
                    (),
                    partial(clear, address, len(place)),
                )
        if kernel.mbarriers:
            ir.if_(ir.emit("elect", [thread < WARP], [(ir.BOOL, ())]).result, initialise)
        if self.arch.has_wgmma or self.arch.has_tma:
            ir.emit("fence_proxy_async")
        if kernel.blocks > 1:
            _meet_cluster()
        else:
            ir.emit("named_barrier", number=0)

    def _warpgroups(self) -> list[tuple[Role, partial[None]]]:
        """Roles that share a warpgroup change its registers together, before they part."""
        warps, firsts = self.warps, self.warps.first_threads()
        parts = {
            role: (
                Role(str(self.kernel.roles[role]), warps.threads[role] // WARP),
                partial(self._play, role),
            )
            for role in warps.order
        }
        if not warps.registers:
            return list(parts.values())

        def with_registers(count: int, members: Sequence[tuple[Role, partial[None]]]) -> None:
            if count != warps.registers_at_launch:
                ir.emit("set_registers", count=count, grows=count > warps.registers_at_launch)
            self._side_by_side(members)

        groups = []
        for number, roles in groupby(warps.order, lambda role: firsts[role] // WARPGROUP):
            members = [parts[role] for role in roles]
            size = sum(role.warps for role, _ in members)
            if idle := -size % (WARPGROUP // WARP):
                members.append((Role("idle", idle), partial(self._side_by_side, ())))
            role = Role(f"warpgroup {number}", size + idle)
            groups.append((role, partial(with_registers, warps.registers[number], members)))
        return groups

    def _side_by_side(self, parts: Sequence[tuple[Role, partial[None]]]) -> None:
        if len(parts) > 1:
            block_ir.roles(dict(parts))
        elif parts:
            parts[0][1]()

    def _play(self, number: int) -> None:
        arrays, grid = self.params
        buffers = [ir.cast(address, ir.I64) for address in self.addresses]
        function, own = self.roles[number].threads, self.places[len(self.addresses) + number]
        in_block = _InBlock(function, self.warps, number, own.start)
        in_block.inline(function.body, [*arrays, *buffers, *grid])
        if self.kernel.blocks > 1:  # a block's shared memory must outlive the others' use of it
            _meet_cluster()


def _meet_cluster() -> None:
    ir.emit("cluster_arrive")
    ir.emit("cluster_wait")


class _InBlock(ir.Rewriter):
    """A role starts at a multiple of its size, so its threads' low bits number them within it."""

    def __init__(self, function: ir.Function, warps: Warps, role: int, offset: int) -> None:
        super().__init__(function)
        self.warps, self.role, self.offset = warps, role, offset

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        types = [x.type for x in op.results]
        if op.name == "thread_index":
            return ir.emit("thread_in_block", (), types).results
        if op.name == "shared_address":
            attrs = op.attrs | {"stride": 0, "offset": op.attrs["offset"] + self.offset}
            return ir.emit(op.name, operands, types, (), **attrs).results
        if op.name == "thread_barrier" and op.attrs["among"] is Among.BLOCK:
            number, threads = self.warps.own_barriers[self.role], self.warps.threads[self.role]
            return ir.emit("named_barrier", number=number, threads=threads).results
        return super().rewrite(op, operands)
