"""Instruction selection. In: thread IR. Out: machine-level IR with inline PTX, for LLVM."""

from collections.abc import Callable
from functools import partial

from anytile import ir, llvm
from anytile.cuda.arch import Arch
from anytile.cuda.operations import MMA_K_BYTES, MMA_TYPES, WARPGROUP, TensorMap
from anytile.cuda.pipelines.roles import PRODUCER
from anytile.cuda.ptx import handwritten, memory
from anytile.cuda.ptx.asm import asm, in_block, listed, listed_if_many, predicated, special
from anytile.gpu.linear_layout import log2
from anytile.gpu.thread_ir import WARP, Among, Role
from anytile.gpu.thread_mapping import ThreadMapping

Rule = Callable[[ir.Op, ir.Values], ir.Values]

TENSOR_MAP = "anytile_tensor_map"

_TURN_BARRIERS = 4  # the first of two named barriers
_BARRIERS = {
    Among.WARP: "bar.warp.sync -1;",
    Among.BLOCK: "bar.sync 0;",
    Among.CLUSTER: "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;",
}
# The instructions that are one text, with no results.
_PLAIN = {
    "wgmma_commit": "wgmma.commit_group.sync.aligned;",
    "fence_proxy_async": "fence.proxy.async{space};",
    "tma_store_commit": "cp.async.bulk.commit_group;",
    "cp_async_commit": "cp.async.commit_group;",
    "cp_async_wait": "cp.async.wait_group {pending};",
    "mbarrier_init": "mbarrier.init.shared.b64 [$0], {arrivals};",
    "mbarrier_expect_tx": "mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;",
    "mbarrier_inval": "mbarrier.inval.shared.b64 [$0];",
}


def select_instructions(function: ir.Function, mapping: ThreadMapping, arch: Arch) -> ir.Function:
    return _Selection(function, mapping, arch).run()


def tensor_maps(function: ir.Function) -> tuple[TensorMap, ...]:
    """They are passed after the other parameters, by the name `TENSOR_MAP` and their number."""
    copies = (op for op in function.body.walk() if "tensor_map" in op.attrs)
    return tuple(dict.fromkeys(op.attrs["tensor_map"] for op in copies))


def _plain(op: ir.Op, operands: ir.Values) -> ir.Values:
    return asm(_PLAIN[op.name].format(**op.attrs), operands)


def _nothing(op: ir.Op, operands: ir.Values) -> ir.Values:
    return ()


def _as_it_is(op: ir.Op, operands: ir.Values) -> ir.Values:
    """For arithmetic, which has been simplified already."""
    return ir.emit(op.name, operands, [op.result.type], **op.attrs).results


def _shuffle_lanes(op: ir.Op, operands: ir.Values) -> ir.Values:
    mode = "bfly" if op.attrs["relative"] else "idx"
    return asm(f"shfl.sync.{mode}.b32 $0, $1, $2, 31, -1;", operands, [ir.U32])


def _redux(op: ir.Op, operands: ir.Values) -> ir.Values:
    kind, dtype = op.attrs["kind"], op.result.dtype
    letter = "b" if kind in ("and", "or", "xor") else "s" if dtype.is_signed else "u"
    return asm(f"redux.sync.{kind}.{letter}32 $0, $1, -1;", operands, [dtype])


def _reduce_by_shuffles(op: ir.Op, operands: ir.Values) -> ir.Values:
    (x,) = operands
    for bit in range(log2(WARP)):
        (other,) = asm(f"shfl.sync.bfly.b32 $0, $1, {1 << bit}, 31, -1;", [x], [x.dtype])
        x = ir.elementwise(op.attrs["kind"], x, other)
    return [x]


def _warp_uniform(word: ir.Value) -> ir.Values:
    return asm("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", [word], [ir.U32], pure=True)


def _elect(op: ir.Op, operands: ir.Values) -> ir.Values:
    elect = partial(asm, "elect.sync _|$0, -1;", (), [ir.BOOL])
    return ir.if_(operands[0], elect, lambda: [ir.FALSE])


