import pickle
import sys

import pytest

import anytile.tilelang as tilelang
from examples import kernels

RUN = "-m", "anytile", "run"

CHILDREN = """
import multiprocessing, os, subprocess, sys
import numpy as np
import triton, triton.language as tl

@triton.jit
def fill(out_ptr):
    tl.store(out_ptr + tl.program_id(0) * 4096 + tl.arange(0, 4096), 1.0)

def report(label, is_pinned=False):
    if is_pinned:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    before = len(os.listdir("/proc/self/task"))
    fill[(1024,)](out := np.zeros(1 << 22, np.float32))
    threads = 1 + len(os.listdir("/proc/self/task")) - before
    print(label, triton.__name__, out.all(), threads, flush=True)

if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "2"
    report("parent")
    for method in ("fork", "spawn"):
        for count, is_pinned in (("3", False), ("", True)):
            os.environ["OMP_NUM_THREADS"] = count
            context = multiprocessing.get_context(method)
            (child := context.Process(target=report, args=(method, is_pinned))).start()
            child.join()
    os.environ["OMP_NUM_THREADS"] = "4"
    subprocess.run([sys.executable, "-c", "import main; main.report('subprocess')"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_children_inherit_run_and_respect_their_threads_and_affinity(python, tmp_path):
    (tmp_path / "main.py").write_text(CHILDREN)
    said = python(*RUN, "main.py", PYTHONWARNINGS="ignore::DeprecationWarning")
    expected = ["parent 2", "fork 3", "fork 1", "spawn 3", "spawn 1", "subprocess 4"]
    assert said.splitlines() == [x.replace(" ", " anytile.triton True ") for x in expected]


@tilelang.autotune(configs=[{"size": 1}])
@tilelang.jit
def tuned(size):
    pass


def test_kernels_are_pickled_by_name():
    for kernel in (kernels._triton_kernel, kernels._cutile_kernel, kernels._tilelang_kernel, tuned):
        assert pickle.loads(pickle.dumps(kernel)) is kernel


def run_twice(python, cache, *words, **variables):
    """The second run's workers find all that they need in what the first run's left."""
    states = []
    for _ in range(2):
        said = python(*words, ANYTILE_CACHE_DIR=str(cache), **variables)
        states.append({entry.name: entry.stat().st_ino for entry in cache.glob("*/*")})
    assert states[0] == states[1] != {}
    return said


@pytest.mark.long
@pytest.mark.torch
def test_torchrun(python, tmp_path):
    local = "--nproc-per-node=2", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1"
    words = *RUN, "-m", "torch.distributed.run", *local, "torchrun_workers.py"
    said = run_twice(python, tmp_path / "cache", *words, GLOO_SOCKET_IFNAME="lo")
    assert said.count("of 2: the weights match") == 2


@pytest.mark.long
def test_dask(python, tmp_path):
    said = run_twice(python, tmp_path / "cache", *RUN, "dask_workers.py")
    assert said.count("8 blocks on 2 workers") == 3
