"""Finds the files of NVIDIA's toolkit: in its wheel, or else where it is installed."""

import os
import sys
from pathlib import Path

from anytile.errors import DeviceError

_PLACES = {"libdevice": "nvvm/libdevice/libdevice.10.bc", "ptxas": "bin/ptxas"}


def toolkit_file(name: str) -> Path:
    """`name` is "libdevice" or "ptxas"."""
    wheels = [Path(entry, "nvidia", "cuda_nvcc") for entry in sys.path]
    installed = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    for root in (*wheels, *filter(None, installed)):
        if (path := Path(root, _PLACES[name])).is_file():
            return path
    raise DeviceError(
        f"this kernel needs {name} from the CUDA toolkit, which was not found",
        hint="pip install 'anytile[gpu]', or set CUDA_HOME",
    )
