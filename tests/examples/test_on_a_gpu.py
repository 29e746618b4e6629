import threading
from pathlib import Path

import pytest
import torch

from anytile.errors import CompileError, LaunchError
from examples.kernels import AXPY, cutile_axpy, triton_axpy
from tests.examples.test_debugging import in_triton

pytestmark = pytest.mark.gpu

RUN = "-m", "anytile", "run"
LONG = 100_000_000  # cycles, in which a launch that is out of order would overtake
NO_POOL = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}  # which takes longer to start than to compile


def test_inductor_beside_real_triton(python):
    assert "inductor on cuda:0" in python("compiled.py", "cuda", **NO_POOL)


def test_inductor_under_run(python):
    assert "inductor on cuda:0" in python(*RUN, "compiled.py", "cuda", **NO_POOL)


def test_another_backend_works_under_run(python):
    assert "aot_eager on cuda:0" in python(*RUN, "compiled.py", "cuda", "aot_eager")


@pytest.mark.parametrize("start", [(), RUN], ids=["direct", "run"])
def test_the_transformer_follows_pytorch(python, start):
    assert "step 29" in python(*start, "transformer.py", "cuda")


def test_side_streams_and_graphs(python):
    assert python("gpu_streams.py").count("replayed") == 3


def test_cupy_and_its_current_stream(python):
    assert python("cupy_arrays.py").count("replayed") == 3


def test_tuning_needs_no_pytorch(python):
    assert "tuned" in python(str(Path(__file__).with_name("tuned_on_cupy.py")))


def test_jax_arrays_are_read_and_never_written(python):
    script = """if True:
        import jax.numpy as jnp, pytest, torch
        from kernels import triton_axpy
        x, out = jnp.arange(1000.0), torch.zeros(1000, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            triton_axpy(2.0, x, x + 1, out)
            assert out.tolist() == [3 * i + 1 for i in range(1000)]
        with pytest.raises(TypeError, match="`out_ptr` is read-only"):
            triton_axpy(2.0, out, out, x)
    """
    python("-c", script, XLA_PYTHON_CLIENT_PREALLOCATE="false")


class Interface:
    def __init__(self, tensor, **changes):
        self.tensor = tensor
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | changes

    def __len__(self):
        return len(self.tensor)


class Exported:
    """A DLPack lender that works on a stream of its own."""

    def __init__(self, tensor, stream):
        self.tensor, self.stream = tensor, stream

    def __len__(self):
        return len(self.tensor)

    def __dlpack__(self, stream=None, **options):
        is_legacy = stream in (None, 1)
        theirs = torch.cuda.default_stream() if is_legacy else torch.cuda.ExternalStream(stream)
        theirs.wait_stream(self.stream)
        return self.tensor.__dlpack__(stream=-1, **options)


def lent(tensor, stream):
    return Interface(tensor, version=3, stream=stream.cuda_stream)


def zeros(count):
    """Having compiled for them, and loaded PyTorch's kernels, so that nothing waits later."""
    x, y, *rest = arrays = [torch.zeros(1000, device="cuda") for _ in range(count)]
    torch.cuda._sleep(1)
    x.fill_(0).clone()
    for wrap in (lent, Exported):
        triton_axpy(2.0, wrap(x, torch.cuda.Stream()), y, rest[0])
    torch.cuda.synchronize()
    return arrays


@pytest.mark.parametrize("wrap", [lent, Exported])
def test_a_launch_waits_for_a_lenders_stream(wrap):
    x, y, out = zeros(3)
    with torch.cuda.stream(theirs := torch.cuda.Stream()):
        torch.cuda._sleep(LONG)
        x.fill_(3)
    with torch.cuda.stream(torch.cuda.Stream()):
        triton_axpy(2.0, wrap(x, theirs), y, out)
        assert (out == 6).all()


def test_a_lenders_stream_waits_for_the_launch():
    x, y, out = zeros(3)
    theirs = torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(LONG)
        triton_axpy(2.0, lent(x, theirs), y, out)
    with torch.cuda.stream(theirs):
        x.fill_(3)
    torch.cuda.synchronize()
    assert (out == 0).all()


def test_cupy_goes_with_tensors_and_with_a_given_stream():
    import cupy

    x, y = cupy.arange(1000, dtype="float32"), torch.ones(1000, device="cuda")
    for stream in (None, cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()):
        cutile_axpy(2.0, x, y, out := cupy.zeros_like(x), stream)
        assert out.tolist() == [2 * i + 1 for i in range(1000)]
    cutile_axpy(2.0, x, cupy.zeros(0, "float32"), out)
    assert out[7] == 14


def test_an_interface_without_a_stream_and_a_read_only_one():
    x, out = torch.ones(1000, device="cuda"), torch.zeros(1000, device="cuda")
    fixed = Interface(x, data=(x.data_ptr(), True))
    triton_axpy(2.0, fixed, Interface(x), Interface(out))
    assert (out == 3).all()
    with pytest.raises(LaunchError, match="`out_ptr` is read-only"):
        triton_axpy(2.0, out, out, fixed)


def test_a_kernel_is_compiled_while_a_graph_is_captured():
    x, out = torch.ones(77, device="cuda", dtype=torch.half), torch.zeros(77, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        triton_axpy(2.0, x, x, out)
    assert (out == 0).all()
    graph.replay()
    assert (out == 3).all()


@pytest.mark.parametrize("language", AXPY)
def test_a_launch_uses_its_tensors_device_from_a_thread_that_has_none(language):
    for device in ["cpu", *range(torch.cuda.device_count())]:
        x, out = torch.ones(1000, device=device), torch.zeros(1000, device=device)
        thread = threading.Thread(target=AXPY[language], args=(2.0, x, x, out))
        thread.start()
        thread.join()
        assert (out == 3).all()
    with pytest.raises(LaunchError, match="one device"):
        AXPY[language](2.0, x, x.cpu(), out)


def test_a_breakpoint_says_how_to_leave_the_gpu(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(CompileError, match="CUDA_VISIBLE_DEVICES="):
        in_triton(torch.zeros(16, device="cuda"))
