import os
import tempfile

import pytest

from anytile import runtime


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="anytile-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["ANYTILE_CACHE_DIR"] = cache.name


@pytest.fixture(params=["interpreter", "cpu", "cuda-threads"])
def every_target(request):
    """Runs a test's launches on host arrays under each way that needs no GPU."""
    with runtime.interpreting(
        {"interpreter": "1", "cpu": "", "cuda-threads": "cuda"}[request.param]
    ):
        yield request.param
