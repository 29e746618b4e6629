"""`torch.compile` on the operator samples and the Triton kernels that PyTorch ships for its tests.

The tests are ours, so the checkout is this repository. They need the expecttest package.
"""

import pytest

from conformance.suite import Suite


@pytest.fixture(autouse=True)
def _write_triton():
    import torch
    from torch._inductor import config

    torch.compiler.reset()
    # As in PyTorch's own tests: draws agree with eager code's, and nothing is tuned.
    settings = {"fallback_random": True, "triton.autotune_pointwise": False}
    settings |= {"cpu_backend": "triton", "compile_threads": 1, "fx_graph_cache": False}
    with config.patch(settings):
        yield


SUITE = Suite(
    "the samples in torch.testing._internal",
    tests=["conformance/inductor/test_*.py"],
    exclusions={
        "*::test_operator[linalg.*": "Inductor calls LAPACK or cuSOLVER, and writes no kernel",
        "*::test_operator[fft.*": "Inductor calls an FFT library, and writes no kernel",
        "*::test_operator[*empty*": "its result is uninitialised memory",
        "*::test_operator[jiterator*": "it is compiled by NVRTC",
    },
    upstream_skips=["PyTorch *"],
    needs_launch=True,
)
