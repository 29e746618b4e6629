"""Memory order, scope and cache policy, against the patterns of PTX's memory model.

A release is a barrier of the program's threads, and then a releasing instruction, or a fence and
relaxed ones. An acquire is the mirror of that. Sequential consistency needs a `fence.sc` first.
"""

import re

import numpy as np
import pytest

import anytile.cutile as ct
import anytile.tilelang as tilelang
import anytile.tilelang.language as T
import anytile.triton as triton
import anytile.triton.language as tl
from anytile import cuda, ir, passes
from tests.cuda.harness import assemble, build, whole

SCOPES = {ir.Scope.BLOCK: "cta", ir.Scope.DEVICE: "gpu", ir.Scope.SYSTEM: "sys"}


def steps_in(ptx):
    """Accesses to global memory, fences and barriers, without types. Repeats count once."""
    pattern = (
        r"\b((?:ld|st|atom|red)\.\S*global\S*|fence\.\w+\.\w+|bar\.sync|barrier\.cluster\.wait)"
    )
    names = [re.sub(r"(\.v\d)?\.[usb]\d+$", "", x) for x in re.findall(pattern, ptx)]
    return [x for i, x in enumerate(names) if x not in names[i - 1 : i]]


def steps_of(body, mapping=cuda.ThreadMapping(128), arrays=3):  # noqa: B008
    function = build(body, [np.zeros(1)] * arrays)
    return steps_in(assemble(function, 90, cuda.Overrides(mapping))[0].text)


def tile(base, size=128):
    return whole(base, (size,), ir.I32)


@pytest.mark.parametrize("scope", ir.Scope)
@pytest.mark.parametrize("size", [1, 1024])
def test_a_release_store_follows_every_thread_of_the_program(scope, size):
    def body(data, flag, _):
        ir.store(tile(data), ir.iota(128))
        ir.store(tile(flag, size), ir.iota(size), order=ir.Order.RELEASE, scope=scope)

    s = SCOPES[scope]
    many = [f"fence.acq_rel.{s}", f"st.relaxed.{s}.global"]
    release = [f"st.release.{s}.global"] if size == 1 else many
    assert steps_of(body) == ["st.global", "bar.sync", *release]


@pytest.mark.parametrize("scope", ir.Scope)
def test_every_thread_of_the_program_follows_an_acquire_load(scope):
    def body(data, flag, out):
        ir.load(tile(flag, 1024), ir.I32, order=ir.Order.ACQUIRE, scope=scope)
        ir.store(tile(out), ir.load(tile(data), ir.I32))

    def scalar(data, flag, out):
        ir.load(tile(flag, 1), ir.I32, order=ir.Order.ACQUIRE, scope=scope)
        ir.store(tile(out), ir.load(tile(data), ir.I32))

    s, rest = SCOPES[scope], ["bar.sync", "ld.global", "st.global"]
    assert steps_of(body) == [f"ld.relaxed.{s}.global", f"fence.acq_rel.{s}", *rest]
    assert steps_of(scalar) == [f"ld.acquire.{s}.global", *rest]


def test_relaxed_accesses_keep_their_scope_and_need_no_fence():
    def body(source, target, _):
        how = {"order": ir.Order.RELAXED, "scope": ir.Scope.SYSTEM}
        ir.store(tile(target), ir.load(tile(source), ir.I32, **how), **how)

    assert steps_of(body) == ["ld.relaxed.sys.global", "st.relaxed.sys.global"]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("relaxed", ["red.relaxed.gpu.global.add"]),
        ("acquire", ["atom.acquire.gpu.global.add"]),
        ("release", ["red.release.gpu.global.add"]),
        ("acq_rel", ["atom.acq_rel.gpu.global.add"]),
        ("seq_cst", ["fence.sc.gpu", "atom.relaxed.gpu.global.add", "fence.acq_rel.gpu"]),
    ],
)
def test_atomics(order, expected):
    assert steps_of(lambda x, *_: ir.atomic("add", tile(x, 1), ir.iota(1), order=order)) == expected


