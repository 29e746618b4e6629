"""The tests of Liger-Kernel, a library of Triton kernels. They need transformers 4.57."""

import math
import random
import re

import pytest

from conformance.suite import Suite, is_on_gpu

_FOLDER = "test/transformers"
_OTHER_LANGUAGES = ("*cute*", "*cutile*")
_MODEL_PATCHING = ("auto_model", "monkey_patch", "trainer_integration", "transformers")

# PyTorch's own side of a case takes minutes on a few cores, past this.
_MOST_ELEMENTS = 1 << 26
_SIZE = re.compile(r"[A-Z]{1,3}|bs|bsz|batch.*|.*(seq_len|size|dim|heads|len|embeddings|channels)")


_MOST_CONFIGURATIONS = 3


@pytest.fixture(autouse=True)
def _tune_among_a_few(monkeypatch):
    """A GPU compiles every configuration, which would take a minute for each test of an MLP."""
    from triton.runtime import Autotuner

    def prune(self, kwargs, upstream=Autotuner.prune_configs):
        configs = upstream(self, kwargs)
        return random.Random(0).sample(configs, min(len(configs), _MOST_CONFIGURATIONS))

    if is_on_gpu():
        monkeypatch.setattr(Autotuner, "prune_configs", prune)


def _is_too_large(item):
    if is_on_gpu():
        return None
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    sizes = [x for name, x in parameters.items() if type(x) is int and _SIZE.fullmatch(name)]
    if math.prod(sizes) > _MOST_ELEMENTS:
        return f"its sizes multiply to more than {_MOST_ELEMENTS:,}"
    return None


SUITE = Suite(
    "linkedin/Liger-Kernel at ead96b61",
    tests=[f"{_FOLDER}/test_*.py"],
    left_out=[f"{_FOLDER}/test_{name}.py" for name in (*_OTHER_LANGUAGES, *_MODEL_PATCHING)],
    python_path=["src", "."],
    environment={"HF_HUB_OFFLINE": "1"},
    exclusions={
        "*::test_dtensor_*": "needs several GPUs",
        "*/test_flex_attention.py": "tests PyTorch's own GPU kernels, and none of Triton's",
    },
    upstream_skips=[
        "* is under experimentation",
        "requires LIGER_KERNEL_IMPL=*",
        "needs >=2 CUDA*",
        "* is not supported for loss_type=*",
        "bfloat16 tests disabled due to numerical instability",
        "Skipping unstable BF16 configuration*",
        "Known bf16 precision edge case*",
        "Skip for transformers *",
        "TMA descriptors require *",
    ],
    exclude_if=_is_too_large,
    card="h100",
)
