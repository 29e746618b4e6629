"""Writes one variant's page: the target's choices, the accesses, and the source beside the IR."""

import os
import re
import reprlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anytile import ir
from anytile.compiler import Assumptions, Compiler, Specialised
from anytile.errors import AnytileError, Location
from anytile.explain.accesses import COMBINING, Note, verdicts
from anytile.explain.listing import Passage, Span, callers, definition_of, passages
from anytile.explain.page import Cell, Page
from anytile.explain.targets import Compiled, Target, describe
from anytile.runtime.context import Sizes, Traced

_SIDE_BY_SIDE = 120  # columns
_LABEL = 14
_NUMBER = 7
_ASSIGNS = re.compile(rb"\s*(?:[-+*/%&|^]|//|<<|>>)?=(?!=)")
_COLOURS = {"view": "green", "mixed": "yellow", "gather": "red"}


@dataclass(frozen=True)
class Request:
    kernels: Sequence[str]  # patterns of names; none means every kernel
    targets: Sequence[Target]
    shows_ir: bool
    shows_lowering: bool
    shows_assembly: bool
    every_variant: bool


def write_report(
    page: Page, variant: Traced, sizes: Sizes, target: Target, others: int, request: Request
) -> bool:
    """Says whether `target` compiles it. `others` counts the variants left out."""
    definition = definition_of(variant.function)
    assumptions = Assumptions.of_launch(variant.function, sizes)
    specialised = Compiler[Any](variant.function, target, variant.hints).specialise(assumptions)
    page.title(f"{variant.function.name} on {target}")
    try:
        compiled = describe(target, specialised.function, specialised.hints)
    except AnytileError as error:
        place = f"{_path(str(error.location))}: " if error.location else ""
        compiled = Compiled({"error": place + error.message, "hint": error.hint or ""}, {}, "", {})
    hints = {"num_warps": variant.hints.num_warps, "num_stages": variant.hints.num_stages}
    rank = 3 if sizes[2] != 1 else 2 if sizes[1] != 1 else 1
    facts = {
        "source": definition and f"{_path(definition.file)}:{definition.first}",
        "grid": " x ".join(f"{x:,}" for x in sizes[:rank]),
        "constants": ", ".join(f"{name}={reprlib.repr(x)}" for name, x in variant.constants),
        "hints": ", ".join(f"{name}={x}" for name, x in hints.items() if x),
        "variants": others and f"the last to run of {others + 1}; --all shows each",
    }
    for label, text in (facts | compiled.facts).items():
        if text:
            page.row([_LABEL], Cell(f"  {label}", "dim"), Cell(str(text)))
    _write_accesses(page, specialised, target, compiled, definition)
    if request.shows_ir:
        page.heading("Source and IR")
        for passage in passages(specialised.function, definition):
            _write_passage(page, passage, definition)
    for level, function in compiled.levels.items() if request.shows_lowering else ():
        page.heading(level)
        page.verbatim(f"{function}\n")
    if request.shows_assembly and compiled.assembly:
        page.heading("Assembly")
        page.verbatim(compiled.assembly)
    return bool(compiled.assembly)


def _path(file: str) -> str:
    return file.removeprefix(os.path.join(os.getcwd(), ""))


def _excerpt(note: Note, definition: Span | None) -> list[Cell]:
    """The expression that a note is about."""
    for place in callers(note.location)[:1]:
        is_own = definition and place.file == definition.file
        where = f"line {place.line}" if is_own else f"{_path(place.file)}:{place.line}"
        line = Span(place.file, place.line, place.line).lines()[0][1].encode()
        # TileLang places all of an assignment at its target, which is not the cause.
        end = None if _ASSIGNS.match(line, place.end_column or 0) else place.end_column
        text = line[place.column : end].decode(errors="replace").strip()
        return [Cell(f"  {where}: {text}", "cyan", 2)]
    return []


def _line_number(location: Location | None) -> str:
    return "".join(str(x.line) for x in callers(location)[-1:]).rjust(_NUMBER - 2)


def _write_accesses(
    page: Page,
    specialised: Specialised,
    target: Target,
    compiled: Compiled,
    definition: Span | None,
) -> None:
    counts = Counter(verdicts(specialised, target.tests_guards))
    page.heading("Accesses and layouts")
    for verdict, count in counts.items():
        subject = f"{verdict.subject}, {count} times" if count > 1 else verdict.subject
        subject += "".join(f", in {_path(str(x))}" for x in callers(verdict.location)[:-1][:1])
        details = [Cell(verdict.axes)] if verdict.axes else []
        for note in verdict.notes:
            details.append(Cell(f"{note.text}:" if note.location else note.text))
            details += _excerpt(note, definition)
        layouts = compiled.layouts.get((verdict.location, verdict.name), ())
        details += [Cell(text, hang=2) for text in layouts]
        number = Cell(_line_number(verdict.location), "dim")
        kind = Cell(verdict.kind, _COLOURS.get(verdict.kind, "none"))
        if page.width >= _SIDE_BY_SIDE:
            page.row([_NUMBER, 8, page.width // 3], number, kind, Cell(subject, hang=2), details)
        else:
            page.row([_NUMBER, 8], number, kind, [Cell(subject, "bold", 2), *details])
    if not counts:
        page.line("  none")


def _write_passage(page: Page, passage: Passage, definition: Span | None) -> None:
    source, is_inlined, code = passage
    indent = (source if is_inlined else definition or source) or Span("", 0, 0)
    lines = source.lines(indent.indent) if source else []
    margin = "    > " if is_inlined else ""
    texts = [Cell(f"{n:>5}  {margin}{text}", "cyan", _NUMBER + 4) for n, text in lines]
    operations = [Cell(text, _style_of(op), 4) for op, text in code]
    if page.width >= _SIDE_BY_SIDE:
        page.row([page.width * 9 // 20, 2], texts, page.bar, operations)
    else:
        page.row([], texts)
        if operations:
            page.row([_NUMBER, 2], [], page.bar, operations)


def _style_of(op: ir.Op | None) -> str:
    return "bold" if op and op.name in (*ir.ACCESSES, *COMBINING) else "none"
