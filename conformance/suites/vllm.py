"""vLLM's tests of Triton kernels, from its source distribution with nothing built.

They need the packages of its `requirements/common.txt`, torchvision and triton_kernels.
"""

import functools
import inspect
import re
from pathlib import Path

from conformance.libraries import larger_than, tune_one_configuration  # noqa: F401
from conformance.suite import SUITES, Suite

_IMPORT = re.compile(r"^\s*(?:from|import) (vllm(?:\.\w+)+)", re.MULTILINE)
_OTHER_CODE = re.compile(
    r"rocm|aiter|amd|rdna|gfx|xpu|cpu|flashinfer|cutlass|cute|deep_?gemm|deepep|marlin"
)
_CPP = "calls vLLM's C++"
_CPP_CALL = re.compile(r"(?<![\w.])ops\.\w+\(|torch\.ops\._\w*C\b")
_NEED_CPP = (
    *("vllm._flashmla_C ", "FA4 not supported", "needs the CUDA * op", "* op is not built"),
    "*No module named 'vllm.vllm_flash_attn.*",
    "*'_OpNamespace' '_*C*' object has no attribute",
    "* op not built in",
    "FA DiffKV needs",
    *(
        "vllm_flash_attn not available",
        "requires the CUDA routing kernel",
        "shape is routed to the CUDA",
    ),
)
_NEED_CUDA_LIBRARIES = (
    *("*No module named 'flashinfer", "*and FlashInfer", "*flashinfer * required", "flashinfer re"),
    *(
        "flashinfer not ",
        "requires flashinfer",
        "*FlashInfer * is required",
        "installed FlashInfer",
    ),
    *(
        "DeepGEMM *not ",
        "DeepGEMM required",
        "Requires DeepGEMM",
        "DeepGemm kernels not ",
        "*DeepEP",
    ),
    *("*No module named 'humming", "*No module named 'cutlass", "cutedsl (cutlass) not installed"),
)
_OTHER_DEVICES = (
    *(
        "*gfx9*",
        "*GFX*",
        "gfx1250 *",
        "*RDNA*",
        "CDNA *",
        "*FlyDSL*",
        "*AITER*",
        "*aiter*",
        "*MI300*",
    ),
    *(
        "ROCm*",
        "*ROCm only",
        "*ROCm-only",
        "*require* ROCm",
        "requires a ROCm*",
        "needs the ROCm *",
    ),
    *("Requires ROCm and *", "*targets ROCm", "*only enabled for ROCm*", "AMD *", "the AMD *"),
    *("*AMD-only", "*8-XCD*", "Requires XPU*", "XPU *", "*only uses tensor descriptors on XPU"),
    *("CPU only", "skipping CPU-only tests", "*on B300", "*tuned for H200"),
    *("*SM10*", "*SM 10*", "*SM12*", "*sm100*", "*Blackwell*", "*capability*10*"),
    *("Requires * GPUs", "needs * GPUs", "*requires two GPUs", "Not enough GPUs *", "*gpus, got *"),
)
_INVALID_PARAMETERS = (
    *("routed_input_transform *", "Skip quantization test for non-quantized type", "NYI"),
    *("cooperative_topk requires *", "cooperative_topk supports *", "Skip illegal quantization *"),
    *("Triton implementation only supports NHD*", "Only CUDA implementation supports *"),
    *("BLOCK_SIZE_K is only varied *", "Cannot represent data in *", "Don't test blocking *"),
    *("MX scales only change *", "NVFP4 only supports *", "NVFP4 quantization only *"),
    *("NVFP4 requires *", "Scale upper bound not *", "Skipping test: *", "Skipping test; *"),
    *("*requires kv_lora_rank == 512", "ds_mla only supports *", "fp8 KV is only wired *"),
    *("hidden_size * not divisible *", "top_k (*) > *", "topk > e", "Not E8M0 scale MOE"),
    *("EPLB requires EP.", "https://github.com/*"),
)


@functools.cache
def _defines_kernels(checkout: Path, module: str) -> bool:
    file = checkout / f"{module.replace('.', '/')}.py"
    return file.is_file() and "@triton.jit" in file.read_text()


def _tests_triton(checkout: Path, file: str) -> bool:
    """It imports a module of Triton kernels, and is not named for another device or library."""
    modules = _IMPORT.findall((checkout / file).read_text())
    return any(_defines_kernels(checkout, x) for x in modules) and not _OTHER_CODE.search(file)


_is_too_large = larger_than(1 << 26)


@functools.cache
def _calls_cpp(test: object) -> bool:
    return bool(_CPP_CALL.search(inspect.getsource(test)))


def _exclusion(item):
    return _CPP if _calls_cpp(item.function) else _is_too_large(item)


SUITE = Suite(
    "vllm 0.36.0",
    tests=["tests/kernels/**/test_*.py"],
    picks=_tests_triton,
    python_path=["."],
    environment={"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"},
    stand_ins={"conftest": SUITES / "vllm_stand_ins/fixtures.py"},
    exclude_if=_exclusion,
    excluded_outcomes={
        **dict.fromkeys(_NEED_CPP, _CPP),
        **dict.fromkeys(_NEED_CUDA_LIBRARIES, "needs another library's CUDA C++"),
    },
    exclusions={
        "*/test_chunk_int64_offsets.py": "its arrays have more than 2**31 elements",
        "*/test_prefix_prefill.py": "PyTorch takes minutes over its references",
        "*/test_segmented_attention.py": "needs an AMD GPU",
        "*::test_fused_marlin_moe*": _CPP,
        "*::test_gdn_prefill_conv_kernel_*": _CPP,
        "*/test_merge_attn_states.py": _CPP,
    },
    upstream_skips=[*_OTHER_DEVICES, *_INVALID_PARAMETERS],
    card="h100",
    needs_launch=True,
)