def _fence(op: ir.Op, operands: ir.Values) -> ir.Values:
    kind = "sc" if op.attrs["order"] is ir.Order.SEQ_CST else "acq_rel"
    return asm(f"fence.{kind}.{memory.SCOPES[op.attrs['scope']]};")


def _shared_address(op: ir.Op, operands: ir.Values) -> ir.Values:
    return [special(llvm.SHARED_ARRAY) + operands[0] * op.attrs["stride"] + op.attrs["offset"]]


def _generic_address(op: ir.Op, operands: ir.Values) -> ir.Values:
    return asm("cvta.shared.u64 $0, $1;", [ir.cast(operands[0], ir.I64)], [ir.I64], pure=True)


def _ldmatrix(op: ir.Op, operands: ir.Values) -> ir.Values:
    count, transposed = len(op.results), ".trans" if op.attrs["transposed"] else ""
    name = f"ldmatrix.sync.aligned.m8n8.x{count}{transposed}.shared.b16"
    return asm(f"{name} {listed(0, count)}, [${count}];", operands, [ir.U32] * count)


def _stmatrix(op: ir.Op, operands: ir.Values) -> ir.Values:
    count, transposed = len(operands) - 1, ".trans" if op.attrs["transposed"] else ""
    name = f"stmatrix.sync.aligned.m8n8.x{count}{transposed}.shared.b16"
    return asm(f"{name} [$0], {listed(1, count)};", operands)


def _paired(op: ir.Op, operands: ir.Values) -> ir.Values:
    name, source, to = op.attrs["operation"], op.attrs["source"], op.attrs["to"]
    inputs = ", ".join(f"${i + 1}" for i in range(len(operands)))
    if name == "neg":
        text = f"neg.{MMA_TYPES[to]}x2 $0, $1;"
    elif name != "cast":
        text = f"{name}.rn.{MMA_TYPES[to]}x2 $0, {inputs};"
    elif to.is_integer:
        steps = [f"cvt.rzi.s32.f32 {x}, ${i + 1};" for i, x in enumerate("ab")]
        steps.append(f"cvt.pack.sat.{MMA_TYPES[to]}.s32.b32 a, b, a, 0; cvt.u16.u32 $0, a;")
        text = f"{{ .reg .b32 a, b; {' '.join(steps)} }}"
    elif source is ir.F32:
        text = f"cvt.rn{'.satfinite' if to.size == 1 else ''}.{MMA_TYPES[to]}x2.f32 $0, $2, $1;"
    else:
        text = f"cvt.rn.{MMA_TYPES[to]}x2.{MMA_TYPES[source]}x2 $0, $1;"
    return asm(text, operands, [op.result.dtype], pure=True)


def _mma_types(op: ir.Op) -> tuple[str, str, str, int]:
    """Those of the accumulator, A and B, and how much of K one instruction takes."""
    a, b = op.attrs["a"], op.attrs["b"]
    return "f32" if a.is_float else "s32", MMA_TYPES[a], MMA_TYPES[b], MMA_K_BYTES // a.size


def _mma(op: ir.Op, operands: ir.Values) -> ir.Values:
    total, a, b, k = _mma_types(op)
    registers = ", ".join(listed(*part) for part in ((0, 4), (4, 4), (8, 2), (10, 4)))
    text = f"mma.sync.aligned.m16n8k{k}.row.col.{total}.{a}.{b}.{total} {registers};"
    return asm(text, operands, [x.dtype for x in op.results])


