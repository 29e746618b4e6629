"""Adapts the few parts of `torch.compile` that reach past Triton's API.

Each part is loaded with the module of PyTorch's that it changes, as few programs import those.
"""

import sys

from anytile.compat.aliases import after_import


def is_too_late() -> bool:
    """Dynamo looks for Triton once, as it is imported."""
    return "torch._dynamo" in sys.modules and "triton" not in sys.modules


def _adapt_workers() -> None:
    from anytile.compat.inductor import workers

    workers.install()


def _adapt_user_kernels() -> None:
    from anytile.compat.inductor import user_kernels

    user_kernels.install()


def _adapt_generated_code() -> None:
    from anytile.compat.inductor import copied_text, refusals

    copied_text.install()
    refusals.refuse_binaries()


def _explain_missing_triton() -> None:
    from anytile.compat.inductor import refusals

    refusals.explain_missing_triton()


def install() -> None:
    if is_too_late():
        after_import("torch._inductor.exc", _explain_missing_triton)
        return
    after_import("torch._inductor.utils", _adapt_workers)
    after_import("torch._inductor.codegen.wrapper", _adapt_generated_code)
    after_import("torch._dynamo", _adapt_user_kernels)
