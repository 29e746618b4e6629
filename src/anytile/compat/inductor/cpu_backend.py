"""Mends Inductor where it writes Triton for a CPU, which few have run."""

import sys
from contextlib import nullcontext

from torch._dynamo.device_interface import CpuInterface


def mend_benchmarks() -> None:
    """`max-autotune` times each fusion, with code that was written for a GPU."""
    overrides = sys.modules["torch._inductor.codegen.cpu_device_op_overrides"].CpuDeviceOpOverrides
    # This goes into an indented template, which PyTorch's text of several lines breaks.
    overrides.import_get_raw_stream_as = lambda self, name: f"{name} = lambda device: 0"
    CpuInterface.device = nullcontext
