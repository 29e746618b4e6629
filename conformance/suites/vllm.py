"""vLLM's tests of Triton kernels, from its source distribution with nothing built.

They need the packages of its `requirements/common.txt`.
"""

import functools
import re
from pathlib import Path

from conformance.libraries import larger_than, tune_one_configuration  # noqa: F401
from conformance.suite import SUITES, Suite

_IMPORT = re.compile(r"^\s*(?:from|import) (vllm(?:\.\w+)+)", re.MULTILINE)
_OTHER_CODE = re.compile(
    r"rocm|aiter|amd|rdna|gfx|xpu|cpu|flashinfer|cutlass|cute|deep_?gemm|deepep|marlin"
)
_NEED_CPP = (
    "*'_OpNamespace' '_*C*' object has no attribute",
    "* op not built in",
    "FA DiffKV needs",
)


@functools.cache
def _defines_kernels(checkout: Path, module: str) -> bool:
    file = checkout / f"{module.replace('.', '/')}.py"
    return file.is_file() and "@triton.jit" in file.read_text()


def _tests_triton(checkout: Path, file: str) -> bool:
    """It imports a module of Triton kernels, and is not named for another device or library."""
    modules = _IMPORT.findall((checkout / file).read_text())
    return any(_defines_kernels(checkout, x) for x in modules) and not _OTHER_CODE.search(file)


SUITE = Suite(
    "vllm 0.36.0",
    tests=["tests/kernels/**/test_*.py"],
    picks=_tests_triton,
    python_path=["."],
    environment={"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"},
    stand_ins={"conftest": SUITES / "vllm_stand_ins/fixtures.py"},
    exclude_if=larger_than(1 << 30),
    excluded_outcomes=dict.fromkeys(_NEED_CPP, "calls vLLM's C++"),
    exclusions={"*/test_chunk_int64_offsets.py": "its arrays have more than 2**31 elements"},
    upstream_skips=[
        *(
            "*gfx9*",
            "*RDNA*",
            "*FlyDSL*",
            "*AITER*",
            "ROCm*",
            "*ROCm only",
            "requires a ROCm*",
            "Requires XPU*",
        ),
        *("*SM10*", "*SM12*", "*Blackwell*", "*capability of 10*", "Requires 2 GPUs"),
    ],
    card="h100",
    needs_launch=True,
)