def test_block_scope_spans_a_program_of_several_blocks():
    def body(x, *_):
        ir.atomic("add", tile(x, 1), ir.iota(1), order="relaxed", scope="block")

    assert steps_of(body) == ["red.relaxed.cta.global.add"]
    assert steps_of(body, cuda.ThreadMapping(256, blocks=2))[-1] == "red.relaxed.gpu.global.add"


@pytest.mark.parametrize(
    ("load", "store", "expected"),
    [
        ({"cache_modifier": ".cg"}, {"cache_modifier": ".cg"}, ["ld.global.cg", "st.global.cg"]),
        ({"cache_modifier": ".ca"}, {"cache_modifier": ".wb"}, ["ld.global.ca.nc", "st.global.wb"]),
        ({"cache_modifier": ".cs"}, {"cache_modifier": ".wt"}, ["ld.global.cs.nc", "st.global.wt"]),
        (
            {"cache_modifier": ".cv"},
            {"cache_modifier": ".cs"},
            ["ld.volatile.global", "st.global.cs"],
        ),
        (
            {"eviction_policy": "evict_last"},
            {"eviction_policy": "evict_first"},
            ["ld.global.nc.L1::evict_last.L2::cache_hint", "st.global.L1::evict_first"],
        ),
        (
            {"eviction_policy": "evict_last", "cache_modifier": ".cg"},
            {},
            ["ld.global.cg", "st.global"],
        ),
    ],
)
def test_tritons_cache_policies(texts, load, store, expected):
    @triton.jit
    def copy(x, y, LOAD: tl.constexpr, STORE: tl.constexpr):
        i = tl.arange(0, 256)
        tl.store(y + i, tl.load(x + i, **dict(LOAD)), **dict(STORE))

    x, y = np.arange(256, dtype=np.int32), np.zeros(256, np.int32)
    variant = copy[(1,)](x, y, tuple(load.items()), tuple(store.items()))
    assert variant and (x == y).all() and steps_in(texts[0]) == expected


@pytest.mark.parametrize("cache", ir.Cache)
def test_every_cache_policy_assembles(cache):
    def body(source, target, _):
        for_load = ir.Cache.DEFAULT if cache.startswith("write") else cache
        for_store = ir.Cache.DEFAULT if cache is ir.Cache.ALL_LEVELS else cache
        ir.store(tile(target), ir.load(tile(source), ir.I32, cache=for_load), cache=for_store)

    assert len(steps_of(body)) == 2


def test_a_spin_on_a_flag_that_only_the_host_writes_is_kept():
    def body(flag, data, out):
        def is_clear(_):
            return ir.equal(ir.load(whole(flag, (), ir.I32), ir.I32, cache=ir.Cache.GLOBAL), 0)

        ir.while_([], is_clear, lambda _: [])
        ir.store(tile(out), ir.load(tile(data), ir.I32))

    steps = steps_of(body)
    assert steps[:2] == ["ld.global.cg", "bar.sync"] and steps[-1] == "st.global"


def test_a_narrow_pipelined_cg_load_of_changing_memory_does_not_go_through_l1():
    def text(cache):
        def body(a, b, out, n):
            def operand(base, step):
                view = ir.Access.view(
                    base, (32, 32), ir.as_i64(step) * 4, (132, 4), (0, 0), (32, 32)
                )
                return ir.load(view, ir.F32, cache=cache)

            def add(step, sums):
                return [ir.dot(operand(a, step), operand(b, step), sums[0])]

            ir.atomic("add", tile(out, 1), ir.iota(1))
            sums = ir.for_(0, n, 1, [ir.constant(0, ir.F32, (32, 32))], add)
            ir.store(whole(out, (32, 32), ir.F32), *sums)

        function = build(body, [*[np.zeros(1) for _ in range(3)], 3])
        return assemble(function, hints=passes.Hints(num_stages=2))[0].text

    assert "cp.async.ca" in text(ir.Cache.DEFAULT)
    assert "cp.async.ca" not in text(ir.Cache.GLOBAL)


