"""The tests of TileKernels, a library of TileLang kernels."""

from conformance.libraries import larger_than
from conformance.suite import Suite

# Its other parameters are counts of experts and ranks, and the sizes of blocks.
_SIZES = "num_tokens|num_send_tokens|n0|n1|hidden|hidden_size|h|hc|mhc_mult|num_topk|params"
_is_too_large = larger_than(1 << 23, _SIZES)


def _exclusion(item):
    return "is a benchmark" if item.get_closest_marker("benchmark") else _is_too_large(item)


SUITE = Suite(
    "deepseek-ai/TileKernels at 36d9e45",
    tests=["tests/*/test_*.py"],
    python_path=["."],
    # Its references are compiled by Inductor, which would take most of the time.
    environment={"TORCHDYNAMO_DISABLE": "1"},
    exclusions={"*/test_multilayer_recompute.py": "its arrays are larger than the cap"},
    exclude_if=_exclusion,
    card="h100",
    needs_launch=True,
)
