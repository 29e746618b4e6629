"""Triton's tutorials 01 to 08, with benchmarks off, and with a check of each result.

They need the tabulate package.
"""

import ast
from unittest import mock

from conformance.suite import Suite


def _close(got, expected, tolerance=1e-6):
    import torch

    torch.testing.assert_close(got, expected, atol=tolerance, rtol=tolerance)


def _check_matmul(names):
    _close(names["triton_output"].float(), names["torch_output"].float(), 0.125)
    a, b = (names["torch"].rand(257, 129, device=names["DEVICE"]).half() - 0.5 for _ in range(2))
    _close(names["matmul"](a, b.T).float(), a.float() @ b.float().T, 1e-2)


def _check_dropout(names):
    x = names["torch"].rand(100_000, device=names["DEVICE"]) + 1
    first, again, other = (names["seeded_dropout"](x, 0.5, seed) for seed in (1, 1, 2))
    _close(first, 2 * x * (first != 0))
    _close(names["dropout"](x, (first != 0).int(), 0.5), first)
    assert first.equal(again) and not first.equal(other)
    assert abs((first != 0).float().mean() - 0.5) < 0.01


def _check_attention(names):
    for mode, provider in (("bwd", "triton-fp16"), ("fwd", "triton-fp8")):
        names["test_op"](1, 2, 256, 64, True, False, mode, provider)


def _check_against_torch(names):
    _close(names["output_triton"], names["output_torch"])


# The others assert their own results.
_CHECKS = {
    "01": _check_against_torch,
    "03": _check_matmul,
    "04": _check_dropout,
    "06": _check_attention,
    "07": _check_against_torch,
}


def _run(script):
    import triton

    names = {"__name__": "__main__", "__file__": str(script)}
    with mock.patch.object(triton.testing.Mark, "run"):
        for statement in ast.parse(script.read_text()).body:
            # Tutorial 07 ends by naming the file of a GPU's library, and refuses other devices.
            if "unknown backend" in ast.unparse(statement) and not names["is_cuda"]():
                names["extern_libs"] = {}
            else:
                exec(compile(ast.Module([statement], []), str(script), "exec"), names)
    if check := _CHECKS.get(script.name[:2]):
        check(names)


SUITE = Suite(
    "triton-lang/triton-ascend at a84b1eb5",
    scripts=["python/tutorials/0[1-8]-*.py"],
    run_script=_run,
)
