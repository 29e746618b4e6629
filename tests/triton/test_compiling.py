"""`triton.compile`, which has only the types of a kernel's arguments."""

import pickle
import runpy
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import cpu, cuda, runtime
from anytile.errors import DeviceError, KernelAssertionError, LaunchError, OutOfBoundsError
from anytile.triton.backends.compiler import GPUTarget
from anytile.triton.compiler import ASTSource
from anytile.triton.runtime import jit
from anytile.triton.tools.tensor_descriptor import TensorDescriptor

CPU, HOPPER = GPUTarget("cpu", "", 32), GPUTarget("cuda", 90, 32)
TYPES = {"x": "*fp32", "out": "*fp32", "n": "i32", "B": "constexpr"}
ALIGNED = {(i,): [["tt.divisibility", 16]] for i in range(3)}


@triton.jit
def double(x, out, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(out + i, 2 * tl.load(x + i, i < n), i < n)


def run(compiled, programs, *args):
    """As Inductor calls it."""
    compiled.run(programs, 1, 1, 0, compiled.function, compiled.packed_metadata, *[None] * 3, *args)


@pytest.mark.parametrize(("attrs", "is_wide"), [(ALIGNED, True), ({}, False)])
def test_it_compiles_for_a_gpu_that_is_not_there(attrs, is_wide):
    compiled = triton.compile(ASTSource(double, TYPES, {"B": 1024}, attrs), HOPPER)
    ptx = compiled.asm["ptx"]
    assert ".target sm_90" in ptx and ("ld.global.v4" in ptx.replace(".nc", "")) == is_wide
    assert compiled.metadata.target == HOPPER


@triton.jit
def product(a, out, K: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, K)
    x, y = tl.load(a + i[:, None] * K + k), tl.load(a + k[:, None] * 64 + i)
    tl.store(a, 1)  # so the operands cannot be read again, in strips
    tl.store(out + i[:, None] * 64 + i, tl.dot(x, y))


def test_a_kernel_too_large_for_the_target_is_out_of_resources():
    with pytest.raises(triton.OutOfResources) as raised:
        triton.compile(ASTSource(product, {"a": "*fp16", "out": "*fp32"}, {"K": 2048}), HOPPER)
    assert raised.value.required > raised.value.limit == 227 << 10


def test_a_launch_does_not_trust_what_the_kernel_was_compiled_for():
    compiled = triton.compile(ASTSource(double, TYPES, {"B": 16}, ALIGNED), CPU)
    x = np.arange(40, dtype=np.float32)
    with runtime.interpreting("cuda"):  # which refuses a wide access that is not aligned
        run(compiled, 2, x[1:], x[1:], 19, 16)
    assert x.tolist() == [*range(0, 40, 2), *range(20, 40)]


@triton.jit
def widths(out, bits, real, count, flag):
    tl.store(out, real)
    tl.store(out + 1, count << 40)
    tl.store(out + 2, tl.load(bits))
    tl.store(out + 3, flag)


def test_each_argument_has_the_type_of_the_signature():
    types = {"out": "*fp64", "bits": "*i32", "real": "fp64", "count": "i64", "flag": "i1"}
    out = np.zeros(4)
    run(triton.compile(ASTSource(widths, types), CPU), 1, out, np.ones(1, np.float32), 0.1, 3, True)
    assert out.tolist() == [0.1, 3 << 40, 0x3F800000, 1]


@triton.jit
def copy_block(source, pair):
    tl.store(pair[0] + tl.arange(0, 4), source.load([pair[1]]))


def test_a_signature_may_have_descriptors_and_tuples():
    types = {"source": "tensordesc<i32[4]>", "pair": ("*i32", "i32")}
    source, out = TensorDescriptor.from_tensor(np.arange(8, dtype=np.int32), [4]), np.zeros(4, "i")
    run(triton.compile(ASTSource(copy_block, types), CPU), 1, source, (out, 4))
    assert out.tolist() == [4, 5, 6, 7]


def test_a_kernel_comes_back_from_a_worker_and_finds_its_code(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    (file := tmp_path / "generated.py").write_text(
        "import anytile.triton as triton, anytile.triton.language as tl\n"
        "@triton.jit\ndef kernel(x): tl.store(x, helper())\n"
        "@triton.jit\ndef helper(): return 7\n"
    )
    kernel = runpy.run_path(str(file))["kernel"]
    compiled = triton.compile(ASTSource(kernel, {"x": "*i32"}), CPU)
    kernel.fn = kernel.__globals__ = None  # as Inductor does
    sent = pickle.dumps(compiled)
    monkeypatch.setattr(cpu.Target, "compile", lambda *args: pytest.fail("it is compiled again"))
    received, x = pickle.loads(sent), np.zeros(4, np.int32)
    with runtime.interpreting(""):
        run(received, 1, x)
    assert x[0] == 7 and received.hash == compiled.hash and received.n_spills == 0


@pytest.fixture
def traces(monkeypatch):
    """Counts the traces of kernels. Launches are native, and unwatched."""
    traced, trace = [], triton.JITFunction._trace
    monkeypatch.setattr(triton.JITFunction, "_trace", lambda *x: traced.append(trace(*x)))
    with runtime.interpreting(""):
        yield traced


@triton.jit
def exchange(a, b, out, n):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    tl.store(out + i, 1.0, i < n)
    tl.store(out + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


def expecting(target, overlaps=None, **more):
    types = {"a": "*fp32", "b": "*fp32", "out": "*fp32", "n": "i32"}
    launch = runtime.ExpectedLaunch((2, 1, 1), {"n": 20}, overlaps, **more)
    source = ASTSource(exchange, types, attrs=ALIGNED)
    return triton.compile(source, target, {"expected_launch": launch})


APART, OUT_IS_A, OUT_IS_NEAR_A = None, ((0, 0), (1, 1), (0, 0)), ((0, 0), (1, 1), (0, 2))


@pytest.mark.parametrize(
    ("overlaps", "names", "programs", "n", "is_traced"),
    [
        (APART, "x y z", 2, 20, False),
        (APART, "x x z", 2, 20, False),  # as neither is written
        (APART, "x y z", 2, 19, True),
        (APART, "x y z", 3, 20, True),
        (APART, "x y z[1:]", 2, 20, True),
        (APART, "x y x", 2, 20, True),
        (OUT_IS_A, "x y x", 2, 20, False),
        (OUT_IS_A, "x x x", 2, 20, True),
        (OUT_IS_A, "x y z", 2, 20, True),
        (OUT_IS_A, "x y x[32:]", 2, 20, True),
        (OUT_IS_NEAR_A, "x y x[32:]", 2, 20, False),
        (OUT_IS_NEAR_A, "x y x", 2, 20, False),
        (OUT_IS_NEAR_A, "x y z", 2, 20, False),
    ],
)
def test_only_a_launch_that_was_not_expected_is_traced(
    traces, overlaps, names, programs, n, is_traced
):
    compiled, results = expecting(CPU, overlaps), []
    for mode in ("", "1"):
        arrays = {x: np.arange(64, dtype=np.float32) + 100 * i for i, x in enumerate("xyz")}
        traces.clear()
        with runtime.interpreting(mode):
            run(compiled, programs, *[eval(x, None, arrays) for x in names.split()], n)
        results.append(np.concatenate([*arrays.values()]))
        assert len(traces) == bool(mode or is_traced)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(("multiprocessors", "is_assembled"), [(114, True), (132, False)])
def test_a_gpu_loads_the_workers_cubin_and_repeats_launches_by_address(
    traces, monkeypatch, torch, multiprocessors, is_assembled
):
    class OnGpu(torch.Tensor):
        is_cuda, get_device = True, lambda self: 0

    target = cuda.Target(replace(cuda.arch_of(90), multiprocessors=114))
    backend, direct = mock.Mock(target=target), mock.Mock(side_effect=[0, 1, 0, 0])
    backend.load.return_value.bind.return_value.calls = {0: direct}
    monkeypatch.setattr("anytile.runtime.kernel.backend_of", lambda *args: backend)
    compiled = pickle.loads(pickle.dumps(expecting(HOPPER, multiprocessors=multiprocessors)))
    x, y, z, other = (torch.zeros(20).as_subclass(OnGpu) for _ in range(4))
    for out in (z, other, z[:], other):
        run(compiled, 2, x, y, out, 20)
    bind = backend.load.return_value.bind
    assert [x.args[5] for x in bind.call_args_list] == [z.data_ptr(), other.data_ptr()]
    assert direct.call_count == 4
    assert bind.return_value.call_count == 1  # for the launch that the driver refused
    assert backend.load.call_args.args[0].cubin.startswith(b"\x7fELF") == is_assembled
    assert len(traces) == (1 if is_assembled else 2)


def test_a_cpu_keeps_the_bounds_of_each_launch(traces, torch):
    compiled, memory = expecting(CPU), np.zeros(20, np.float32)
    x, y = torch.ones(20), torch.ones(20)
    run(compiled, 2, x, y, torch.from_numpy(memory), 20)
    with pytest.raises(OutOfBoundsError):
        run(compiled, 2, x, y, torch.from_numpy(memory[:8]), 20)


@triton.jit
def positive(x):
    tl.device_assert(tl.load(x) > 0, "not positive")


class Stream:
    """Makes the CPU's back end look like a GPU's, and notes what a launch gives it."""

    def __init__(self, monkeypatch):
        self.logs, self.waits = [], 0
        backend = runtime.backend_of(runtime.Device.of(runtime.HOST))

        class Gpu:
            target, array_words = backend.target, backend.array_words
            shared_buffer = staticmethod(backend.shared_buffer)
            order = synchronize_all = is_capturing = staticmethod(lambda *args: False)
            load, synchronize = staticmethod(lambda binary: self), self.wait

        monkeypatch.setattr("anytile.runtime.kernel.backend_of", lambda *args: Gpu())

    def bind(self, *words):
        return lambda stream: self.logs.append(words[-4])

    def wait(self, stream):
        self.waits += 1


@pytest.mark.parametrize(("blocking", "waits"), [("0", 0), ("1", 1)])
def test_an_assertion_waits_for_a_gpu_only_if_launches_block(monkeypatch, blocking, waits):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", blocking)
    compiled = triton.compile(ASTSource(positive, {"x": "*i32"}), CPU, {"debug": True})
    stream = Stream(monkeypatch)
    with runtime.interpreting(""):
        run(compiled, 1, np.ones(1, np.int32))
    assert stream.waits == waits and [*map(bool, stream.logs)] == [bool(waits)]


def test_an_assertion_raises_on_a_cpu():
    compiled = triton.compile(ASTSource(positive, {"x": "*i32"}), CPU, {"debug": True})
    with pytest.raises(KernelAssertionError, match="not positive"):
        run(compiled, 1, np.zeros(1, np.int32))


@pytest.mark.parametrize(
    ("types", "constants", "target", "error", "message"),
    [
        (TYPES, {}, CPU, LaunchError, "`B` has neither a type nor a value"),
        (TYPES, {"B": 4, "C": 4}, CPU, LaunchError, "no parameter 'C'"),
        (TYPES | {"n": "i33"}, {"B": 4}, CPU, LaunchError, "'i33' is no type"),
        (TYPES, {"B": 4}, GPUTarget("hip", "gfx942", 64), DeviceError, 'not for "hip"'),
        (TYPES | {"x": "fp32"}, {"B": 4}, HOPPER, triton.CompilationError, r"tl\.load\(x \+ i"),
    ],
)
def test_what_it_refuses(types, constants, target, error, message):
    with pytest.raises(error, match=message):
        triton.compile(ASTSource(double, types, constants), target)


@pytest.mark.parametrize("packs", [True, False])
def test_a_tuner_can_compile_a_launch_in_tritons_steps(packs):
    """As Helion's does, in its older and its newer way."""
    x, out = np.arange(33, dtype=np.float32), np.zeros(32, np.float32)
    *_, target, backend, binder = double.device_caches[0]
    given = {"B": 32, "num_warps": 2}
    arguments, specialization, options = binder(x[1:], out, 32, **given)
    assert specialization[0] == ("*fp32", "") and specialization[2] == ("i32", "D")
    parsed, types, constants, attrs = double._pack_args(
        backend, given, arguments, specialization, options
    )
    if not packs:
        paths = jit.find_paths_if([x for x, _ in specialization], lambda _, x: x == "constexpr")
        constants = {x: jit.get_iterable_path([*arguments.values()], x) for x in paths}
    source = double.ASTSource(double, types, constants, attrs)
    compiled = double.compile(source, target=target, options=vars(parsed))
    run(compiled, 1, *arguments.values())
    assert compiled.metadata.num_warps == 2 and out.tolist() == [*range(2, 66, 2)]
