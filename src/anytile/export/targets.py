"""The targets, by the names that a user gives them."""

import re

from anytile import cpu, cuda, llvm
from anytile.cuda.arch import OLDEST

Target = cpu.Target | cuda.Target

_SPELLINGS = {"x86_64": "x86-64", "amd64": "x86-64", "arm64": "aarch64", "cuda": "sm_90"}


def usual_spelling(name: str) -> str:
    name = name.strip().lower()
    return _SPELLINGS.get(name, name)


def target_named(name: str) -> Target:
    name = usual_spelling(name)
    if name == "cpu" or name in llvm.MACHINES:
        return cpu.Target(llvm.MACHINES.get(name) or llvm.host())
    match = re.fullmatch(r"sm_?(\d{2,3})a?", name)
    if not match or int(match[1]) < OLDEST.capability:
        known = ", ".join(["cpu", *llvm.MACHINES, "cuda"])
        raise ValueError(f"there is no target {name}: choose {known}, or {OLDEST} and later")
    return cuda.Target(cuda.arch_of(int(match[1])))
