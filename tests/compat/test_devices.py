"""Starts the processes in which the device mapping is tested."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.torch


HERE = Path(__file__).parent


def without_a_gpu(*arguments, timeout):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("marks", ["not long", pytest.param("long", marks=pytest.mark.long)])
def test_the_mapping_on_a_machine_with_no_gpu(marks):
    names = "basics.py", "dispatch.py", "survival.py", "compiled.py", "inductor.py", "launches.py"
    cases = [HERE / "mapped" / name for name in (*names, "cuda_graphs.py")]
    run = "-m", "anytile", "run", "-m", "pytest", "-q", "--tb=short"
    without_a_gpu(*run, "-m", marks, *cases, timeout=900)


@pytest.mark.parametrize(
    "sizes", [(40, 1, 2), pytest.param((2000, 3, 100), marks=pytest.mark.long)]
)
def test_pytorchs_own_samples(sizes):
    without_a_gpu(HERE / "samples.py", *sizes, timeout=3600)


def test_installing_after_torch_maps_devices_and_says_so_once(python):
    done = python(
        """
        import os, sys
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import torch, anytile
        from torch import zeros
        early = torch.ones(2)
        anytile.install()
        assert not early.is_cuda and early.cpu() is early
        print("host only so far", file=sys.stderr)
        early.cuda().zero_()
        from anytile import dialects
        assert not dialects.ascend and not hasattr(torch, "npu") and not early.cuda().is_npu
        assert early.tolist() == [1, 1] and zeros(1, device="npu").is_cuda and dialects.ascend
        assert torch.npu.is_available()
        """
    )
    notice = 'anytile: there is no GPU, so "cuda" and "npu" mean the CPU'
    assert done.stderr.splitlines() == ["host only so far", notice]


@pytest.mark.long
def test_pytorchs_test_helpers_see_the_card(python):
    python(
        """
        import os, unittest, anytile
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        anytile.install()
        import torch
        from torch.testing._internal import common_cuda, common_device_type, common_utils

        class Case(common_utils.TestCase):
            def test(self, device):
                assert torch.ones(1, device=device).is_cuda

        common_device_type.instantiate_device_type_tests(Case, globals(), only_for="cuda")
        result = unittest.main(exit=False).result
        assert result.wasSuccessful() and result.testsRun == 1 and not result.skipped
        assert common_cuda.SM90OrLater and not common_cuda.SM100OrLater
        """
    )


def test_with_a_gpu_npu_means_cuda_and_cuda_is_untouched(python):
    python(
        """
        import torch, anytile
        from torch._subclasses import FakeTensorMode
        is_available, torch.cuda.device_count = torch.cuda.is_available, lambda: 1
        anytile.install()
        import torch_npu
        assert torch.cuda.is_available is torch_npu.npu.is_available is is_available
        assert torch.device("npu:1") == torch.device("cuda:1")
        with FakeTensorMode():
            assert torch.empty(2, device="npu:0").device == torch.device("cuda:0")
            assert torch.empty(2).device == torch.device("cpu")
        double = torch.compile(lambda x: (x + x).to("cpu"), backend="eager", fullgraph=True)
        assert double(torch.ones(1)).item() == 2
        assert not torch.overrides.has_torch_function((torch.ones(1),))
        """
    )


def test_with_a_gpu_there_is_no_mode_until_the_program_says_npu(python):
    python(
        """
        import torch, anytile
        torch.cuda.device_count = lambda: 1
        anytile.install()
        import torch.nn, _thread, queue
        done = queue.SimpleQueue()  # Autograd's threads import with no frame, as this one does.
        _thread.start_new_thread(list, (map(done.put, map(__import__, ["torch"])),))
        assert done.get(timeout=30) is torch
        assert not torch._C._len_torch_function_stack() and not hasattr(torch, "NPU".lower())
        import ascend
        assert ascend.DEVICE == torch.device("cuda:1")
        """,
        {"ascend.py": "import torch; DEVICE = torch.device('npu:1')"},
    )


@pytest.mark.long
def test_installing_after_a_compilation(python):
    python(
        """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import torch, anytile
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
        anytile.install()

        @torch.compile(backend="aot_eager", fullgraph=True)
        def function(x):
            with torch.cuda.device(x.device), torch.autocast("cuda"):
                return x @ x, torch.cuda.is_available()

        product, is_available = function(torch.ones(1, 1, device="cuda"))
        assert product.is_cuda and product.dtype == torch.float16 and is_available

        @torch.compile(backend="aot_eager")
        def seeded(x):
            torch.manual_seed(1)
            return torch.rand_like(x)

        assert seeded(product).equal(seeded(product))
        """
    )


@pytest.mark.long
def test_an_unknown_dynamo_stops_only_compiling(python):
    python(
        """
        import pytest, torch, torch._dynamo, anytile
        del torch._dynamo.utils.run_node
        anytile.install()
        torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
        with pytest.raises(anytile.errors.AnytileError, match="cannot follow torch.compile"):
            torch.compile(torch.neg)
        """
    )


@pytest.mark.gpu
def test_a_real_gpu_compiles_npu_and_keeps_its_fast_paths(python):
    python(
        """
        import torch, anytile
        from torch import nn
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        model, x = nn.TransformerEncoder(layer, 2).cuda().eval(), torch.randn(2, 3, 16).cuda()
        padding = torch.tensor([[False, False, True], [False] * 3]).cuda()
        encode = torch.no_grad()(lambda: model(x, src_key_padding_mask=padding))
        expected = encode()
        anytile.install()
        assert encode().equal(expected)

        def function(x):
            for _ in range(2):
                torch._dynamo.graph_break()
            return x + x, x * x

        twice, square = torch.compile(function, backend="aot_eager")(torch.full((1,), 3).npu())
        assert (twice.item(), square.item()) == (6, 9)
        move = lambda x: x.to("npu") + torch.ones(1, device="npu")
        assert torch.compile(move, backend="aot_eager", fullgraph=True)(torch.ones(1)).is_cuda
        """
    )


@pytest.mark.gpu
def test_a_compiled_step_with_device_asserts_does_not_wait_for_the_gpu(python):
    python(
        """
        import anytile
        anytile.install()
        import torch
        from torch._inductor.utils import run_and_get_code
        table = torch.randn(99, 64, device="cuda", requires_grad=True)
        rows = torch.randint(99, (256,), device="cuda")
        loss = torch.compile(lambda: table[rows].square().sum())
        _, texts = run_and_get_code(lambda: loss().backward())
        assert "tl.device_assert" in texts[0]
        for shift in (0, 1):  # The second has new addresses, as the first one's tensors are kept.
            kept, table.grad = (rows, table.grad), None
            rows = (rows + shift) % 99
            torch.cuda.synchronize()
            torch.cuda._sleep(2_000_000_000)
            loss().backward()
            assert not torch.cuda.current_stream().query()
        """
    )
