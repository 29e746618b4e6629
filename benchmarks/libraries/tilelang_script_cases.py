"""Those of TileLang's examples, as of release 0.1.16, that have no `run_regression_perf`.

Each runs as a script, with no tuning, until it calls or profiles a kernel. That call is the case.
"""

import itertools
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

from benchmarks.case import Call
from benchmarks.libraries import inputs
from benchmarks.libraries.case import Case
from benchmarks.libraries.samples import tensors_in
from benchmarks.libraries.tilelang_cases import (
    Found,
    kernel_classes,
    stop_at_profiler,
    with_tensors,
)
from benchmarks.libraries.tuning import Tuners


@contextmanager
def _stopping_at_call(number: int) -> Iterator[None]:
    """Only calls with tensors count. One that makes another, as a lazy kernel does, counts once."""
    numbers, active = itertools.count(), list[object]()

    def stopping(call: Callable[..., object]) -> Callable[..., object]:
        def stop(kernel: object, *args: object, **kwargs: object) -> object:
            is_launch = not active and any(True for _ in tensors_in([*args, *kwargs.values()]))
            if is_launch and next(numbers) == number:
                raise Found(lambda: kernel(*args, **kwargs))
            active.append(kernel)
            try:
                return call(kernel, *args, **kwargs)
            finally:
                active.pop()

        return stop

    with ExitStack() as stack:
        for kind in kernel_classes():
            stack.enter_context(mock.patch.object(kind, "__call__", stopping(kind.__call__)))
        yield


def _script(path: str, number: int) -> Call:
    assert inputs.setup.examples
    file = inputs.setup.examples / f"{path}.py"
    for name in ("tilelang", "tilelang.autotuner"):
        inputs.library(name).autotune = lambda *_, **__: lambda function: function
    Tuners(only=0)  # Some run a reference in Triton first.
    stop_at_profiler()
    sys.path.insert(0, str(file.parent))
    sys.argv[1:] = []
    try:
        with _stopping_at_call(number):
            runpy.run_path(str(file), run_name="__main__")
    except Found as found:
        return with_tensors(found.args[0])
    raise RuntimeError(f"{file} called no kernel")


def _case(path: str, number: int = 0) -> Case:
    return Case(partial(_script, path, number), 20, is_extra=True)


CASES = {
    "script sink varlen": _case("attention_sink/example_gqa_sink_fwd_varlen"),
    "script tma reduce backward": _case("flash_attention/example_gqa_bwd_tma_reduce", 2),
    "script varlen decode": _case("flash_decoding/example_gqa_decode_varlen_logits"),
    "script fp8 mla": _case("deepseek_mla/experimental/example_mla_decode_kv_fp8"),
    "script v4 sparse attention": _case("deepseek_v4/sparse_attn_fwd_sm90"),
    "script v4 quantise": _case("deepseek_v4/act_quant"),
    "script nsa backward": _case("deepseek_nsa/example_tilelang_nsa_bwd", 3),
    "script deepgemm": _case("deepseek_deepgemm/example_deepgemm_fp8_2xAcc"),
    "script sparse mqa": _case("dsa_hisa/block_sparse_mqa_fp8"),
    "script pooled mqa": _case("dsa_hisa/pool_mqa_fp8"),
    "script mean pooling": _case("dsa_hisa/fp8_block_mean_pooling"),
    "script clean logits": _case("dsa_hisa/clean_and_maintain_logits"),
    "script finetune forward": _case("dsa_sparse_finetune/sparse_mla_fwd"),
    "script sparse gemm": _case("gemm_sp/example_gemm_sp", 1),
    "script grouped gemm": _case("grouped_gemm/example_grouped_gemm_fwd"),
    "script hadamard": _case("hadamard_transform/example_hadamard"),
    "script retention": _case("linear_attention/example_retention_fwd"),
    "script mamba scan": _case("linear_attention/example_mamba_chunk_scan"),
    "script mamba state": _case("linear_attention/example_mamba_chunk_state"),
    "script layer norm": _case("norm/layernorm"),
    "script rms norm": _case("norm/rms_norm"),
    "script online softmax": _case("online_softmax/online_softmax"),
    "script gdn kkt": _case("gdn/example_chunk_scaled_dot_kkt"),
    "script kda dqkwg": _case("kda/chunk_bwd_dqkwg"),
    "script kda dv": _case("kda/chunk_bwd_dv"),
    "script kda intra backward": _case("kda/chunk_bwd_intra"),
    "script kda state backward": _case("kda/chunk_delta_bwd"),
    "script kda state": _case("kda/chunk_delta_h_fwd"),
    "script kda tokens": _case("kda/chunk_intra_token_parallel"),
    "script kda output": _case("kda/chunk_o"),
    "script kda wy": _case("kda/wy_fast"),
    "script kda wy backward": _case("kda/wy_fast_bwd"),
}
