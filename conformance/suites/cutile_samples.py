"""cuTile's sample programs, each of which checks its results against PyTorch."""

import sys
from pathlib import Path

from conformance.suite import Suite, run_as_main


def _run_with_checks(script: Path) -> None:
    sys.argv.append("--correctness-check")
    run_as_main(script)


SUITE = Suite(
    "NVIDIA/cutile-python at 9c3ee3cc",
    scripts=["samples/[A-Z]*.py"],
    run_script=_run_with_checks,
    exclusions={
        "samples/AllGatherMatmul.py": "needs several GPUs",
        "samples/BlockScaledMatMul.py": "asks NVIDIA's compiler for a Blackwell, and else exits",
    },
)
