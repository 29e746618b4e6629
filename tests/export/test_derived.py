"""Constants that heuristics chose hold only for the arguments that they were chosen from."""

import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import cpu, llvm, triton
from anytile.export.interface import functions_of
from anytile.export.status import Status
from tests.export.harness import Loaded, aligned, needs_gcc, recorded


def total(x, out, n, factor, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out, factor * tl.sum(tl.load(x + i, i < n, 0)))


def made(name, choose):
    kernel = triton.jit(total)
    kernel.__name__ = name
    return triton.heuristics({"BLOCK": choose})(kernel)


def ones(n):
    (x := aligned(n))[:] = 1
    return x


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    kernels = [
        made("by_size", lambda given: triton.next_power_of_2(given["n"])),
        made("by_shape", lambda given: triton.next_power_of_2(len(given["x"]))),
        made("by_float", lambda given: 64 if given["factor"] == 1 else 128),
        made("by_presence", lambda given: 128 if given["x"] is not None else 1),
    ]
    launches = recorded(
        lambda: [k[(1,)](ones(n), aligned(1), n, 1.0) for k in kernels for n in (48, 64)]
    )
    return Loaded(launches, cpu.Target(llvm.host()), tmp_path_factory.mktemp("export"))


@needs_gcc
@pytest.mark.parametrize(
    ("name", "n", "factor", "is_refused"),
    [
        ("by_size", 48, 2.0, False),
        ("by_size", 64, 1.0, False),
        ("by_size", 128, 1.0, True),
        ("by_shape", 48, 2.0, False),
        ("by_shape", 128, 1.0, True),
        ("by_float", 32, 1.0, False),
        ("by_float", 128, 2.0, True),
        ("by_presence", 128, 2.0, False),
    ],
)
def test_a_call_may_differ_only_in_what_no_heuristic_read(call, name, n, factor, is_refused):
    status = call(name, 1, 1, 1, ones(n), out := aligned(1), n, factor)
    assert (status, out[0]) == ((Status.BAD_SIZE, 0) if is_refused else (Status.OK, n * factor))


SETTINGS = {"read": 1, "unread": 0}


def test_a_warm_cache_gives_the_same_functions(monkeypatch, tmp_path):
    def storing(out, n):
        tl.store(out, SETTINGS["read"])

    def program():
        kernel = triton.jit(storing)
        for SETTINGS["unread"] in (16, 17):
            kernel[(1,)](np.zeros(1), SETTINGS["unread"])

    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    program()
    assert [x.symbol for x in functions_of("k", recorded(program))] == ["k_storing"]
