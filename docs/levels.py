"""`python -m docs.levels`: compiles the kernel of levels.md, and rewrites that page's listings.

It stops short of LLVM and names its targets, so the listings are the same on every machine.
"""

import re
import runpy
import tempfile
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from anytile import cpu, cuda, ir, llvm, runtime
from anytile.compiler import Assumptions, Compiler
from anytile.cuda.ptx.instructions import select_instructions
from anytile.runtime.context import Binder, Sizes, Traced

PAGE = Path(__file__).with_suffix(".md")
_PROGRAM = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
_LISTING = re.compile(r"^(<!-- listing: (.*?) -->\n```\w*\n).*?^```", re.M | re.S)
# Five or more values in a row, of which the first and the last are kept.
_VALUE = r"[%$]\d+(?:: \w+(?:\[\d+\])?)?|0\.0:f32"
_MANY_VALUES = re.compile(rf"({_VALUE})(?:, (?:{_VALUE})){{3,}}, ({_VALUE})")
_MICROKERNEL_LINES = 20

Line = tuple[ir.Op | None, str]


def _only_launch(program: str) -> tuple[Traced, Sizes]:
    launches = []

    def note(variant: Traced, sizes: Sizes, make: Callable[[], Binder]) -> Binder:
        launches.append((variant, sizes))
        return make()

    with tempfile.TemporaryDirectory() as folder, runtime.interpreting(), runtime.watching(note):
        (file := Path(folder, "matmul.py")).write_text(program)
        runpy.run_path(str(file))
    (launch,) = launches
    return launch


def _last_loop_with(function: ir.Function, name: str) -> ir.Op:
    loops = (op for op in function.body.walk() if op.name == "for")
    return [loop for loop in loops if any(op.name == name for op in loop.regions[0].ops)][-1]


def _lines_of(loop: ir.Op, function: ir.Function) -> list[Line]:
    """Those of one loop, moved to the left margin."""
    lines = list(ir.printed_lines(function))
    first = next(i for i, (op, _) in enumerate(lines) if op is loop)
    margin = _indent(lines[first][1])
    later = range(first + 1, len(lines))
    end = next((i for i in later if _indent(lines[i][1]) <= margin), len(lines))
    return [(op, text[margin:]) for op, text in lines[first:end]]


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _without_arithmetic(lines: list[Line]) -> str:
    def is_shown(line: Line) -> bool:
        op, text = line
        return not (op and op.name in ir.ELEMENTWISE) and text.strip() != "():"

    return "\n".join(text for _, text in filter(is_shown, lines))


def _inline_ptx(loop: ir.Op) -> str:
    """Each text that has side effects, less the instructions that repeat the one before."""
    ops = (op for op in loop.regions[0].walk() if op.name == "asm" and op.attrs["volatile"])
    lines = (line for op in ops for line in op.attrs["text"].splitlines())
    shown = []
    for _, group in groupby(lines, key=lambda line: line.partition("$")[0]):
        first, *others = group
        shown.append(f"{first}  // and {len(others)} more" if others else first)
    return "\n".join(shown)


def listings(program: str) -> dict[str, str]:
    variant, sizes = _only_launch(program)
    assumptions = Assumptions.of_launch(variant.function, sizes)
    plain = variant.hints._replace(overrides=cuda.Overrides(parts=1, producer=False))
    hopper, haswell = cuda.Target(cuda.arch_of(90)), cpu.Target(llvm.MACHINES["haswell"])

    tiles = Compiler(variant.function, hopper, plain).specialise(assumptions)
    gpu = hopper.lower(tiles.function, tiles.hints)
    selected = select_instructions(gpu.threads, gpu.plan.mapping, hopper.arch)
    last_loop = [op for op in selected.body.ops if op.name == "for"][-1]

    for_cpu = Compiler(variant.function, haswell, variant.hints).specialise(assumptions)
    machine, _ = haswell.lower(for_cpu.function, for_cpu.hints)
    microkernel = _lines_of(_last_loop_with(machine, "fma"), machine)[:_MICROKERNEL_LINES]

    def main_loop(function: ir.Function, name: str) -> str:
        return _without_arithmetic(_lines_of(_last_loop_with(function, name), function))

    return {
        "tile IR": str(tiles.function),
        "block IR": _without_arithmetic(list(ir.printed_lines(gpu.pipelined))),
        "block IR, laid out": main_loop(gpu.distributed, "dot_start"),
        "thread IR": main_loop(gpu.threads, "wgmma"),
        "PTX": _inline_ptx(last_loop),
        "machine-level IR": "\n".join([*(text for _, text in microkernel), "    ..."]),
    }


def refreshed(page: str) -> str:
    (program,) = _PROGRAM.findall(page)
    texts = {name: _MANY_VALUES.sub(r"\1, ..., \2", x) for name, x in listings(program).items()}
    page = _LISTING.sub(lambda found: f"{found[1]}{texts.pop(found[2])}\n```", page)
    if texts:
        raise ValueError(f"the page has no place for {', '.join(texts)}")
    return page


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text()))
