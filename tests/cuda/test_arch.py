"""Each architecture gets PTX that it has the instructions for."""

import re

import numpy as np
import pytest

from anytile import cuda, ir
from anytile.errors import DeviceError
from tests.cuda.harness import assemble, build, random_array, whole
from tests.cuda.test_pipelining import matmul


def text_of(kernel, sm, **plan):
    body, *arguments = kernel
    return assemble(build(body, arguments), sm, cuda.Overrides(**plan))[0].text


@pytest.mark.parametrize(
    ("sm", "header", "loader", "product"),
    [
        (75, "8.1 sm_75", "ld.global.cg.v4", "mma.sync.aligned.m16n8k8"),
        (86, "8.1 sm_86", "cp.async.cg", "mma.sync.aligned.m16n8k16"),
        (90, "8.1 sm_90a", "cp.async.bulk.tensor.5d.shared::cluster", "wgmma"),
        (100, "8.6 sm_100a", "cp.async.bulk.tensor.5d.shared::cta", "mma.sync.aligned.m16n8k16"),
        (120, "8.7 sm_120a", "cp.async.bulk.tensor.5d.shared::cta", "mma.sync.aligned.m16n8k16"),
        (121, "8.8 sm_121a", "cp.async.bulk.tensor.5d.shared::cta", "mma.sync.aligned.m16n8k16"),
        (130, "8.8 sm_121", "cp.async.cg", "mma.sync.aligned.m16n8k16"),
    ],
)
def test_a_matmul_assembles_with_what_each_has(sm, header, loader, product):
    text = text_of(matmul(ir.F16, 64, 16, 32), sm)
    assert " ".join(re.findall(r"^\.(?:version|target) (\S+)", text, re.MULTILINE)) == header
    assert loader in text and product in text


@pytest.mark.parametrize(
    ("dtype", "product"),
    [(ir.I8, "m8n8k16"), (ir.F8E4M3, "m16n8k8"), (ir.BF16, "fma.rn"), (ir.F32, "fma.rn")],
    ids=str,
)
def test_turing_multiplies_every_type(dtype, product):
    assert product in text_of(matmul(dtype, 16, 16, 32), 75)


def test_turing_reduces_narrows_and_takes_cache_policies():
    def body(x, y, total):
        tile = ir.load(whole(x, (256,), ir.F32), ir.F32, cache=ir.Cache.EVICT_LAST)
        halves = ir.cast(ir.cast(tile, ir.F16) * 3, ir.BF16)
        ir.store(whole(y, (256,), ir.BF16), ir.maximum(halves, 1, propagate_nan=True))
        ir.store(whole(total, (), ir.I32), ir.reduce_with("add", ir.cast(tile, ir.I32), 0))

    kernel = body, *(random_array(256, x) for x in (ir.F32, ir.BF16, ir.I32))
    ampere, turing = (text_of(kernel, sm, mapping=cuda.ThreadMapping(32)) for sm in (80, 75))
    assert "redux" in ampere and turing.count("shfl") == 5


@pytest.mark.parametrize("sm", [100, 120])
def test_blackwell_takes_its_own_instructions_inline(sm):
    def body(x):
        text = "{ .reg .b8 b; cvt.rn.satfinite.e2m1x2.f32 b, $1, $1; cvt.u32.u8 $0, b; }"
        attrs = {"text": text, "constraints": "=r,f", "volatile": False}
        tile = ir.load(whole(x, (32,), ir.F32), ir.F32)
        ir.store(whole(x, (32,), ir.U32), ir.emit("asm", [tile], [(ir.U32, (32,))], **attrs).result)

    assert "e2m1x2" in text_of((body, np.zeros(32, np.float32)), sm)


@pytest.mark.parametrize("sm", [100, 120])
def test_blackwell_gives_a_producers_registers_away(sm):
    kernel = matmul(ir.F16, 128, 16, 32)
    assert "setmaxnreg" in text_of(kernel, sm, mapping=cuda.ThreadMapping(256), producer=True)


def test_an_unlisted_capability_gets_modest_limits_and_an_old_one_is_refused():
    arch = cuda.arch_of(110)
    assert (arch.ptx_target, arch.shared_bytes, arch.has_tma) == ("sm_103", 99 << 10, False)
    with pytest.raises(DeviceError, match="sm_75 or later, not sm_70"):
        cuda.arch_of(70)


@pytest.mark.parametrize(
    ("name", "card", "target", "kilobytes"),
    [
        ("", 90, "sm_90a", 227),
        ("sm_90a", 90, "sm_90a", 227),
        ("sm_75", 90, "sm_75", 64),
        ("SM80", 86, "sm_80", 99),
        ("9.0", 100, "sm_90", 227),
    ],
)
def test_a_card_stands_in_for_an_older_one(monkeypatch, name, card, target, kilobytes):
    monkeypatch.setenv("ANYTILE_GPU", name)
    arch = cuda.arch_for_card(card)
    assert (arch.ptx_target, arch.shared_bytes >> 10) == (target, kilobytes)


@pytest.mark.parametrize(("name", "reason"), [("sm_100", "does not run on"), ("t4", "such as")])
def test_it_cannot_for_a_newer_one(monkeypatch, name, reason):
    monkeypatch.setenv("ANYTILE_GPU", name)
    with pytest.raises(DeviceError, match=reason):
        cuda.arch_for_card(90)
