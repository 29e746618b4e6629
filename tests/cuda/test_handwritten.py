"""Kernels with hand-written roles, on their way to PTX. `tests/tilelang` has their results."""

import re

import pytest

from anytile import runtime
from anytile.cuda.simulator.backend import SimulatedTarget
from anytile.cuda.simulator.threads import Hazard
from anytile.errors import CompileError
from tests.cuda.harness import assemble
from tests.support import hardware


class _Taken(Exception):
    pass


@pytest.fixture
def assembled(monkeypatch):
    """Assembles a case's kernel in place of running it."""

    def take(self, function, hints):
        raise _Taken(function, hints)

    def run(case, sm=90):
        with runtime.interpreting("cuda"), pytest.raises(_Taken) as taken:
            case(hardware.call)
        function, hints = taken.value.args
        return assemble(function, sm, hints=hints)

    monkeypatch.setattr(SimulatedTarget, "compile", take)
    return run


@pytest.mark.long
@pytest.mark.parametrize("name", hardware.CASES)
def test_ptxas_takes_each_kernel(assembled, name):
    _, report = assembled(hardware.CASES[name])
    assert " 0 bytes spill stores" in report and "serialized" not in report


@pytest.mark.long
def test_a_producer_with_tails_takes_its_registers_from_the_consumers(assembled):
    binary, _ = assembled(hardware.CASES["attention"])
    assert binary.plan.warps.registers == [232, 232, 40]


def test_copies_that_each_thread_addresses_are_asynchronous(assembled):
    binary, _ = assembled(hardware.CASES["gather"])
    assert "cp.async.cg.shared.global" in binary.text


def test_each_thread_that_stores_to_another_block_arrives_there(assembled):
    binary, _ = assembled(hardware.CASES["exchange"])
    assert re.search(r"mbarrier\.init.*, 128;", binary.text)


def test_an_mbarrier_counts_arrivals_from_near_and_far(tmp_path):
    old, new = "handed = T.alloc_cluster_barrier(1)", "handed = T.alloc_cluster_barrier(129)"
    case = hardware.planted(old, f"{new}; T.barrier_arrive(handed)", tmp_path / "planted.py")
    with runtime.interpreting("cuda"):
        assert case["exchange"](hardware.call)


def test_mbarriers_need_hopper(assembled):
    with pytest.raises(CompileError, match=r"(?s)need sm_90.*T\.alloc_barrier"):
        assembled(hardware.CASES["gemm"], 80)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("gemm", "T.barrier_wait(full[stage], i // stages % 2)", "pass"),
        ("gemm", "T.wait_wgmma(1)", "T.wait_wgmma(2)"),
        ("gemm", "i // stages % 2 ^ 1", "i // stages % 2"),
        ("gather", "T.cp_async_barrier_noinc(", "T.barrier_arrive("),
        ("attention", "T.named_barrier_arrive(1, 256)", "pass"),
    ],
)
def test_the_simulator_fails_on_a_fault_of_the_kernel(name, right, wrong, tmp_path):
    case = hardware.planted(right, wrong, tmp_path / "planted.py")[name]
    with runtime.interpreting("cuda"), pytest.raises(Hazard):
        case(hardware.call)