def _narrow_mma(op: ir.Op, operands: ir.Values) -> ir.Values:
    """From instructions that take half as much of K and, for integers, half as many rows.

    The words of A are for the upper and the lower rows of one half of K, and then of the other.
    """
    (total, a, b, k), sums = _mma_types(op), list(operands[6:])
    words = 2 if op.attrs["a"].is_float else 1  # of A, which each take 8 rows
    count = 2 * words
    parts = (0, count), (count, words), (count + words, 1), (count + words + 1, count)
    name = f"mma.sync.aligned.m{8 * words}n8k{k // 2}.row.col.{total}.{a}.{b}.{total}"
    text = f"{name} {', '.join(listed(*part) for part in parts)};"
    for first in range(0, 4, words):
        half, at = first // 2, first % 2 * 2
        inputs = [*operands[first : first + words], operands[4 + half], *sums[at : at + count]]
        sums[at : at + count] = asm(text, inputs, [sums[0].dtype] * count)
    return sums


def _wgmma(op: ir.Op, operands: ir.Values) -> ir.Values:
    (total, a, b, k), count = _mma_types(op), len(op.results)
    accumulators, inputs = operands[:count], operands[count:]
    name = f"wgmma.mma_async.sync.aligned.m64n{2 * count}k{k}.{total}.{a}.{b}"
    width = 4 if inputs[0].dtype is ir.U32 else 1  # A is in registers, or is a descriptor
    options = ["1", "1"] if total == "f32" else []  # the scales of A and B
    if op.attrs["a"].size == 2:
        transposed = op.attrs["transposed"]
        options += [f"{x:d}" for x in (transposed if width == 1 else transposed[1:])]
    is_fresh = all(ir.equals(x, 0) for x in accumulators)
    lines = ["wgmma.fence.sync.aligned;"] if op.attrs["fence"] else []
    for at in range(count, len(operands), width + 1):
        adds = "0" if is_fresh and at == count else "1"
        parts = [listed(0, count), listed_if_many(at, width), f"${at + width}", adds, *options]
        lines.append(f"{name} {', '.join(parts)};")
    types = [x.dtype for x in op.results]
    return asm("\n".join(lines), inputs, types, initial=() if is_fresh else accumulators)


def _wgmma_wait(op: ir.Op, accumulators: ir.Values) -> ir.Values:
    text = f"wgmma.wait_group.sync.aligned {op.attrs['pending']};"
    return asm(text, (), [x.dtype for x in accumulators], initial=accumulators)


def _mbarrier_arrive(op: ir.Op, operands: ir.Values) -> ir.Values:
    mbarrier, live = operands
    is_first_lane = ir.equal(special("%tid.x") & WARP - 1, 0)
    asm(_BARRIERS[Among.WARP])
    return predicated("mbarrier.arrive.shared.b64 _, [];", mbarrier, live & is_first_lane, ())


def _mbarrier_arrive_in_cluster(op: ir.Op, operands: ir.Values) -> ir.Values:
    """The first two lanes arrive."""
    (mbarrier, live, has_peer), lane = operands, special("%tid.x") & WARP - 1
    rank = special("%cluster_ctarank") ^ lane & ir.cast(has_peer, ir.U32)
    address = in_block(mbarrier, rank)
    asm(_BARRIERS[Among.WARP])
    return predicated("mbarrier.arrive.shared::cluster.b64 _, [];", address, live & (lane < 2), ())


def _roles_barrier(op: ir.Op, operands: ir.Values) -> ir.Values:
    """The aligned forms are only for threads that all come to the same instruction."""
    if op.attrs["among"] is Among.CLUSTER:
        relaxed = "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;"
        arrive = relaxed if op.attrs["relaxed"] else "barrier.cluster.arrive;"
        return asm(f"{arrive} barrier.cluster.wait;")
    return asm(f"barrier.sync {op.attrs['number']};")


def _mbarrier_wait(op: ir.Op, operands: ir.Values) -> ir.Values:
    text = "again: mbarrier.try_wait.parity.shared.b64 p, [$0], $1; @!p bra again;"
    return asm(f"{{ .reg .pred p; {text} }}", [operands[0], ir.cast(operands[1], ir.U32)])


def _tensor_map(number: int) -> ir.Value:
    text = f"{{ .reg .b64 a; mov.b64 a, {TENSOR_MAP}{number}; cvta.param.u64 $0, a; }}"
    return asm(text, (), [ir.I64], pure=True)[0]


