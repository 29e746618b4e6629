import os
import re
import signal
import sys
import tempfile

import pytest

from anytile import runtime
from anytile.errors import CompileError

_PAST_A_LIMIT = r"plan cannot have (TMA|.*blocks=[2-8])|need sm_90 or later|bytes of shared memory"


def pytest_addoption(parser):
    parser.addoption(
        "--without-torch",
        action="store_true",
        help="leave out the files that import PyTorch, and the tests with its fixture or marker",
    )


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "export" and sys.platform != "linux":  # anytile exports only there
        return True
    if config.getoption("--without-torch") and collection_path.suffix == ".py":
        return bool(re.search(rb"(?m)^(import|from) torch\b", collection_path.read_bytes())) or None


def pytest_collection_modifyitems(config, items):
    def needs_torch(item):
        return "torch" in getattr(item, "fixturenames", ()) or item.get_closest_marker("torch")

    for item in items if sys.platform == "win32" else ():
        if item.get_closest_marker("posix"):
            item.add_marker(pytest.mark.skip(reason="it needs what only POSIX has"))
    if config.getoption("--without-torch"):
        config.hook.pytest_deselected(items=[item for item in items if needs_torch(item)])
        items[:] = [item for item in items if not needs_torch(item)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Tests are written for Hopper, so some are past the limits of what ANYTILE_GPU names."""
    try:
        return (yield)
    except CompileError as error:
        if os.environ.get("ANYTILE_GPU") and re.search(_PAST_A_LIMIT, error.message):
            pytest.skip(error.message)
        raise


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="anytile-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["ANYTILE_CACHE_DIR"] = cache.name
    os.environ["ANYTILE_RETUNE"] = "1"  # or a test would find the timings of another
    os.environ["ANYTILE_WORKERS"] = "0"  # they take long to start, so their own tests ask for them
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
