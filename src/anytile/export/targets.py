"""The targets, by the names that a user gives them."""

import re

from anytile import cpu, cuda, llvm
from anytile.cuda.arch import OLDEST

Target = cpu.Target | cuda.Target


def target_named(name: str) -> Target:
    if name == "cpu" or name in llvm.MACHINES:
        return cpu.Target(llvm.MACHINES.get(name) or llvm.host())
    match = re.fullmatch(r"sm_(\d{2,3})a?", "sm_90" if name == "cuda" else name)
    if not match or int(match[1]) < OLDEST.capability:
        known = ", ".join(["cpu", *llvm.MACHINES, "cuda"])
        raise ValueError(f"there is no target {name}: choose {known}, or {OLDEST} and later")
    return cuda.Target(cuda.arch_of(int(match[1])))
