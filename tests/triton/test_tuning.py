"""`autotune`, `heuristics` and `triton.testing`."""

import pickle
import time

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import runtime
from anytile.errors import LaunchError
from anytile.runtime import autotune


@triton.jit
def bump(data, total, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK < 64)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(data + i, tl.load(data + i, i < n) + 1, i < n)
    tl.atomic_add(total, tl.sum(i < n))


def launch(kernel, n=10, **kwargs):
    data, total = np.zeros(n, np.int32), np.zeros(1, np.int32)
    kernel[lambda x: (triton.cdiv(n, x["BLOCK"]),)](data, total, n, **kwargs)
    assert data.tolist() == [1] * n and total == n


def tuned(blocks, **options):
    configs = [triton.Config({"BLOCK": n}, num_warps=w) for n in blocks for w in (2, 4)]
    restoring = {"reset_to_zero": ["total"], "restore_value": ["data"]}
    return triton.autotune(configs, ["n"], **restoring, **options)(bump)


def test_the_fastest_wins_once_for_each_key(monkeypatch):
    monkeypatch.setattr(autotune, "HOST_BUDGET_SECONDS", 1e9)
    times = iter([3, 1, 2, 1, 2, 3])
    kernel = tuned([4, 8, 16], do_bench=lambda call, quantiles: (call(), next(times))[1:])
    for n, block in [(10, 8), (20, 4), (10, 8)]:
        launch(kernel, n)
        assert kernel.best_config.kwargs == {"BLOCK": block}


def test_timing_skips_what_does_not_compile_and_stops_at_its_budget(monkeypatch):
    monkeypatch.setattr(autotune, "HOST_BUDGET_SECONDS", 0)
    launch(kernel := tuned([64, 8, 16]))
    assert [config.kwargs for config in kernel.configs_timings] == [{"BLOCK": 8}]
    with pytest.raises(triton.CompilationError, match="static assertion"):
        launch(tuned([64, 128]))


def test_a_configuration_that_spends_the_budget_is_tried_once(monkeypatch):
    monkeypatch.setattr(autotune, "HOST_BUDGET_SECONDS", 0)
    trials = []
    launch(tuned([8, 16], post_hook=lambda arguments, exception: trials.append(exception)))
    assert trials == [None]


def test_pruning_to_one_needs_no_timing():
    pruning = {
        "early_config_prune": lambda configs, named, **_: configs[2:],
        "perf_model": lambda BLOCK, **_: BLOCK,
        "top_k": 1,
    }
    launch(kernel := tuned([4, 16, 8], prune_configs_by=pruning, do_bench=pytest.fail))
    assert kernel.best_config.kwargs == {"BLOCK": 8}


@pytest.mark.parametrize(("budget", "timed"), [(1e9, [8, 8, 4, 4]), (0, [8])])
def test_a_subclasss_own_search_passes_over_misfits_and_keeps_to_the_budget(
    monkeypatch, budget, timed
):
    monkeypatch.setattr(autotune, "HOST_BUDGET_SECONDS", budget)
    kernel, arguments = tuned([64, 8, 4]), (np.zeros(8, np.int32), np.zeros(1, np.int32), 8)
    times = [
        (x.kwargs["BLOCK"], kernel._bench(*arguments, config=x, grid=(1,), warmup=False)[0])
        for x in kernel.prune_configs({})
    ]
    assert [block for block, time in times if time < np.inf] == timed


def test_a_subclass_can_time_with_the_default_benchmarker():
    assert tuned([4, 8]).do_bench(lambda: time.sleep(0.002), 1, 5) >= 2


def test_a_tuned_parameter_cannot_be_passed():
    with pytest.raises(LaunchError, match="`BLOCK` is autotuned"):
        launch(tuned([4, 8]), BLOCK=4)


def test_heuristics_see_the_arguments():
    launch(triton.heuristics({"BLOCK": lambda x: triton.next_power_of_2(x["n"])})(bump))


def test_do_bench_gives_milliseconds():
    low, high = triton.testing.do_bench(lambda: time.sleep(0.002), 1, 10, quantiles=[0, 1])
    assert 2 <= low <= high


def test_a_report_is_printed_and_saved(tmp_path, capsys):
    bench = triton.testing.Benchmark(["n"], [1, 2], "by", [10, 0.5], ["ten", "half"], "", {})
    report = triton.testing.perf_report(bench)(lambda n, by: (n * by, 0, 0))
    report.run(print_data=True, save_path=tmp_path, save_precision=1)
    assert capsys.readouterr().out.split()[1:5] == ["n", "ten", "half", "1"]
    assert (tmp_path / ".csv").read_text().split() == ["n,ten,half", "1,10,0.5", "2,20,1.0"]


def test_peak_rates_scale_with_the_type_and_the_clock():
    units = triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"]
    assert triton.testing.get_max_tensorcore_tflops(tl.float16, 1e6) == pytest.approx(2.048 * units)
    assert triton.testing.get_max_simd_tflops(tl.float32, 2e6) == pytest.approx(0.256 * units)


def test_exactly_one_backend_is_active():
    active = [name for name, x in triton.backends.backends.items() if x.driver.is_active()]
    target = triton.runtime.driver.active.get_current_target()
    assert active == [{"cuda": "nvidia", "cpu": "cpu"}[target.backend]]


@triton.jit
def product(a, out, K: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, K)
    x, y = tl.load(a + i[:, None] * K + k), tl.load(a + k[:, None] * 64 + i)
    tl.store(a, 1)  # so the factors cannot be read again, in strips
    tl.store(out + i[:, None] * 64 + i, tl.dot(x, y))


def test_a_kernel_too_large_for_shared_memory_is_out_of_resources():
    a, out = np.ones(64 * 2048, np.float16), np.zeros(64 * 64, np.float32)
    configs = [triton.Config({"K": k}) for k in (2048, 16)]
    with runtime.interpreting("cuda"):
        with pytest.raises(triton.runtime.errors.OutOfResources, match=r"tl\.dot") as caught:
            product[(1,)](a, out, 2048)
        triton.autotune(configs, [], do_bench=lambda f, quantiles: f() and 1)(product)[(1,)](a, out)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.required > error.limit > 0 and error.name == "shared memory"
    assert (out == 16).all()