@ct.kernel
def _relay(data, flags, scope: ct.Constant[ct.MemoryScope], limit):
    """Each block adds one to the tile of the block before it."""
    i, tries = ct.bid(0), 0
    while tries < limit and not ct.load(
        flags, i, (), memory_order=ct.MemoryOrder.ACQUIRE, memory_scope=scope
    ):
        tries += 1
    ct.store(data, i + 1, ct.load(data, i, 1024) + 1)
    ct.store(flags, i + 1, 1, memory_order=ct.MemoryOrder.RELEASE, memory_scope=scope)


@pytest.mark.parametrize(("scope", "name"), [("DEVICE", "gpu"), ("SYS", "sys")])
def test_cutile_keeps_order_and_scope(texts, scope, name):
    data, flags = np.zeros(4 * 1024, np.int32), np.int32([1, 0, 0, 0])
    ct.launch(None, (3,), _relay, (data, flags, ct.MemoryScope[scope], 2))
    assert data[::1024].tolist() == [0, 1, 2, 3]
    steps = steps_in(texts[0])
    assert f"ld.acquire.{name}.global" in steps
    assert steps[-3:] == ["st.global", "bar.sync", f"st.release.{name}.global"]


def _store_buffering(pairs):
    """Each block of a pair raises its own flag, and then reads the other's."""

    @T.prim_func
    def kernel(flags: T.Tensor((pairs, 2, 32), "int32"), seen: T.Tensor((pairs, 2), "int32")):
        with T.Kernel(2, pairs, threads=1) as (side, pair):
            T.atomic_store(flags[pair, side, 0], 1, "seq_cst")
            seen[pair, side] = T.atomic_load(flags[pair, 1 - side, 0], "seq_cst")

    return tilelang.compile(kernel)


def test_tilelangs_seq_cst_is_not_weakened(texts):
    _store_buffering(1)(np.zeros((1, 2, 32), np.int32), np.zeros((1, 2), np.int32))
    steps = [x for x in steps_in(texts[0]) if x.startswith(("fence.sc", "atom"))]
    assert [x.split(".")[0] for x in steps] == ["fence", "atom", "fence", "atom"]


@pytest.mark.gpu
def test_messages_pass_along_a_chain_on_a_card():
    import torch

    for _ in range(50):
        data = torch.zeros(101 * 1024, dtype=torch.int32, device="cuda")
        flags = (torch.arange(101, device="cuda") == 0).int()
        ct.launch(None, (100,), _relay, (data, flags, ct.MemoryScope.DEVICE, 10**7))
        assert (data.view(101, 1024) == torch.arange(101, device="cuda")[:, None]).all()


@pytest.mark.gpu
def test_one_of_each_pair_sees_the_other_on_a_card():
    import torch

    kernel = _store_buffering(20_000)
    for _ in range(20):
        flags, seen = (
            torch.zeros(20_000, 2, *x, dtype=torch.int32, device="cuda") for x in ([32], [])
        )
        kernel(flags, seen)
        assert seen.any(1).all()


@pytest.mark.gpu
def test_a_cg_load_is_not_stale_on_a_card():
    import torch

    @triton.jit
    def hand_over(flags, data, out, LIMIT: tl.constexpr):
        i, tries = tl.arange(0, 128), 0
        if tl.program_id(1) == 0:
            while (tl.load(flags + 64, volatile=True) == 0) & (tries < LIMIT):
                tries += 1
            tl.store(data + i, 1)
            tl.atomic_xchg(flags, 1)
        else:
            cached = tl.load(data + i, cache_modifier=".cg")
            tl.atomic_xchg(flags + 64, tl.sum(cached) + 1, sem="relaxed")
            while (tl.load(flags, volatile=True) == 0) & (tries < LIMIT):
                tries += 1
            tl.store(out + i, tl.load(data + i, cache_modifier=".cg"))

    flags, data, out = (torch.zeros(128, dtype=torch.int32, device="cuda") for _ in range(3))
    hand_over[(1, 2)](flags, data, out, 200_000)
    assert out.sum() == 128
