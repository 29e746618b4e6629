"""TileLang's own examples, as of release 0.1.16.

Each file's `run_regression_perf` picks the sizes. The first call that it would time is the case.
Two files that cannot be run so get their inputs here.
"""

import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, NoReturn, Protocol

import torch
from torch import Tensor

from benchmarks.case import Call
from benchmarks.libraries import card, inputs
from benchmarks.libraries.case import Case
from benchmarks.libraries.samples import tensors_in


class Parameter(Protocol):
    shape: Sequence[int]

    def torch_dtype(self) -> torch.dtype: ...


class Profiler(Protocol):
    params: Sequence[Parameter]
    result_idx: Sequence[int]
    supply_type: object
    func: Callable[..., object]


class _Entry(NamedTuple):
    """The example's function that times it."""

    name: str
    arguments: Mapping[str, object]


_USUAL_ENTRY = _Entry("run_regression_perf", {})


class Found(BaseException):
    """It carries the call out of the example, which would go on to compile more."""


def _take(call: Call, *_: object, **__: object) -> NoReturn:
    raise Found(call)


def _made_up(parameter: Parameter, supply: str) -> Tensor:
    """As TileLang's profiler fills it. Ours draws other numbers, so both sides use this."""
    dtype, shape = parameter.torch_dtype(), [int(x) for x in parameter.shape]
    values = torch.empty(shape, device="cuda")
    if not dtype.is_floating_point:
        values.random_(-2 if dtype.is_signed else 0, 3)
    elif supply == "Integer":
        values.random_(*((-128, 128) if dtype.itemsize == 1 else (-2, 3)))
    elif supply in ("Normal", "Randn"):
        values.normal_(-1 if supply == "Normal" else 0)
    else:
        values.uniform_(-1, 1)
    return values.to(dtype)


def _noting_tensors(kinds: Sequence[type], seen: list[object]) -> None:
    """Most examples drop their results, or have them written to an argument."""

    def noting(call: Callable[..., object]) -> Callable[..., object]:
        def noted(kernel: object, *args: object, **kwargs: object) -> object:
            seen.extend([*args, *kwargs.values()])
            seen.append(result := call(kernel, *args, **kwargs))
            return result

        return noted

    for kind in kinds:
        kind.__call__ = noting(kind.__call__)


def _take_from_profiler(profiler: Profiler, *_: object, **__: object) -> NoReturn:
    given = [x for i, x in enumerate(profiler.params) if i not in profiler.result_idx]
    tensors = [_made_up(x, profiler.supply_type.name) for x in given]
    _take(lambda: (tensors, profiler.func(*tensors)))


def stop_at_profiler() -> None:
    profiler = inputs.library("tilelang.profiler").Profiler
    profiler.do_bench = _take_from_profiler
    profiler.assert_allclose = lambda *_, **__: None  # The sides are compared instead.


def _timed_call(path: str, entry: _Entry) -> Call:
    assert inputs.setup.examples
    file = inputs.setup.examples / f"{path}.py"
    do_bench = inputs.library("tilelang.profiler").do_bench
    for name, module in list(sys.modules.items()):
        if "tilelang" in name and getattr(module, "__dict__", {}).get("do_bench") is do_bench:
            module.do_bench = _take
    stop_at_profiler()
    sys.path.insert(0, str(file.parent))
    sys.argv[1:] = []
    try:
        with card.released():
            example = runpy.run_path(str(file), run_name="example")
        example[entry.name](**entry.arguments)
    except Found as found:
        return found.args[0]
    raise RuntimeError(f"{file} timed nothing")


def _example(path: str, is_unordered: bool = False, entry: _Entry = _USUAL_ENTRY) -> Call:
    return with_tensors(_timed_call(path, entry), is_unordered)


def kernel_classes() -> list[type]:
    return [vars(inputs.library("tilelang.jit"))[x] for x in ("JITImpl", "JITKernel")]


