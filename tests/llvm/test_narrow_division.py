"""Quotients by one divisor round to 16 bits as if each were divided."""

import numpy as np
import pytest

from anytile import ir, llvm
from tests.llvm import cases
from tests.llvm.harness import CPUS, Cpu, Map, build_assembly
from tests.support import casts

GROUP = 64  # lanes that share a divisor


def divided(to, a, b):
    return ir.cast(a / ir.extract(b, 0), to)


def operands(to):
    """A group has at most one awkward lane, which must send it the long way by itself."""
    rng = np.random.default_rng(to.fraction_bits)
    edges = cases.edges(ir.F32)
    patterns = rng.integers(0, 2**32, 3000, np.uint32).view(np.float32)
    divisors = np.concatenate([patterns, np.exp(rng.uniform(-25, 25, 9000)), *[edges] * len(edges)])
    b = divisors.astype(np.float32)[:, None]
    narrow = rng.integers(0, 2**16 - 1, len(b), np.uint16)
    low, high = ((narrow + i).view(to.numpy).astype(np.float64) for i in (0, 1))
    near_ties = ((low + high) / 2 * b[:, 0]).astype(np.float32).view(np.int32)
    awkward = (near_ties + rng.integers(-2, 3, len(b), np.int32)).view(np.float32)
    awkward[-(len(edges) ** 2) :] = np.repeat(edges, len(edges))
    awkward[:200] = np.uint32([0x7FFFFFFF, 0xFFFFFFF0] * 100).view(np.float32)  # NaNs that carry
    a = (np.exp(rng.uniform(-22, 13, (len(b), GROUP))) * b).astype(np.float32)
    a *= rng.choice(np.float32([-1, 1]), a.shape)
    a[np.arange(len(b)), rng.integers(0, GROUP, len(b))] = awkward
    return a.ravel(), np.repeat(b, GROUP)


@pytest.mark.parametrize("target", CPUS)
@pytest.mark.parametrize("to", [ir.BF16, ir.F16], ids=str)
def test_quotients_are_correctly_rounded(target, to):
    with np.errstate(all="ignore"):
        a, b = operands(to)
        x, y = a.astype(to.numpy), b.astype(to.numpy)
        wanted = [(p.astype(np.float32) / q).astype(to.numpy) for p, q in ((a, b), (x, y))]
    maps = [Map(lambda *xs: divided(to, *xs), pair) for pair in ((a, b), (x, y))]
    for lanes in (8, 32, 64):
        for actual, exact, it in zip(target.run(maps, (lanes,)), wanted, maps, strict=True):
            casts.assert_same(actual, exact, *it.inputs, label=f"{lanes} lanes")


@pytest.mark.parametrize("to", [ir.BF16, ir.F16], ids=str)
def test_they_are_multiplied(to):
    target, x = Cpu(llvm.MACHINES["haswell"]), np.ones(8, np.float32)
    ((function, _),) = target.functions([Map(lambda *xs: divided(to, *xs), [x, x])], (8,))
    assert "vmulps" in build_assembly(target.machine, [function])
