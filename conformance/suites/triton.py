"""Triton's own tests of its language. They need SciPy."""

import ast
import inspect
import re
from pathlib import Path

import pytest

from conformance.suite import Suite, is_on_gpu

_TOPICS = (
    "core",
    "standard",
    "random",
    "block_pointer",
    "tensor_descriptor",
    "tuple",
    "conversions",
)

_READS_IR = (
    *("assume", "constexpr", "disable_licm", "enable_fp_fusion", "enable_reflect_ftz", "maxnreg"),
    *("no_rematerialization_op", "override_arch", "poison_return", "unroll_attr"),
    *("load_cache_modifier", "store_cache_modifier", "store_eviction_policy"),
    *("tl_range_option_none", "vectorization_hints"),
)
_READS_A_REGISTER = ("test_globaltimer", "test_smid")

# These check numbers and Triton's IR, and no branch parts the two. They run without the statements
# that mention the IR.
_ALSO_READS_IR = (
    *("test_tl_range_fuse", "test_tl_range_fuse_dependent", "test_tl_range_num_stages"),
    *("test_vectorization", *_READS_A_REGISTER),
)
_MENTION_OF_IR = re.compile(r"\b(asm|ptx|ttgir)\b")

# These use `is_cpu()` to pass over a check of Triton's IR, or to shorten a sweep of 2**32 values.
_KEEP_CPU_BRANCH = (
    "test_optimize_thread_locality",
    "test_trans_reshape",
    "test_typeconvert_downcast",
)
# These check their numbers, and then under `is_cuda()` look for Triton's choice of instructions.
_END_BY_READING_PTX = (
    *("atomic_cas", "atomic_rmw", "dot", "dot_max_num_imprecise_acc", "dot_mulbroadcasted"),
    *("histogram", "permute", "scaled_dot", "host_tensor_descriptor_matmul"),
    *("make_tensor_descriptor_loop_carried", "make_tensor_descriptor_matmul"),
    "tensor_descriptor_batched_gemm_3d_tma",
)
# These use `is_cuda()` only to decide whether to skip.
_SKIP_OFF_CUDA = ("test_inline_asm", "test_tensor_descriptor_load", "test_tensor_descriptor_store")
_SKIP_OFF_CUDA += ("test_tensor_descriptor_reduce", "test_host_tensor_descriptor_load")
_SKIP_OFF_CUDA += ("test_vectorization",)


_REASONS_FOR_HOPPER = ("num_ctas > 1 requires NVIDIA SM90+", "Requires compute capability >= 9")


def pytest_itemcollected(item):
    """Drops the marks that would skip a case on anything but an H100."""
    item.own_markers = [
        mark
        for mark in item.own_markers
        if not mark.kwargs.get("reason", "").startswith(_REASONS_FOR_HOPPER)
    ]


class _WithoutIR(ast.NodeTransformer):
    def visit(self, node):
        if isinstance(node, ast.Assert | ast.Assign) and _MENTION_OF_IR.search(ast.unparse(node)):
            return ast.copy_location(ast.Pass(), node)
        return self.generic_visit(node)


@pytest.fixture(autouse=True)
def _check_numbers_alone(request, monkeypatch):
    name = request.node.originalname
    if name in _ALSO_READS_IR:
        module = ast.parse(inspect.getsource(request.module))
        module.body = [
            _WithoutIR().visit(node) if getattr(node, "name", None) == name else node
            for node in module.body
        ]
        constants = compile(module, request.module.__file__, "exec").co_consts
        [code] = [it for it in constants if inspect.iscode(it) and it.co_name == name]
        monkeypatch.setattr(request.function, "__code__", code)


@pytest.fixture(autouse=True)
def _run_what_other_cpu_targets_skip(request, monkeypatch):
    """The suite skips or shrinks what its own CPU target cannot do. An H100 would run those."""
    name = request.node.originalname
    monkeypatch.setattr(request.module, "is_cpu", lambda: name in _KEEP_CPU_BRANCH, raising=False)
    if name.removeprefix("test_") in _END_BY_READING_PTX:
        monkeypatch.setattr(request.module, "is_cuda", lambda: False)
    if name.startswith(_SKIP_OFF_CUDA):
        monkeypatch.setattr(request.module, "is_cuda", lambda: True)


def pytest_configure():
    """On a "cuda" target the tests read PTX, which a kernel that runs on the CPU has none of."""
    from triton.runtime import driver

    if not is_on_gpu():
        driver.active.get_current_target = driver.machine_target


def _needs_a_gpu(item):
    if item.originalname in _READS_A_REGISTER and not is_on_gpu():
        return "reads a register of an NVIDIA GPU"
    return None


SUITE = Suite(
    "triton-lang/triton-cpu at 910ba2e9",
    tests=[f"python/test/unit/language/test_{topic}.py" for topic in _TOPICS],
    stand_ins={
        "triton._internal_testing": Path("python/triton/_internal_testing.py"),
        "triton.tools.mxfp": Path("python/triton/tools/mxfp.py"),
    },
    exclusions={f"*::test_{name}": "checks only Triton's IR or assembly" for name in _READS_IR},
    exclude_if=_needs_a_gpu,
    upstream_skips=[
        "Padding with NaN is not supported for integer types",
        "uint cannot be negative",
        "Skipping linear_recurrence scan on bfloat16 due to accuracy issues",
        "Invalid last dim size",
        "small dots are supported only on HIP at the moment",
        "Large * unsupported on CPU",  # by an error of precedence, on every device
        "Skipped",  # a block that is larger than its array
        *("TMA Scatter is not supported on hopper", "Currently broken on hopper"),
        "bfloat16 compare not supported before sm90",  # on every NVIDIA GPU
        *("float8e4b15 not supported on *CUDA >= 9.0", "float8e4b8/* not supported on CUDA"),
    ],
)