def _tma_store_wait(op: ir.Op, operands: ir.Values) -> ir.Values:
    until = "" if op.attrs["until_written"] else ".read"
    return asm(f"cp.async.bulk.wait_group{until} {op.attrs['pending']};")


def _turn(op: ir.Op, operands: ir.Values) -> ir.Values:
    (own,), threads = _warp_uniform(special("%tid.x") >> log2(WARPGROUP)), 2 * WARPGROUP
    if op.name == "await_turn":
        return asm(f"bar.sync $0, {threads};", [own + _TURN_BARRIERS])
    passes = ir.equal(own, 1) if op.name == "first_turn" else ir.TRUE
    return ir.if_(passes, partial(asm, f"bar.arrive $0, {threads};", [(own ^ 1) + _TURN_BARRIERS]))


_RULES: dict[str, Rule] = {
    **dict.fromkeys(ir.ELEMENTWISE, _as_it_is),
    **dict.fromkeys(_PLAIN, _plain),
    **handwritten.RULES,
    "shuffle_lanes": _shuffle_lanes,
    "warp_uniform": lambda op, operands: _warp_uniform(*operands),
    "opaque": lambda op, address: asm("mov.b64 $0, $1;", address, [ir.I64], pure=True),
    "elect": _elect,
    "prefetch_l2": lambda op, x: predicated("prefetch.global.L2 [];", x[0], x[1], ()),
    "fence": _fence,
    **dict.fromkeys(("memory_effect", "next_program"), _nothing),  # they have placed the barriers
    "shared_address": _shared_address,
    "generic_address": _generic_address,
    "join_halves": lambda op, halves: asm("mov.b32 $0, {$1, $2};", halves, [ir.U32], pure=True),
    "paired": _paired,
    "load_matrices": _ldmatrix,
    "store_matrices": _stmatrix,
    "wgmma": _wgmma,
    "wgmma_wait": _wgmma_wait,
    "as_mbarrier": lambda op, address: address,
    "mbarrier_arrive": _mbarrier_arrive,
    "mbarrier_arrive_in_cluster": _mbarrier_arrive_in_cluster,
    "mbarrier_wait": _mbarrier_wait,
    "roles_barrier": _roles_barrier,
    "rank_in_cluster": lambda op, operands: [special("%cluster_ctarank")],
    "tma_store_wait": _tma_store_wait,
    **dict.fromkeys(("first_turn", "await_turn", "pass_turn"), _turn),
}


