"""The matmul and attention cases on a GPU, small enough for `make sanitize`."""

import subprocess
import sys
from pathlib import Path
from textwrap import indent

import pytest

# Each runs in a process of its own, as the benchmarks import Triton by its name.
PRELUDE = """
import torch
from anytile import compat, cuda, runtime

compat.install_aliases()
torch.backends.cuda.enable_cudnn_sdp(False)  # racecheck reports races in cuDNN's own kernels
from benchmarks.case import is_close
from benchmarks.suites import dots
"""

MATMULS = """
for it in [dots._MATMULS[0]._replace(form="masked"), *dots._MATMULS]:
    shape = (255, 257, 200) if it.shape[0] % 2 else (min(it.shape[0], 256), 256, 768)
    assert dots._matmul("cuda", it._replace(shape=shape)).agrees(), it
    print("agrees:", it.dtype, it.tile, it.form, flush=True)
"""

ATTENTION = """
q, k, v, out = (torch.randn(640, 128, device="cuda").half() for _ in range(4))
dots.workload.attention[5, 1](q, k, v, out, 640, 0.1, 128, 128, 128, num_warps=8, num_stages=3)
q, k, v, out = (x.cpu() for x in (q, k, v, out))
assert is_close(out, (q.double() @ k.double().T * 0.1).softmax(1) @ v.double())
print("agrees: without a mask", flush=True)
for it in [*dots._ATTENTIONS, dots._ATTENTIONS[0]._replace(kind="causal")]:
    assert dots._attention("cuda", torch.float16, 1, 640, it).agrees(), it
    print("agrees:", it.kind, it.tile, flush=True)
"""


@pytest.mark.gpu
@pytest.mark.parametrize("script", [MATMULS, ATTENTION], ids=["matmuls", "attention"])
@pytest.mark.parametrize("parts", [None, 1], ids=["in parts", "whole, as on a full grid"])
def test_small_dots_agree_with_float64(script, parts):
    overridden = f"with runtime.overriding(cuda.Overrides(parts={parts})):" + indent(script, "    ")
    command = [sys.executable, "-c", PRELUDE + overridden]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
