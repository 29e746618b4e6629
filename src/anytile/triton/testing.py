"""Timing, comparing and tabulating."""

from anytile.triton import runtime
from anytile.triton._host.benchmarking import (
    Benchmark,
    Mark,
    assert_close,
    do_bench,
    do_bench_cudagraph,
    perf_report,
)
from anytile.triton._host.benchmarking import summarize as _summarize_statistics
from anytile.triton._host.peak_rates import (
    get_dram_gbps,
    get_max_simd_tflops,
    get_max_tensorcore_tflops,
    nvsmi,
)
