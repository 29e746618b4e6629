"""Faults planted in kernels that name hardware are each found at their lines."""

from typing import NamedTuple

import pytest

from anytile import runtime
from tests.support import hardware


class Fault(NamedTuple):
    """`here` and `there` are parts of the two lines that a finding must name."""

    case: str
    right: str
    wrong: str
    rule: str
    here: str
    there: str


_GEMM, _INTERLEAVED, _COPYING = "gemm", "interleaved gemm", "copying gemm"
_FULL, _EMPTY = "T.barrier_wait(full[stage]", "T.barrier_wait(empty["
_PRODUCT, _LOAD = "T.wgmma_gemm(left", "barrier=full["
_LOADS = [
    "T.tma_copy(a[y * 64, i * 64], left, barrier=ready)",
    "T.tma_copy(b[i * 64, x * 128], right, barrier=ready)",
]
_ARRIVAL, _INDENT = "T.barrier_arrive(ready)", "\n" + " " * 24
# fmt: off
_FAULTS = {
    "no wait for a load": Fault(
        _GEMM, f"{_FULL}, i // stages % 2)", "pass", "missing-wait", _PRODUCT, _LOAD),
    "no wait for a free stage": Fault(
        _GEMM, f"{_EMPTY}i % stages], i // stages % 2 ^ 1)", "pass", "early-reuse", _LOAD, _LOAD),
    "a stage freed under its product": Fault(
        _GEMM, "T.wait_wgmma(1)", "T.wait_wgmma(2)", "early-reuse", _LOAD, _PRODUCT),
    "the wrong stage freed": Fault(
        _GEMM, "empty[(i - 1) % stages]", "empty[stage]", "deadlock", _EMPTY, _FULL),
    "no wait for the last product": Fault(
        _GEMM, "T.wait_wgmma(0)\n", "pass\n", "missing-wait", "T.copy(total", _PRODUCT),
    "a producer's parity inverted": Fault(
        _GEMM, "i // stages % 2 ^ 1", "i // stages % 2", "deadlock", _EMPTY, _FULL),
    "a consumer's parity inverted": Fault(
        _GEMM, "i // stages % 2)", "i // stages % 2 ^ 1)", "phase", _FULL, "T.barrier_arrive(full"),
    "a parity that never turns": Fault(
        _GEMM, "i // stages % 2)", "0)", "phase", _FULL, "T.barrier_arrive(full"),
    "too high a count": Fault(
        _GEMM, "empty = T.alloc_barrier([128]", "empty = T.alloc_barrier([640]", "deadlock",
        _EMPTY, "empty = "),
    "too low a count": Fault(
        _GEMM, "full = T.alloc_barrier([128]", "full = T.alloc_barrier([1]", "count",
        "T.barrier_arrive(full", "full = "),
    "no arrival": Fault(
        _GEMM, "T.barrier_arrive(full[i % stages])", "pass", "deadlock", _FULL, "full = "),
    "no wait in a consumer of the lower warps": Fault(
        _INTERLEAVED, "T.barrier_wait(ready, i % 2)", "pass", "missing-wait",
        "T.gemm(left", "barrier=ready"),
    "an arrival before its loads": Fault(
        _INTERLEAVED, _INDENT.join([*_LOADS, _ARRIVAL]), _INDENT.join([_ARRIVAL, *_LOADS]),
        "missing-wait", "T.gemm(left", "barrier=ready"),
    "a count of a warpgroup for one thread": Fault(
        _INTERLEAVED, "T.alloc_barrier(1)", "T.alloc_barrier(128)", "deadlock",
        "T.barrier_wait(ready", "ready = "),
    "a wait that leaves too many copies": Fault(
        _COPYING, "T.ptx_wait_group(2)", "T.ptx_wait_group(3)", "missing-wait",
        "T.gemm(rows", "T.async_copy(b["),
    "a copy into the stage in use": Fault(
        _COPYING, "rows[1 - i % 2", "rows[i % 2", "early-reuse", "rows[i % 2, :, :])", "rows[0,"),
    "scores read under their product": Fault(
        "attention", "T.wait_wgmma(0)  # for the scores", "pass", "missing-wait",
        "T.exp(scores", "T.wgmma_gemm("),
    "a count of one consumer for two": Fault(
        "attention", "[256, 256]", "[128, 128]", "early-reuse", "T.tma_copy(k[", "T.wgmma_gemm("),
    "nobody takes the first turn": Fault(
        "attention", "T.named_barrier_arrive(1, 256)", "pass", "deadlock",
        "T.sync_threads(1 + half", "T.sync_threads(1 + half"),
    "a buffer cleared under its store": Fault(
        "attention", "T.tma_store_wait(0)", "T.clear(os[half, :, :])", "early-reuse",
        "T.clear(os", "T.tma_copy(os"),
    "an arrival that does not wait for its copies": Fault(
        "gather", "T.cp_async_barrier_noinc(", "T.barrier_arrive(", "missing-wait",
        "out[i * 16", "T.ptx_cp_async("),
    "a producer that waits for the wrong stage": Fault(
        "gather", "drained[i % 2], i // 2 & 1 ^ 1", "drained[0], i // 2 & 1 ^ 1", "deadlock",
        "T.barrier_wait(drained", "T.barrier_arrive(drained"),
    "no wait for another block's copy": Fault(
        "exchange", "T.mbarrier_wait_parity(handed, 0)", "pass", "missing-wait",
        "T.copy(given", "T.copy_cluster("),
    "a block that tells only itself": Fault(
        "multicast gemm", "T.mbarrier_arrive(released, thread)", "T.mbarrier_arrive(released)",
        "early-reuse", "cluster_mask=3", "T.gemm(own"),
}
# fmt: on
_QUICK = ("no wait for a load", "too low a count", "a producer's parity inverted")


def _findings(case):
    with runtime.checking() as record:
        is_right = case(hardware.call)
    return record.findings, is_right


def _long_but(names, quick):
    return [pytest.param(x, marks=() if x in quick else pytest.mark.long) for x in names]


@pytest.mark.parametrize("name", _long_but(hardware.CASES, ("exchange",)))
def test_a_right_kernel_has_no_findings(name):
    findings, is_right = _findings(hardware.CASES[name])
    assert is_right and not findings, str(findings)


@pytest.mark.parametrize("name", _long_but(_FAULTS, _QUICK))
def test_a_planted_fault_is_found_at_its_lines(name, tmp_path):
    fault, file = _FAULTS[name], tmp_path / "planted.py"
    findings, _ = _findings(hardware.planted(fault.right, fault.wrong, file)[fault.case])
    lines = file.read_text().splitlines()
    assert any(
        fault.rule in (x.rule, x.kind)
        and fault.here in lines[x.location.line - 1]
        and fault.there in lines[x.related.line - 1]
        for x in findings
    ), str(findings)
