"""Launching: the driver, its contexts and streams, and their absence."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import cuda, ir, llvm, passes
from anytile.cuda.driver import api as driver
from anytile.errors import CompileError, DeviceError, KernelAssertionError, LaunchError
from tests.cuda.harness import build, compile_for, gpu, whole
from tests.cuda.test_pipelining import matmul


@triton.jit
def increment(x_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + i, tl.load(x_ptr + i, mask=i < n) + 1, mask=i < n)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def _failure_of(setup):
    code = f"{setup}\nfrom anytile import cuda\ncuda.Backend(0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    return done.stderr


def test_a_missing_package_is_named():
    failure = _failure_of("import sys; sys.modules['cuda.bindings.driver'] = None")
    assert "DeviceError: running on a GPU needs the cuda-bindings package" in failure


def test_a_missing_driver_or_card_is_named():
    pytest.importorskip("cuda.bindings")
    failure = _failure_of("import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    assert "DeviceError: " in failure
    assert "NVIDIA's driver" in failure.splitlines()[-1]


def test_an_old_driver_is_named(monkeypatch):
    bindings = pytest.importorskip("cuda.bindings.driver")
    monkeypatch.setattr(bindings, "cuInit", lambda flags: (0,))
    monkeypatch.setattr(bindings, "cuDriverGetVersion", lambda: (0, 11_080))
    with pytest.raises(DeviceError, match=r"CUDA 11\.8, and 12\.1 or later"):
        driver.api.__wrapped__()


@pytest.mark.parametrize(
    ("status", "error", "reason"),
    [("INVALID_PTX", CompileError, "no registers$"), ("OUT_OF_MEMORY", DeviceError, "no memory")],
)
def test_only_the_assemblers_refusal_is_a_compile_error(monkeypatch, status, error, reason):
    bindings = pytest.importorskip("cuda.bindings.driver")
    outcome = getattr(bindings.CUresult, f"CUDA_ERROR_{status}"), None

    def load_with_log(image, count, keys, values):
        if (log := bindings.CUjit_option.CU_JIT_ERROR_LOG_BUFFER) in keys:
            values[keys.index(log)][:12] = b"no registers"
        return outcome

    monkeypatch.setattr(driver, "api", lambda: bindings)
    monkeypatch.setattr(bindings, "cuModuleLoadDataEx", load_with_log)
    monkeypatch.setattr(bindings, "cuGetErrorString", lambda status: (0, b"no memory"))
    with pytest.raises(error, match=reason):
        driver.load_function("kernel", "")


@pytest.fixture
def card(monkeypatch):
    """A mock of the driver, for an H100. Its assembler gives `registers` to each thread."""
    card = mock.Mock(capability=90, multiprocessors=132, registers=168, encoding_status=0)
    api = pytest.importorskip("cuda.bindings.driver")
    monkeypatch.setattr(api, "cuGetErrorString", lambda status: (0, b"invalid argument"))
    monkeypatch.setattr(api, "cuFuncSetAttribute", lambda *_: (0,))
    monkeypatch.setattr(api, "cuFuncGetAttribute", lambda *_: (0, card.registers))
    card.current = lambda: nullcontext(api)
    monkeypatch.setattr(driver, "api", lambda: api)
    monkeypatch.setattr(driver, "Card", lambda index: card)
    monkeypatch.setattr(driver, "raw", lambda name: lambda *_: card.encoding_status)
    monkeypatch.setattr(driver, "load_function", lambda *code: 1)
    return card


@pytest.mark.parametrize(("status", "instruction"), [(0, "cp.async.bulk"), (1, "cp.async.cg")])
def test_a_driver_that_refuses_our_tensor_maps_gets_cp_async(card, status, instruction):
    card.encoding_status = status
    body, *arguments = matmul(ir.F16, 64, 16, 32)
    binary = cuda.Backend(0).target.compile(build(body, arguments), passes.Hints())
    assert instruction in binary.text and bool(binary.tensor_maps) == (status == 0)


@pytest.mark.parametrize(("registers", "requests"), [(168, 2), (160, 0)])
def test_roles_ask_for_no_registers_that_the_block_lacks(card, monkeypatch, registers, requests):
    body, *arguments = matmul(ir.F16, 128, 16, 32)
    backend, plan = cuda.Backend(0), cuda.Overrides(cuda.ThreadMapping(256), producer=True)
    binary = backend.target.compile(build(body, arguments), passes.Hints(overrides=plan))
    card.registers, load = registers, mock.Mock(return_value=1)
    monkeypatch.setattr(driver, "load_function", load)
    backend.load(binary)
    _, ptx, _ = load.call_args.args
    assert ptx.count("setmaxnreg") == requests and "cp.async.bulk" in ptx


def test_ptx_without_launch_bounds_is_refused(monkeypatch):
    build_ptx = llvm.build_ptx
    monkeypatch.setattr(llvm, "build_ptx", lambda *x: build_ptx(*x).replace(".maxntid", "//"))
    with pytest.raises(CompileError, match="no launch bounds"):
        compile_for(cuda.arch_of(90), build(lambda x: None, [np.zeros(1)]), passes.Hints())


def test_a_binary_needs_no_card_and_pickles():
    function = build(lambda x: ir.store(whole(x, (8,), ir.I32), ir.iota(8)), [np.zeros(1)])
    binary = compile_for(cuda.arch_of(80), function, passes.Hints())
    assert ".target sm_80" in binary.text
    assert pickle.loads(pickle.dumps(binary)) == binary


@pytest.mark.gpu
@pytest.mark.parametrize("n", [1, 33, 4000, 3_000_001])
def test_blocks_of_any_number_of_programs(torch, n):
    x = torch.zeros(n + 64, device="cuda")
    increment[(triton.cdiv(n, 32),)](x, n, 32)
    assert x[:n].eq(1).all()
    assert x[n:].eq(0).all()


@pytest.mark.gpu
def test_threads_launch_at_once(torch):
    xs = torch.zeros(8, 256, device="cuda")

    def work(x):
        for _ in range(500):
            increment[(4,)](x, 256, 64)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, xs))
    assert xs.eq(500).all()


@pytest.mark.gpu
def test_a_graph_captures_launches(torch):
    x, graph = torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        increment[(1,)](x, 100, 128)
    assert x.eq(0).all()
    graph.replay()
    graph.replay()
    assert x.eq(2).all()


@pytest.mark.gpu
def test_a_grid_past_the_limit_is_refused(torch):
    with pytest.raises(LaunchError, match="at most 65,535 programs"):
        increment[(1, 70_000)](torch.zeros(8, device="cuda"), 8, 8)


@pytest.mark.gpu
def test_bad_inline_ptx_gets_the_assemblers_message(torch):
    @triton.jit
    def mistyped(x):
        tl.store(x, tl.inline_asm_elementwise("mvo.u32 $0, 1;", "=r", [], tl.int32, False, 1))

    with pytest.raises(CompileError, match="mvo"):
        mistyped[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"))


@pytest.mark.gpu
def test_prints_and_assertions_reach_the_host(torch, capsys):
    @triton.jit(debug=True)
    def report(x_ptr):
        x = tl.load(x_ptr + tl.program_id(0))
        tl.device_print("x", x)
        tl.device_assert(x != 7, "seven")

    report[(2,)](torch.tensor([41, 42], device="cuda"))
    assert "42" in capsys.readouterr().out
    with pytest.raises(KernelAssertionError, match="seven"):
        report[(2,)](torch.tensor([1, 7], device="cuda"))


@pytest.mark.gpu
def test_a_cooperative_launch(torch):
    def body(x):
        ir.store(whole(x, (8,), ir.I32), ir.iota(8))

    x = torch.zeros(5, 8, dtype=torch.int32, device="cuda")
    binary = gpu().target.compile(build(body, [np.zeros(1)]), passes.Hints(cooperative=True))
    gpu().load(binary).bind(5, 1, 1, x.data_ptr())(0)
    assert x.tolist() == [list(range(8))] * 5
    assert cuda.device_of(x.data_ptr()) == 0


@pytest.mark.gpu
def test_a_graph_captures_a_launch_with_an_assertion(torch):
    @triton.jit(debug=True)
    def checked_increment(x_ptr):
        x = tl.load(x_ptr)
        tl.device_assert(x >= 0, "negative")
        tl.store(x_ptr, x + 1)

    x, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    checked_increment[(1,)](x)
    with torch.cuda.graph(graph):
        checked_increment[(1,)](x)
    graph.replay()
    assert x.item() == 2
