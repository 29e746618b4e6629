"""Finds the files of NVIDIA's toolkit: in its wheel, or else where it is installed."""

import os
import sys
from pathlib import Path

from anytile import system
from anytile.errors import DeviceError

_PLACES = {
    "libdevice": "nvvm/libdevice/libdevice.10.bc",
    "ptxas": f"bin/ptxas{system.PROGRAM_SUFFIX}",
}


def toolkit_file(name: str) -> Path:
    """`name` is "libdevice" or "ptxas"."""
    wheels = [Path(entry, "nvidia", "cuda_nvcc") for entry in sys.path]
    named = [Path(home) for key in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(key))]
    for root in (*wheels, *named, Path("/usr/local/cuda")):
        if (path := root / _PLACES[name]).is_file():
            return path
    raise DeviceError(
        f"this kernel needs {name} from the CUDA toolkit, which was not found",
        hint="pip install 'anytile[gpu]', or set CUDA_HOME",
    )
