"""Exports in this process, and loads the result as a shared library."""

import ctypes
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from anytile import export
from anytile.runtime.context import inspecting

needs_gcc = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc"
)
_TYPES = {"float": ctypes.c_float, "double": ctypes.c_double, "bool": ctypes.c_bool}


def aligned(count, dtype=np.float32):
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + 16, np.uint8)
    return memory[-memory.ctypes.data % 16 :][:size].view(dtype)


def recorded(program):
    with inspecting((launches := export.Launches()).inspect):
        program()
    return launches.launched.values()


class Loaded:
    """Its functions take what the header says, with an array for a pointer and its bytes."""

    def __init__(self, launches, target, folder, *sources):
        header, _, code = export.write_library(export.build_library("k", launches, target), folder)
        shared = folder / "k.so"
        options = "-shared", "-fPIC", "-Wl,-z,defs", "-pthread", "-o", shared
        subprocess.run(["gcc", "-Werror", "-Wall", "-fsyntax-only", header], check=True)
        subprocess.run(["gcc", *options, code, *sources, "-lm"], check=True)
        self.header, self.library = header.read_text(), ctypes.CDLL(str(shared))

    def __call__(self, name, *args):
        declared = re.search(rf"int k_{name}\((.*?)\);", self.header, re.DOTALL)[1]
        types = [x.strip() for x in re.split(r"/\*.*?\*/,?", declared)[:-1]]
        pairs = ((x.ctypes.data, x.nbytes) if isinstance(x, np.ndarray) else [x] for x in args)
        words = zip(types, (x for pair in pairs for x in pair), strict=True)
        return self.library[f"k_{name}"](*(_TYPES.get(t, ctypes.c_int64)(x) for t, x in words))
