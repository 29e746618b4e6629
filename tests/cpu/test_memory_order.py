"""Memory order in AArch64's assembly, as no emulator on x86-64 shows what it may reorder.

The data here are bytes and the flags have 16 bits, which tells their instructions from all others.
"""

import re

import numpy as np
import pytest

from anytile import cpu, ir, llvm, passes
from anytile.ir import Order
from tests.cuda.harness import build, whole

_STEP = r"^\s+(dmb\s+\w+|(?:ld|st)[al]?x?r[bh])\b"


def steps_of(body):
    """The accesses and fences of a kernel for AArch64, in order."""
    target = cpu.Target(llvm.MACHINES["aarch64"])
    binary = target.compile(build(body, [np.zeros(1)] * 2), passes.Hints())
    return [" ".join(x.split()) for x in re.findall(_STEP, target.assembly(binary), re.MULTILINE)]


def byte(base):
    return whole(base, (), ir.I8)


def half(base, dtype=ir.I16):
    return whole(base, (), dtype)


@pytest.mark.parametrize(("order", "fences"), [(Order.RELAXED, []), (Order.RELEASE, ["dmb ish"])])
def test_a_store(order, fences):
    def body(data, flag):
        ir.store(byte(data), ir.constant(1, ir.I8))
        ir.store(half(flag), ir.constant(1, ir.I16), order=order)

    assert steps_of(body) == ["strb", *fences, "strh"]


@pytest.mark.parametrize(("order", "fences"), [(Order.RELAXED, []), (Order.ACQUIRE, ["dmb ishld"])])
def test_a_load(order, fences):
    def body(data, flag):
        ir.load(half(flag), ir.I16, order=order)
        ir.store(byte(data), ir.load(byte(data), ir.I8) + 1)

    assert steps_of(body) == ["ldrh", *fences, "ldrb", "strb"]


@pytest.mark.parametrize(
    ("kind", "dtype"), [("exchange", ir.I16), ("add", ir.F16), ("max", ir.F16)]
)
@pytest.mark.parametrize(
    ("order", "pair"),
    [
        (Order.RELAXED, ["ldxrh", "stxrh"]),
        (Order.ACQUIRE, ["ldaxrh", "stxrh"]),
        (Order.RELEASE, ["ldxrh", "stlxrh"]),
        (Order.ACQ_REL, ["ldaxrh", "stlxrh"]),
        (Order.SEQ_CST, ["ldaxrh", "stlxrh"]),
    ],
)
def test_an_atomic(kind, dtype, order, pair):
    def body(data, flag):
        ir.atomic(kind, half(flag, dtype), ir.constant(1, dtype), order=order)

    assert list(dict.fromkeys(x for x in steps_of(body) if "x" in x)) == pair


def test_a_barrier_orders_data_before_a_relaxed_flag():
    def body(data, flag):
        ir.store(byte(data), ir.constant(1, ir.I8))
        ir.emit("barrier")
        ir.store(half(flag), ir.constant(1, ir.I16), order=Order.RELAXED)

    assert steps_of(body) == ["strb", "dmb ish", "strh"]
