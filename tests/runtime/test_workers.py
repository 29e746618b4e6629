"""Compiling a search's configurations in other processes."""

import sys

import pytest

import anytile.cutile as ct
import anytile.triton.language as tl
from anytile import cpu, cuda, ir, passes, runtime, triton
from anytile.errors import CompileError
from anytile.runtime import autotune, cache, workers
from tests.runtime.test_autotune import add_one, in_cutile, in_tilelang, in_triton, zeros


@pytest.fixture(scope="module", autouse=True)
def _two_workers(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYTILE_WORKERS", "2")
        patch.setenv("ANYTILE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(workers, "_IDLE_SECONDS", 2)
        patch.setattr(workers, "_pool", workers._Pool())
        patch.setattr(autotune, "HOST_BUDGET_SECONDS", 1e9)
        patch.setattr(autotune, "_WORTH_WORKERS_MILLISECONDS", 0)
        yield


@pytest.fixture
def compiled_here(monkeypatch):
    seen, real = [], cpu.Target.compile
    monkeypatch.setattr(cpu.Target, "compile", lambda *xs: seen.append(1) or real(*xs))
    return seen


def in_new_triton(blocks):
    return in_triton(blocks, kernel=triton.jit(add_one.fn))


# With a budget, the first configuration shows whether the kernel is worth the workers.
@pytest.mark.parametrize(("make", "here"), [(in_cutile, 0), (in_new_triton, 1), (in_tilelang, 1)])
def test_the_workers_compile(make, here, compiled_here):
    make((8, 16, 32))(x := zeros())
    assert set(x) == {1} and len(compiled_here) == here


@pytest.mark.parametrize("python", ["/no/such/python", "false"])
def test_a_worker_that_fails_costs_only_time(python, monkeypatch, tmp_path, compiled_here):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(workers, "_pool", workers._Pool())
    monkeypatch.setattr(sys, "executable", python)
    assert len(in_cutile((3, 16, 32))(x := zeros()).successes) == 2
    assert set(x) == {1} and len(compiled_here) == 2


def test_configurations_that_come_to_one_launch_are_timed_once(monkeypatch):
    @ct.kernel
    def fill(x, UNUSED: ct.Constant[int]):
        ct.store(x, (0,), ct.ones((64,), ct.float32))

    seen, real, x = [], autotune.time_calls, zeros()
    monkeypatch.setattr(autotune, "time_calls", lambda *xs, **k: seen.append(1) or real(*xs, **k))
    found = ct.tune.exhaustive_search(range(3), None, lambda _: (1,), fill, lambda n: (x, n))
    assert len(found.successes) == 3 and len(seen) == 1


def test_a_gpus_kernel_comes_back_assembled_or_as_its_error():
    def outcome(size):
        @triton.jit
        def copy(x):
            tl.store(x, tl.sum(tl.dot(tl.load(x + at(size)), tl.load(x + 1 + at(size)))))

        with runtime.interpreting():
            function = copy.warmup(zeros(), grid=(1,))._code._variant.function
        target = cuda.Target(cuda.arch_of(90))
        job = workers.Job(ir.serialise(function), target, passes.Hints(), (1, 1, 1))
        return workers.submit(job).result(120)

    @triton.jit
    def at(size):
        return tl.arange(0, size)[:, None] * size + tl.arange(0, size)

    artifact = outcome(16)
    assert artifact.binary.cubin and cache.read(artifact.key).cubin
    assert isinstance(outcome(512), CompileError)
