"""What tuning does to a call's arguments, under each language's API."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anytile.cutile as ct
import anytile.tilelang.language as T
import anytile.triton.language as tl
from anytile import tilelang, triton
from anytile.errors import AnytileError
from anytile.runtime import autotune
from tests.support.arrays import OnlyDLPack

BLOCKS = 3, 16, 32  # no language compiles the first


@pytest.fixture(autouse=True)
def _no_budget(monkeypatch):
    monkeypatch.setattr(autotune, "HOST_BUDGET_SECONDS", 1e9)


@triton.jit
def add_one(x, total, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 3)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i, i < n) + 1, i < n)
    if total is not None:
        tl.atomic_add(total, tl.sum(i < n))


def tuned(blocks=BLOCKS, key=("n",), kernel=add_one, **options):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    restoring = {"restore_value": ["x"], "reset_to_zero": ["total"]}
    return triton.autotune(configs, key, **restoring, **options)(kernel)


def launch(kernel, x, total=None):
    kernel[lambda chosen: (64 // chosen["BLOCK"],)](x, total, 64)


def in_triton(blocks=BLOCKS, **options):
    kernel = tuned(blocks, **options)
    return lambda x: launch(kernel, x)


def in_tilelang(blocks=BLOCKS, **options):
    @tilelang.autotune(configs=[{"block": block} for block in blocks], **options)
    @tilelang.jit
    def add_one(x, block):
        x: T.Tensor[(64,), T.float32]
        assert block > 3
        with T.Kernel(64 // block) as at:
            for i in T.Parallel(block):
                x[at * block + i] += 1

    return add_one


def in_cutile(blocks=BLOCKS):
    @ct.kernel
    def fill(x, BLOCK: ct.Constant[int]):
        ct.static_assert(BLOCK > 3)
        ct.store(x, (ct.bid(0),), ct.full((BLOCK,), 1, ct.float32))

    def search(x):
        grid = lambda block: (64 // block,)  # noqa: E731
        return ct.tune.exhaustive_search(blocks, None, grid, fill, lambda n: (x, n), quiet=True)

    return search


def zeros():
    return np.zeros(64, np.float32)


@pytest.mark.parametrize("make", [in_triton, in_tilelang])
def test_threads_keep_their_own_data(make):
    kernel, rows = make(), np.arange(4, dtype=np.float32)[:, None] * 1000 + zeros()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(kernel, rows))
    assert (rows.T == [1, 1001, 2001, 3001]).all()


def test_threads_keep_their_own_data_under_a_librarys_hooks():
    kernel, meeting = tuned([16, 32], do_bench=lambda f, quantiles: f() and 1), threading.Barrier(2)

    def save(arguments, reset_only=False):
        kernel.restore_copies = {} if reset_only else {"x": arguments["x"].copy()}
        meeting.wait(30)
        assert kernel.nargs["x"] is arguments["x"]

    kernel.pre_hook = save
    kernel.post_hook = lambda x, exception: np.copyto(x["x"], kernel.restore_copies["x"])
    arrays = zeros(), zeros() + 10
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(launch, [kernel] * 2, arrays))
    assert [set(x) for x in arrays] == [{1}, {11}]


def test_a_trial_may_launch_the_kernel_that_is_being_tuned():
    outer, inner = zeros(), np.full(64, 5, np.int32)
    pending = [inner]

    def launch_inner(arguments):
        if pending:
            launch(kernel, pending.pop())
            assert kernel.nargs["x"] is outer
        return 0

    kernel = tuned([16, 32])
    grid = lambda chosen: (64 // chosen["BLOCK"] + launch_inner(chosen),)  # noqa: E731
    kernel[grid](outer, None, 64)
    assert set(outer) == {1} and set(inner) == {6}


def test_a_reference_is_tuned_on_its_own_arguments_and_cannot_change_the_callers():
    x, other, nested = zeros(), zeros(), in_tilelang()

    def reference(x):
        other[:] = 7
        nested(other)
        assert set(other) == {8}
        x += 1

    in_tilelang(ref_prog=reference)(x)
    assert set(x) == {1}


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_exception_leaves_the_arguments_ready_for_another_try(error):
    class Failing(triton.KernelInterface):
        fn, arg_names, turns = add_one, add_one.arg_names, iter(range(1 << 30))

        def run(self, *args, **kwargs):
            add_one.run(*args, **kwargs)
            if next(self.turns) == 1:
                raise error from LookupError()

    kernel, x, total = tuned([16, 32], kernel=Failing()), zeros() + 2, np.zeros(1, np.int32)
    with pytest.raises(error) as caught:
        launch(kernel, x, total)
    assert isinstance(caught.value.__cause__, LookupError)
    assert set(x) == {2} and total == 0 and not kernel.cache
    launch(kernel, x, total)
    assert set(x) == {3} and total == 64


@pytest.mark.parametrize("hook", ["pre_hook", "post_hook"])
def test_a_hook_does_not_stop_the_restoring(hook):
    launch(tuned(**{hook: lambda *args, **kwargs: None}), x := zeros())
    assert set(x) == {1}


def test_configurations_that_a_cpu_cannot_tell_apart_still_reset_to_zero():
    configs = [triton.Config({"BLOCK": 16}, num_warps=warps) for warps in (2, 4)]
    total = np.full(1, 9, np.int32)
    launch(triton.autotune(configs, [], reset_to_zero=["total"])(add_one), zeros(), total)
    assert total == 64


def test_an_array_with_only_dlpack_is_restored():
    x, total = zeros(), np.full(1, 9, np.int32)
    launch(tuned(), OnlyDLPack(x), OnlyDLPack(total))
    in_tilelang()(OnlyDLPack(x))
    assert set(x) == {2} and total == 64


@pytest.mark.parametrize("make", [in_triton, in_tilelang])
def test_tensors_are_restored_unseen_by_autograd(make, torch):
    with torch.inference_mode():
        inferred = torch.zeros(64)
    leaf = torch.zeros(64, requires_grad=True)
    for x in inferred, leaf:
        make()(x)
        assert (x == 1).all()
    assert leaf._version == 0


@pytest.fixture
def _no_collector():
    """A GPU's memory must come back at once, not when the cycle collector next runs."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_collector")
