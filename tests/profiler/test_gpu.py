import io
import re

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import cpu, cuda, llvm, profiler, runtime
from anytile.compiler import Assumptions, Compiler, Resources
from anytile.cuda.target import _assemble
from anytile.profiler import events, line_tables
from anytile.profiler.gpu_code import occupancy_of


@triton.jit
def pick(x, rows, out, STEP: tl.constexpr):
    i = tl.arange(0, 1024)
    row = tl.load(rows + tl.program_id(0))
    a = tl.load(x + (row * 1024 + i) * STEP)
    tl.store(out + tl.program_id(0) * 1024 + i, tl.exp(a))


def launch_pick(step=4):
    x, out = np.ones(64 * 4096, np.float32), np.ones(64 * 1024, np.float32)
    return pick[(64,)](x, np.arange(64, dtype=np.int32), out, step)


def line_of(kernel, start):
    return next(x for x in kernel.lines if x.source.startswith(start))


def test_widths_and_sectors_need_no_gpu(profile):
    (kernel,) = profile(launch_pick, "cuda", samples=False).kernels
    load, store = line_of(kernel, "a ="), line_of(kernel, "tl.store")
    assert (load.bytes, load.access_width, load.sectors_wasted) == (1 << 18, "4 B", 3 << 13)
    assert store.sectors_wasted == 0
    assert kernel.seconds is None and kernel.occupancy.spill_bytes == 0
    (kernel,) = profile(lambda: launch_pick(1), "cuda", samples=False).kernels
    assert (line_of(kernel, "a =").access_width, line_of(kernel, "a =").sectors_wasted) == (
        "16 B",
        0,
    )


def test_a_store_by_tma_has_a_width(profile):
    @triton.jit
    def gram(x, out, depth):
        rows, k = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
        sums = tl.zeros((64, 64), tl.float32)
        for first in range(0, depth, 64):
            tile = tl.load(x + rows * depth + first + k)
            sums = tl.dot(tile, tile.T, sums)
        tl.store(out + (tl.program_id(0) * 64 + rows) * 64 + k, sums)

    x, out = np.ones((64, 256), np.float16), np.ones((128, 64), np.float32)
    with runtime.overriding(cuda.Overrides(persistent_blocks=2, producer=True)):
        (kernel,) = profile(lambda: gram[(2,)](x, out, 256), "cuda", samples=False).kernels
    assert [line_of(kernel, x).access_width for x in ("tile =", "tl.store")] == ["TMA", "TMA"]


@pytest.mark.parametrize(
    ("sm", "threads", "shared", "registers", "blocks", "limit"),
    [
        (90, 128, 0, 32, 16, "threads"),
        (90, 128, 0, 33, 12, "registers"),
        (90, 32, 0, 16, 32, "blocks"),
        (90, 128, 57 << 10, 32, 3, "shared memory"),
        (86, 256, 0, 32, 6, "threads"),
    ],
)
def test_occupancy(sm, threads, shared, registers, blocks, limit):
    found = occupancy_of(cuda.arch_of(sm), threads, shared, Resources(registers, 0, shared))
    assert (found.blocks_per_sm, found.limited_by) == (blocks, limit)


def compiled_for(target):
    with profiler.recording(samples=False) as recorder:
        launch_pick()
    ((variant, watched),) = recorder.watched.items()
    assumptions = Assumptions.of_launch(variant.function, *watched.series)
    return Compiler(variant.function, target, variant.hints).compile(assumptions).binary


def machine_code(elf):
    return [
        x.data() for x in ELFFile(io.BytesIO(elf)).iter_sections() if x.name.startswith(".text")
    ]


def test_ptx_names_the_lines_and_assembles_to_the_same_code(monkeypatch):
    target = cuda.Target(cuda.arch_of(90))
    ptx = compiled_for(target).text
    monkeypatch.setattr("anytile.llvm.build.LineInfo", lambda is_ptx: None)
    plain = compiled_for(target).text
    assert re.search(r'\.file\s+1 ".*test_gpu.py"', ptx) and ".loc" not in plain
    store = re.findall(r"\.loc\s+1 (\d+)", ptx[: ptx.index("st.global")])[-1]
    assert int(store) == pick.fn.__code__.co_firstlineno + 5
    ours, theirs = (_assemble(llvm.toolkit_file("ptxas"), "sm_90a", x)[0] for x in (ptx, plain))
    assert machine_code(ours) == machine_code(theirs) != [] and b"test_gpu.py" in ours


def test_a_cpus_line_table_changes_no_instruction():
    plain, lined = (compiled_for(x(llvm.host())) for x in (cpu.Target, line_tables._Target))
    assert machine_code(plain.code.data) == machine_code(lined.code.data) != []


def test_the_kernel_that_hides_the_hosts_latency_assembles():
    assert machine_code(_assemble(llvm.toolkit_file("ptxas"), "sm_90a", events.SPIN)[0])


@pytest.mark.gpu
def test_a_short_launch_on_an_idle_card_is_timed_without_the_host(torch):
    x, rows = torch.ones(1 << 16, device="cuda"), torch.zeros(8, dtype=torch.int32, device="cuda")
    with profiler.recording() as recorder:
        for _ in range(100):
            pick[(8,)](x, rows, torch.empty_like(x), 1)
            torch.cuda.synchronize()
    (kernel,) = profiler.summarise(recorder).kernels
    assert kernel.calls == 100 and kernel.seconds_per_call < 1e-5 and kernel.seconds < 1.5e-3


@pytest.mark.gpu
def test_on_a_card(torch):
    x, out = torch.ones(1 << 26, device="cuda"), torch.ones(1 << 24, device="cuda")
    rows = torch.randperm(1 << 14, device="cuda").int()
    with profiler.recording(draws=True) as recorder:
        for _ in range(20):
            pick[(1 << 14,)](x, rows, out, 4)
    (kernel,) = profiler.summarise(recorder).kernels
    assert kernel.calls == 20 and not kernel.gaps and len(kernel.pictures) == 3
    assert 0.2 < kernel.memory_share < 0.6  # two fifths of its traffic is of use
    assert kernel.lines[0] is line_of(kernel, "a =") and kernel.occupancy.registers
