import os
import signal
import tempfile

import pytest

from anytile import runtime


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="anytile-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["ANYTILE_CACHE_DIR"] = cache.name
    # A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["interpreter", "cpu", "cuda-threads"])
def every_target(request):
    """Runs a test's launches on host arrays under each way that needs no GPU."""
    with runtime.interpreting(
        {"interpreter": "1", "cpu": "", "cuda-threads": "cuda"}[request.param]
    ):
        yield request.param


@pytest.fixture
def torch():
    import torch

    return torch
