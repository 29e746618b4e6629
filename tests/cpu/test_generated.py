import subprocess
import sys

import pytest

from anytile import ir, llvm, passes, system
from anytile.cpu import interrupts, kernel, linker, mapping
from tests.llvm.harness import undefined_symbols
from tests.support import kernels


@pytest.mark.parametrize(
    "seed", [*range(120), *(pytest.param(x, marks=pytest.mark.long) for x in range(120, 3000))]
)
def test_generated_kernels_match_the_interpreter(seed):
    kernels.check(seed)


@pytest.mark.parametrize("seed", range(5000, 5060))
def test_batching_and_streaming_change_no_result(seed, monkeypatch):
    def forced(function, machine, sizes):
        batch = (4, 3)[seed % 2] if passes.can_batch(function) else 1
        return mapping.Mapping(batch, streams=True, splits=True)

    monkeypatch.setattr("anytile.cpu.target.choose_mapping", forced)
    kernels.check(seed, straight=True)


@pytest.mark.parametrize("seed", range(6000, 6020))
def test_cutting_a_kernel_into_functions_changes_no_result(seed, monkeypatch, tmp_path):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("anytile.llvm.outlining.LONGEST_BLOCK", (12, 60)[seed % 2])
    kernels.check(seed)


@pytest.mark.parametrize(
    "name", [x for x in ("x86-64", "haswell") if llvm.runs_here(llvm.MACHINES[x])]
)
def test_narrower_processors_match_too(name, monkeypatch):
    monkeypatch.setenv("ANYTILE_CPU", name)
    script = "from tests.support import kernels\nfor seed in range(200, 215): kernels.check(seed)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", llvm.MACHINES)
def test_every_processor_builds_with_no_unexpected_symbol(name):
    machine, functions = llvm.MACHINES[name], []
    for seed in range(300, 304):
        prepared, _ = passes.prepare(kernels.trace(seed))
        finished = passes.finish(prepared, frozenset(), tests_guards=True)
        functions.append(kernel.lower(finished, machine, mapping.Mapping(streams=True))[0])
    allowed = {*llvm.C_LIBRARY, *system.NATIVES, *interrupts.IMPORTS, llvm.symbol_name("memmove")}
    for function in [*functions, *map(linker.routine, linker.ROUTINES)]:
        code = linker.build(machine, ir.verify(function))
        assert undefined_symbols(code.data) <= {*allowed, *code.routines}
