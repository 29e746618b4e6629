"""The unit tests of Triton's Ascend dialect. They need SciPy and einops."""

import math
from pathlib import Path

from conformance.suite import Suite

_FOLDER = "third_party/ascend/unittest/pytest_ut"
_MOST_ELEMENTS = 1 << 24

_FILES_LEFT_OUT = {
    "needs an intrinsic of the NPU": (
        *("alloc", "arch", "ascend_barrier", "asm", "asm_scalar", "bind_buffer", "copy", "custom"),
        *("fixpipe", "scope_buffer", "sub_vec_id", "sub_vec_num", "subview", "sync_block"),
        *("sync_block_all", "to_buffer", "to_tensor"),
    ),
    "calls into the dialect's own compiler": (
        *("affine_map_binding", "downgrade", "multibuffer", "runtime_utils", "scope"),
    ),
    "reads Triton's own IR": ("assume1", "device_print_comprehensive", "swiglu"),
    "takes its reference from an operator of the NPU": ("fusedattention",),
}


def _is_too_large(item):
    """This test copies a whole tile for each of millions of rows, which takes minutes."""
    if item.originalname == "test_index_select_manual":
        parameters = item.callspec.params
        rows = max(parameters["src_shape"][0], *parameters["indice_shape"])
        if rows * math.prod(parameters["src_shape"][1:]) > _MOST_ELEMENTS:
            return f"selects among more than {_MOST_ELEMENTS:,} elements"
    return None


SUITE = Suite(
    "triton-lang/triton-ascend at a84b1eb5",
    tests=[f"{_FOLDER}/test_*.py"],
    python_path=[_FOLDER],
    stand_ins={"triton._internal_testing": Path("python/triton/_internal_testing.py")},
    exclusions={
        f"*/test_{name}.py": reason for reason, names in _FILES_LEFT_OUT.items() for name in names
    }
    | {"*::test_int_annotation": "reads Triton's own IR"},
    upstream_skips=[
        *("randomly failed*", "waiting for *", "*will be fixed later", "*skipping.", "attn_cp"),
        *("*has problem, skipped", "*wait for fix", "to be supported by *"),
    ],
    exclude_if=_is_too_large,
)
