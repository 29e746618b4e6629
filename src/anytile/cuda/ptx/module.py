"""Builds a kernel's PTX: what LLVM writes, with the directives that it has no way to write."""

import re

from anytile import ir, llvm
from anytile.cuda.arch import Arch
from anytile.cuda.plan import Plan
from anytile.cuda.ptx.instructions import TENSOR_MAP, select_instructions, tensor_maps
from anytile.cuda.ptx.workarounds import avoid_miscompiles


def build_ptx(function: ir.Function, plan: Plan, arch: Arch) -> str:
    """`function` is thread IR."""
    selected = select_instructions(function, plan.mapping, arch)
    ptx = avoid_miscompiles(llvm.build_ptx(arch.machine, selected, plan.block_threads))
    header = ".version {}.{}\n.target {}".format(*arch.ptx_version, arch.ptx_target)
    ptx = re.sub(r"^\.version .*\n\.target \w+", header, ptx, count=1, flags=re.MULTILINE)
    directives = ['.pragma "nounroll";']
    if plan.min_blocks_per_sm:
        directives.append(f".minnctapersm {plan.min_blocks_per_sm}")
    if plan.cluster_blocks > 1:
        directives += [".explicitcluster", f".reqnctapercluster {plan.cluster_blocks}, 1, 1"]
    count = len(tensor_maps(function))
    maps = "".join(f",\n\t.param .align 64 .b8 {TENSOR_MAP}{i}[128]" for i in range(count))
    bounds = f".maxntid {plan.block_threads}"
    head, found, body = ptx.partition(f"\n)\n{bounds}")
    if not found:  # without them, warp roles could get too few registers and wait for ever
        raise ir.InvalidIR("internal error: this LLVM wrote no launch bounds into the PTX")
    return "\n".join([head + maps, ")", *directives, bounds + body])
