"""cuTile's own tests, but for the files that test its compiler's private parts throughout."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from conformance.suite import Suite

_TOPICS = """
    alias array_slice assert astile atomic attention binary_elementwise bytecode_version_compat
    cache cat cli closure contextlib_contextmanager control_flow copy cudagraph dict enum
    extract fma full gather_scatter generate global_variables group_gemm helper_function insert
    int64_kernel_args load_store load_store_advanced_indexing loose_typing mma num_tiles
    pack_unpack pdl posponed_const_annotation range raw_array_memory readme_example reduction
    reshape scan select softmax static_assert static_eval static_iter stream tiled_view
    token_order torch_backward transpose tuple tuple_comprehension unary_elementwise
    uninitialized_vars unpacking
"""
_STAND_INS = Path(__file__).with_name("cutile_stand_ins")

_REASONS = {
    "tests NVIDIA's compiler, its cache or its versions": [
        "bytecode_version_compat.py",
        "cache.py",
        "cli.py",
        "gather_scatter.py::test_ir_checked_vs_unchecked",
        "mma.py::test_ampere_fp8_error",
        "tiled_view.py::test_tiled_view_traversal_steps_version_error",
    ],
    "writes past its array, which the CPU target reports": [
        "atomic.py::test_mixed_scalar_tile_atomic[True]"
    ],
    "expects a refusal of a size that is not a power of two": [
        "cat.py::test_non_power_of_two",
        "generate.py::test_arange_invalid_size[*power of 2]",
        "load_store_advanced_indexing.py::test_error_non_power_of_2_slice_length",
    ],
    "expects a refusal of an atomic max or min on floats": [
        f"tiled_view.py::test_tiled_view_atomic[*-{dtype}-AtomicOp.{kind}]"
        for dtype in ("f16", "bf16", "f32")
        for kind in ("MAX", "MIN")
    ],
    "expects a refusal of Python that anytile runs": [
        "cat.py::test_more_than_two_tiles",
        "contextlib_contextmanager.py::test_yield_in_control_flow_diagnostic",
        "helper_function.py::test_return_type_mismatch",
        "range.py::test_range_start_stop_negative_constant_step",
        "reduction.py::test_custom_reduction_ifelse_not_supported",
        "static_eval.py::test_closure",
        "static_eval.py::test_static_eval_error_when_called_indirectly",
        "static_iter.py::test_static_iter_*_not_allowed",
        "static_iter.py::test_static_iter_called_indirectly",
        "static_iter.py::test_static_iter_outside_for_loop",
        "tuple.py::test_tuple_compare_unsupported_op",
        "tuple.py::test_tuple_setitem",
        "tuple_comprehension.py::test_tuple_comprehension_walrus_operator_in_if",
    ],
}


@pytest.fixture(autouse=True)
def _give_a_child_the_stand_ins(request, monkeypatch):
    """The tests of `ct.assert_` run their own file as a program."""

    def run(command, **options):
        python, *arguments = command
        return subprocess.run([python, _STAND_INS / "run_script.py", *arguments], **options)

    if request.path.name == "test_assert.py":
        monkeypatch.setattr(request.module, "subprocess", SimpleNamespace(run=run))


SUITE = Suite(
    "NVIDIA/cutile-python at 9c3ee3cc",
    tests=[f"test/test_{topic}.py" for topic in _TOPICS.split()],
    python_path=["test"],
    stand_ins={
        "cutile_private_names": _STAND_INS / "private_names.py",
        "conftest": _STAND_INS / "upstream_fixtures.py",
    },
    exclusions={f"test/test_{name}": why for why, names in _REASONS.items() for name in names},
    upstream_skips=[
        "could not import 'cuda.tile_internal*",
        "feature requires Blackwell or newer",
        "feature requires Rubin*",
    ],
)
