"""Private. Turns machine-level IR into native code, for CPUs and for NVIDIA GPUs.

Other packages write `from anytile import llvm`, and find everything here.
"""

from anytile.llvm.build import (
    build_assembly,
    build_linked_object,
    build_object,
    build_ptx,
    build_text,
)
from anytile.llvm.legalise import legalise
from anytile.llvm.lines import LineInfo
from anytile.llvm.loading import Library, load_object
from anytile.llvm.machines import MACHINES, Machine, host, runs_here
from anytile.llvm.symbols import C_LIBRARY, SHARED_ARRAY, symbol_name
from anytile.llvm.toolkit import toolkit_file
