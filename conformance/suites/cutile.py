"""cuTile's own tests, but for the files that test its compiler's private parts throughout."""

from pathlib import Path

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

SUITE = Suite(
    "NVIDIA/cutile-python at 9c3ee3cc",
    tests=[f"test/test_{topic}.py" for topic in _TOPICS.split()],
    python_path=["test"],
    stand_ins={
        "cutile_private_names": _STAND_INS / "private_names.py",
        "conftest": _STAND_INS / "upstream_fixtures.py",
    },
    upstream_skips=[
        "could not import 'cuda.tile_internal*",
        "feature requires Blackwell or newer",
        "feature requires Rubin*",
    ],
)
