"""Each operation of block IR and thread IR has a rule, and each rule can fail."""

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import Loader, Overrides, ThreadMapping, arch_of, compiler, operations
from anytile.gpu import block_ir, thread_ir
from anytile.gpu.linear_layout import Layout
from tests.cuda import test_multicast, test_stores
from tests.cuda.harness import build, whole
from tests.cuda.test_pipelining import matmul
from tests.cuda.test_roles import attention
from tests.gpu.test_prefetching import normalised_rows

DECLARED = [
    *block_ir.OPERATIONS,
    *thread_ir.BOTH_LEVELS,
    *thread_ir.OPERATIONS,
    *operations.BLOCK_OPERATIONS,
    *operations.BOTH_LEVELS,
    *operations.THREAD_OPERATIONS,
]

_ONE_WARP_WITH_L2 = {"mapping": ThreadMapping(32), "prefetch": 0, "prefetch_l2": True}


def _lowered(body, *arguments, sm=90, **given):
    return compiler.plan_and_lower(
        build(body, arguments), passes.Hints(), arch_of(sm), Overrides(**given)
    )


def _scattered(x, y):
    scratch = ir.emit("scratch", (), [(ir.MEMORY, ())], bytes=256).result
    tile = ir.load(whole(x, (8, 8), ir.I32), ir.I32)
    bases = ir.select(tile > 0, ir.broadcast(scratch, (8, 8)), ir.broadcast(y, (8, 8)))
    ir.atomic("add", ir.Access.gather(bases, ir.cast(tile, ir.I64)), ir.permute(tile, (1, 0)))


def _chained(x, y):
    tile, zero = ir.load(whole(x, (64, 64), ir.F16), ir.F16), ir.constant(0, ir.F32, (64, 64))
    square = ir.cast(ir.dot(tile, tile, zero), ir.F16)
    ir.store(whole(y, (64, 64), ir.F32), ir.dot(tile, square, zero))


@pytest.fixture(scope="module")
def examples():
    """An operation of each name, from real kernels."""
    kernels = [
        _lowered(*attention(107), mapping=ThreadMapping(256), producer=True, ping_pong=True),
        _lowered(*test_multicast.grouped(), **test_multicast.PLAN),
        _lowered(*matmul(ir.F16, 64, 16, 32), sm=80, loader=Loader.CP_ASYNC),
        _lowered(*test_stores.products(), **test_stores.PLAN),
        _lowered(_scattered, np.zeros(1), np.zeros(1)),
        _lowered(normalised_rows, np.zeros(1), np.zeros(1), 5, **_ONE_WARP_WITH_L2),
        _lowered(_chained, np.zeros(1), np.zeros(1)),
    ]
    for kernel in kernels:
        kernel.verify()
    functions = (
        x for kernel in kernels for x in (kernel.pipelined, kernel.distributed, kernel.threads)
    )
    return {op.name: op for function in functions for op in function.body.walk()}


def _is_accepted(name, operands, results, attrs, regions=()):
    function = ir.Function("kernel", [])
    op = ir.Op(name, operands, results, attrs, regions, None)
    function.body.ops = [op]
    function.body.params = [
        *operands,
        *(x for r in regions for op in r.walk() for x in op.operands),
    ]
    try:
        ir.verify(function, {"vector"})
    except ir.InvalidIR:
        return False
    return True


@pytest.mark.parametrize("name", DECLARED)
def test_a_wrong_type_or_count_is_refused(examples, name):
    op = examples[name]
    operands, results = list(op.operands), [x.type for x in op.results]
    regions = [ir.Block() for _ in op.regions]
    assert _is_accepted(name, operands, results, op.attrs, regions)
    odd = ir.constant(0, ir.F64, (3,))
    assert not _is_accepted(name, [*operands, odd], results, op.attrs, regions)
    assert not _is_accepted(name, operands, [*results, odd.type], op.attrs, regions)
    for i in range(len(operands)):
        assert not _is_accepted(
            name, [*operands[:i], odd, *operands[i + 1 :]], results, op.attrs, regions
        )
    for i in range(len(results)):
        assert not _is_accepted(
            name, operands, [*results[:i], odd.type, *results[i + 1 :]], op.attrs, regions
        )


def test_a_wgmma_of_one_boolean_is_refused(examples):
    assert not _is_accepted("wgmma", [ir.TRUE], [], examples["wgmma"].attrs)


@pytest.mark.parametrize("name", ["add", "reduce", "broadcast_in_dim", "store", "for", "dot_start"])
def test_a_tile_in_the_wrong_layout_is_refused(name):
    lowered = _lowered(*attention(64))
    ops = (op for op in lowered.distributed.body.walk() if op.name == name)
    tile = next(
        x for op in ops for x in op.operands[::-1] if x.count > 4 and isinstance(x.layout, Layout)
    )
    tile.layout = Layout(tile.layout.registers, tile.layout.threads[::-1])
    with pytest.raises(ir.InvalidIR, match="has the wrong layouts"):
        lowered.verify()


def test_each_level_refuses_the_operations_of_the_other():
    lowered = _lowered(*attention(64))
    lowered.distributed.body.ops.append(ir.Op("wgmma_commit", (), (), {}, (), None))
    with pytest.raises(ir.InvalidIR, match="wgmma_commit is not of block IR"):
        lowered.verify()
    lowered.distributed.body.ops.pop()
    lowered.threads.body.ops.append(ir.Op("iota", (), [(ir.I32, (4,))], {}, (), None))
    with pytest.raises(ir.InvalidIR, match="iota is not of thread IR"):
        lowered.verify()
