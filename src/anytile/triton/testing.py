"""Timing, comparing and tabulating."""

from anytile.triton._host.benchmarking import (
    Benchmark,
    Mark,
    assert_close,
    do_bench,
    do_bench_cudagraph,
    get_dram_gbps,
    perf_report,
)