def with_tensors(timed: Call, is_unordered: bool = False) -> Call:
    """A call that gives every tensor that its kernels were given or gave."""
    _noting_tensors(kernel_classes(), seen := list[object]())

    def call() -> list[Tensor]:
        seen.clear()
        seen.append(timed())
        tensors = list({id(x): x for x in tensors_in(seen)}.values())
        if is_unordered:  # Atomics decide the order of its indices.
            return [x if x.is_floating_point() else x.sort().values for x in tensors]
        return tensors

    return call


def _functions(path: str) -> dict[str, Callable[..., Callable[..., object]]]:
    assert inputs.setup.examples
    with card.released():
        return runpy.run_path(str(inputs.setup.examples / f"{path}.py"), run_name="example")


def _two_consumers() -> Call:
    a, b = (inputs.normal(4096, 4096, dtype=inputs.F16) for _ in range(2))
    run = _functions(f"{_WS}_gemm_copy_gemm_0_1")["matmul_warp_specialize_copy_gemm_0_1"]
    return partial(run, a, b, 128, 128, 64)


def _vertical_slash() -> Call:
    """The example finds its indices by a CUDA extension. These are as many, but are random."""
    length, blocks, columns = 16384, 200, 1000
    q, k, v = (inputs.normal(1, 1, length, 64, dtype=inputs.F16) for _ in range(3))
    rows = torch.arange(length // 64)[:, None]
    starts = (rows - torch.arange(blocks)).clamp(min=0).flip(1) * 64
    picked = (torch.rand(len(rows), columns) * (64 * rows + 1)).sort().values
    tables = torch.full((len(rows),), blocks), starts, torch.full((len(rows),), columns), picked
    build = _functions("minference/example_vertical_slash_sparse_attn")["_tl_vs_sparse_flashattn"]
    given = (inputs.integers(x)[None, None] for x in tables)
    return partial(build(1, 1, length, 64, columns, blocks), q, k, v, *given)


def _case(path: str, seconds: int = 12, is_unordered: bool = False) -> Case:
    return Case(partial(_example, path, is_unordered), seconds)


def _extra(path: str, seconds: int = 12, entry: _Entry = _USUAL_ENTRY) -> Case:
    return Case(partial(_example, path, entry=entry), seconds, is_extra=True)


_SPARSE = "blocksparse_attention/example_tilelang"
_SPLIT_K = "gemm_splitk/example_tilelang_gemm_splitk"
_WS = "warp_specialize/example_warp_specialize"
_DECODE = _Entry("main", {"batch": 132, "heads": 128, "kv_ctx": 4096})
_SEESAW = _Entry("test_sparse_mla_fwd_pipelined", {"S": 1024, "check_correctness": False})

CASES = {
    "tilelang sparse mla forward": _case("deepseek_v32/sparse_mla_fwd", 25),
    "tilelang sparse mla backward": _case("deepseek_v32/sparse_mla_bwd", 50),
    "tilelang topk selector": _case("deepseek_v32/topk_selector", 15, is_unordered=True),
    "tilelang fp8 indexer": _case("deepseek_v32/fp8_lighting_indexer", 20),
    "tilelang mhc post": _case("deepseek_mhc/example_mhc_post"),
    "tilelang mla decode": _case("deepseek_mla/example_mla_decode", 15),
    "tilelang mha forward": _case("flash_attention/example_mha_fwd_bshd", 15),
    "tilelang mha varlen": _case("flash_attention/example_mha_fwd_varlen", 18),
    "tilelang gqa forward": _case("flash_attention/example_gqa_fwd_bshd", 15),
    "tilelang gqa backward": _case("flash_attention/example_gqa_bwd", 25),
    "tilelang attention sink": _case("attention_sink/example_mha_sink_fwd_bhsd", 15),
    "tilelang mha inference": _case("flash_decoding/example_mha_inference", 18),
    "tilelang gqa decode": _case("flash_decoding/example_gqa_decode", 18),
    "tilelang fp8 gemm": _case("gemm_fp8/example_tilelang_gemm_fp8_2xAcc"),
    "tilelang persistent gemm": _case("gemm/example_gemm_persistent"),
    "tilelang split-k gemm": _case(_SPLIT_K),
    "tilelang dynamic gemm": _case("dynamic_shape/example_dynamic"),
    "tilelang fp4 gemm": _case("dequantize_gemm/example_dequant_gemm_fp4_hopper"),
    "tilelang w4a8 gemm": _case("dequantize_gemm/example_dequant_gemm_w4a8"),
    "tilelang convolution": _case("convolution/example_convolution"),
    "tilelang fused moe": _case("fusedmoe/example_fusedmoe_tilelang", 30),
    "tilelang topk gates": _case("topk/example_topk"),
    "tilelang cast to fp8": _case("cast/example_per_token_cast_to_fp8"),
    "tilelang gqa sink backward": _extra("attention_sink/example_gqa_sink_bwd_bhsd", 25),
    "tilelang mha sink backward": _extra("attention_sink/example_mha_sink_bwd_bhsd", 25),
    "tilelang mha backward bhsd": _extra("flash_attention/example_mha_bwd_bhsd", 25),
    "tilelang mha backward bshd": _extra("flash_attention/example_mha_bwd_bshd", 25),
    "tilelang varlen backward": _extra("flash_attention/example_gqa_bwd_tma_reduce_varlen", 25),
    "tilelang mha bhsd": _extra("flash_attention/example_mha_fwd_bhsd"),
    "tilelang block-sparse attention": _extra(f"{_SPARSE}_block_sparse_attn"),
    "tilelang sparse decode indexed": _extra(f"{_SPARSE}_sparse_gqa_decode_varlen_indice"),
    "tilelang sparse decode masked": _extra(f"{_SPARSE}_sparse_gqa_decode_varlen_mask"),
    "tilelang seer attention": _extra("seer_attention/block_sparse_attn_tilelang"),
    "tilelang nsa forward": _extra("deepseek_nsa/example_tilelang_nsa_fwd"),
    "tilelang nsa decode": _extra("deepseek_nsa/example_tilelang_nsa_decode"),
    "tilelang mhc pre": _extra("deepseek_mhc/example_mhc_pre"),
    "tilelang plain gemm": _extra("gemm/example_gemm"),
    "tilelang tuned gemm": _extra("gemm/example_gemm_autotune"),
    "tilelang gemm by intrinsics": _extra("gemm/example_gemm_intrinsics"),
    "tilelang plain fp8 gemm": _extra("gemm_fp8/example_tilelang_gemm_fp8"),
    "tilelang block-sparse gemm": _extra("blocksparse_gemm/example_blocksparse_gemm"),
    "tilelang vector split-k gemm": _extra(f"{_SPLIT_K}_vectorize_atomicadd"),
    "tilelang stream-k gemm": _extra("gemm_streamk/example_tilelang_gemm_streamk"),
    "tilelang gemv": _extra("gemv/example_gemv"),
    "tilelang tuned convolution": _extra("convolution/example_convolution_autotune"),
    "tilelang grouped cast to fp8": _extra("cast/example_group_per_split_token_cast_to_fp8"),
    "tilelang elementwise add": _extra("elementwise/example_elementwise_add"),
    # These name Hopper's hardware.
    "tilelang roles barrier pipe gemm": _extra(f"{_WS}_gemm_barrierpipe_stage2"),
    "tilelang roles soft pipe gemm": _extra(f"{_WS}_gemm_softpipe_stage2"),
    "tilelang roles copy first gemm": _extra(f"{_WS}_gemm_copy_0_gemm_1"),
    "tilelang roles copy last gemm": _extra(f"{_WS}_gemm_copy_1_gemm_0"),
    "tilelang roles two consumers gemm": Case(_two_consumers, 12, is_extra=True),
    "tilelang roles vertical slash": Case(_vertical_slash, 25, is_extra=True),
    "tilelang roles flash mla": _extra(f"{_WS}_flashmla", 25, _DECODE),
    "tilelang roles mla decode": _extra("deepseek_mla/example_mla_decode_ws", 25, _DECODE),
    "tilelang roles sparse mla": _extra("deepseek_v32/sparse_mla_fwd_pipelined", 25),
    "tilelang roles seesaw mla": _extra("deepseek_v32/sparse_mla_fwd_seesaw", 25, _SEESAW),
}