class _Selection(ir.Rewriter):
    def __init__(self, function: ir.Function, mapping: ThreadMapping, arch: Arch) -> None:
        super().__init__(function)
        self.mapping, self.arch, self.tensor_maps = mapping, arch, tensor_maps(function)
        self.warps: range | None = None  # those of the role that is being rewritten
        self.rules: dict[str, Rule] = {
            **_RULES,
            "program_id": partial(self._place_in_grid, "%ctaid", "%clusterid"),
            "num_programs": partial(self._place_in_grid, "%nctaid", "%nclusterid"),
            "thread_index": self._thread_index,
            "thread_barrier": self._thread_barrier,
            "thread_load": partial(memory.load, arch=arch),
            "copy_async": partial(memory.copy_async, arch=arch),
            "thread_store": partial(memory.store, cluster_blocks=mapping.blocks),
            "thread_atomic": partial(memory.atomic, arch=arch),
            "tma_load_box": self._tma_load_box,
            "tma_multicast_box": self._tma_multicast_box,
            "tma_store_box": self._tma_store_box,
            "roles": self._roles,
            "reduce_lanes": _redux if arch.has_redux else _reduce_by_shuffles,
            "mma": _mma if arch.has_wide_mma else _narrow_mma,
        }
        if not arch.has_cp_async:
            self.rules |= dict.fromkeys(("cp_async_commit", "cp_async_wait"), _nothing)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        rule = self.rules.get(op.name)
        return rule(op, operands) if rule else super().rewrite(op, operands)

    def _place_in_grid(
        self, of_block: str, of_cluster: str, op: ir.Op, operands: ir.Values
    ) -> ir.Values:
        name = of_cluster if self.mapping.blocks > 1 else of_block
        return [special(f"{name}.{'xyz'[op.attrs['axis']]}", ir.I32)]

    def _thread_index(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if self.mapping.blocks == 1:
            return [special("%tid.x")]
        return [special("%cluster_ctarank") * self.mapping.block_threads + special("%tid.x")]

    def _thread_barrier(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if self.warps and op.attrs["among"] is Among.BLOCK:
            return asm(f"bar.sync 0, {len(self.warps) * WARP};")
        return asm(_BARRIERS[op.attrs["among"]])

    def _box_at(self, op: ir.Op, address: ir.Value) -> ir.Values:
        """The address of the tensor map, and the box's last two coordinates."""
        tensor_map = _tensor_map(self.tensor_maps.index(op.attrs["tensor_map"]))
        # After the box's own three axes, a map has one of 16 bytes and one of 2^32.
        return tensor_map, ir.cast(address, ir.U32) >> 4, ir.cast(address >> 32, ir.U32)

    def _tma_store_box(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        source, target = operands
        name = "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group"
        if op.attrs["tensor_map"].adds:
            name = "cp.reduce.async.bulk.tensor.5d.global.shared::cta.add.bulk_group"
        # The same thread is elected each time. With a branch, LLVM could sink into it the shuffle
        # of a `warp_uniform` address, which would wait for ever for the other threads.
        text = f"elect.sync _|p, -1; @p {name} [$1, {{0, 0, 0, $2, $3}}], [$0];"
        return asm(f"{{ .reg .pred p; {text} }}", [source, *self._box_at(op, target)])

    def _tma_load_box(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        target, mbarrier, source = operands
        # On sm_120, the assembler makes a call of a copy that might reach another block.
        space = "cta" if self.arch.has_tma_to_cta and self.mapping.blocks == 1 else "cluster"
        name = f"cp.async.bulk.tensor.5d.shared::{space}.global.mbarrier::complete_tx::bytes"
        inputs = [target, mbarrier, *self._box_at(op, source)]
        return asm(f"{name} [$0], [$2, {{0, 0, 0, $3, $4}}], [$1];", inputs)

    def _tma_multicast_box(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        target, mbarrier, source = operands
        name = "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        inputs = [target, mbarrier, *self._box_at(op, source), ir.constant(0b11, ir.U16)]
        return asm(f"{name}.multicast::cluster [$0], [$2, {{0, 0, 0, $3, $4}}], [$1], $5;", inputs)

    def _roles(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        """The assembler obeys `setmaxnreg` only where each role is one branch of an `if`."""
        roles: tuple[Role, ...] = op.attrs["roles"]
        (warp,), outer = _warp_uniform(special("%tid.x") >> log2(WARP)), self.warps
        most = max(role.registers or 0 for role in roles)

        def play(number: int, first: int) -> None:
            role = roles[number]
            if role.registers:
                change = "inc" if role.registers == most else "dec"
                asm(f"setmaxnreg.{change}.sync.aligned.u32 {role.registers};")
            self.warps = range(first, first + role.warps)
            # Each role finds the shared buffers anew, which spares a register across the branch.
            for buffer in (x for x in self.function.body.ops if x.name == "shared_address"):
                (self.values[buffer.result],) = _shared_address(buffer, self.operands(buffer))
            if role == PRODUCER:  # while it waits for the mbarriers to be made
                for tensor_map in map(_tensor_map, range(len(self.tensor_maps))):
                    asm("prefetch.tensormap [$0];", [tensor_map])
            self.inline(op.regions[number])

        def choose(number: int, first: int) -> None:
            if number == len(roles) - 1:
                return play(number, first)
            end = first + roles[number].warps
            ir.if_(warp >= end, partial(choose, number + 1, end), partial(play, number, first))

        choose(0, outer.start if outer else 0)
        self.warps = outer
        return ()
