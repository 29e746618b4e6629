"""The instructions that only hand-written warp roles use."""

from collections.abc import Callable

from anytile import ir
from anytile.cuda.ptx.asm import asm, in_block, predicated, special

_TEXTS = {
    "wgmma_wait_group": "wgmma.wait_group.sync.aligned {pending};",
    "mbarrier_add_tx": "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [$0], $1;",
    "mbarrier_complete_tx": "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [$0], $1;",
    "cluster_arrive": "barrier.cluster.arrive;",
    "cluster_wait": "barrier.cluster.wait;",
    "fence_cluster": "fence.acq_rel.cluster;",
}


def _arrive(op: ir.Op, operands: ir.Values) -> ir.Values:
    mbarrier, count, live = operands
    space = "shared::cluster" if op.attrs["is_remote"] else "shared"
    return predicated(f"mbarrier.arrive.{space}.b64 _, [], $0;", mbarrier, live, [count])


def _copies_arrive(op: ir.Op, operands: ir.Values) -> ir.Values:
    return asm(
        f"cp.async.mbarrier.arrive{'.noinc' if op.attrs['counts'] else ''}.shared.b64 [$0];",
        operands,
    )


def _named_barrier(op: ir.Op, operands: ir.Values) -> ir.Values:
    """Roles come to it at different instructions, which `bar.sync` does not allow."""
    count = f", {op.attrs['threads']}" if op.attrs["threads"] else ""
    return asm(f"barrier.{'sync' if op.attrs['waits'] else 'arrive'} {op.attrs['number']}{count};")


def _set_registers(op: ir.Op, operands: ir.Values) -> ir.Values:
    change = "inc" if op.attrs["grows"] else "dec"
    return asm(f"setmaxnreg.{change}.sync.aligned.u32 {op.attrs['count']};")


def _peer_address(op: ir.Op, operands: ir.Values) -> ir.Values:
    address, rank = operands
    text = "{ .reg .b64 a; cvta.shared.u64 a, $1; mapa.u64 $0, a, $2; }"
    return asm(text, [ir.cast(address, ir.I64), rank], [ir.I64], pure=True)


RULES: dict[str, Callable[[ir.Op, ir.Values], ir.Values]] = {
    **dict.fromkeys(_TEXTS, lambda op, xs: asm(_TEXTS[op.name].format(**op.attrs), xs)),
    "pinned": lambda op, address: asm("mov.b32 $0, $1;", address, [ir.U32]),
    "thread_in_block": lambda op, operands: [special("%tid.x")],
    "cluster_address": lambda op, operands: [in_block(*operands)],
    "peer_address": _peer_address,
    "mbarrier_arrive_by": _arrive,
    "cp_async_mbarrier_arrive": _copies_arrive,
    "named_barrier": _named_barrier,
    "set_registers": _set_registers,
}