@pytest.mark.parametrize("blocks", [BLOCKS, (2, 3)], ids=["succeeds", "fails"])
@pytest.mark.parametrize(
    "make",
    [
        in_triton,
        in_tilelang,
        in_cutile,
        lambda blocks: in_triton(blocks, key=["x"]),
        lambda blocks: in_triton(blocks, post_hook=lambda *args, **kwargs: None),
        lambda blocks: in_triton(blocks, kernel=triton.heuristics({})(add_one)),
    ],
)
def test_no_argument_is_kept_alive(make, blocks):
    kernel, x = make(blocks), zeros()
    alive, kept = weakref.ref(x), None
    try:
        kept = kernel(x)
    except (AnytileError, ValueError):
        assert blocks != BLOCKS
    del x
    assert alive() is None, kept


def test_warming_up_keeps_no_argument():
    kernel, x = tuned([16, 32]), zeros()
    alive = weakref.ref(x)
    assert len(kernel.warmup(x, None, 64, grid=(1,))) == 2
    del x
    assert alive() is None


@pytest.mark.parametrize("call", [lambda f, x: f(x, 8), lambda f, x: f(x, block=8)])
def test_tilelang_tunes_a_given_argument_that_it_does_not_specialize_on(call):
    kernel, x = in_tilelang(do_not_specialize=["block"]), zeros()
    call(kernel, x)
    best = call(kernel.compile, x)
    assert set(x) == {1} and best.config["block"] in BLOCKS and best.latency > 0
    assert call(in_tilelang().compile, x).config is None


@pytest.mark.torch
def test_later_random_numbers_do_not_depend_on_how_many_configurations_were_timed(monkeypatch):
    import torch

    def build(block):
        @T.prim_func
        def clear(x: T.Tensor((64,))):
            with T.Kernel(64 // block) as b:
                for i in T.Parallel(block):
                    x[b * block + i] = 0

        return clear

    drawn = set()
    for budget in (0, 1e9):
        monkeypatch.setattr(autotune, "HOST_BUDGET_SECONDS", budget)
        torch.manual_seed(0)
        tilelang.autotuner.AutoTuner(build, [{"block": 16}, {"block": 32}]).run()
        drawn.add(torch.rand(1).item())
    assert len(drawn) == 1
