"""Writes one variant's page: the target's choices, the accesses, and the source beside the IR."""

import re
import reprlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anytile import ir
from anytile.compiler import Assumptions, Compiler, Specialised
from anytile.errors import AnytileError, Location
from anytile.explain.accesses import COMBINING, Note, Verdict, verdicts
from anytile.explain.listing import Passage, Span, callers, definition_of, passages, short_path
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


class Explanation(NamedTuple):
    """What a page says, as data."""

    target: str
    facts: dict[str, str]
    remarks: list[tuple[Location | None, str, str]]  # each with its kind of access, if any
    listings: list[tuple[str, str]]  # by their headings


class _Entry(NamedTuple):
    verdict: Verdict
    subject: str
    details: list[Cell]


def _compile(variant: Traced, sizes: Sizes, target: Target) -> tuple[Specialised, Compiled]:
    assumptions = Assumptions.of_launch(variant.function, sizes)
    specialised = Compiler[Any](variant.function, target, variant.hints).specialise(assumptions)
    try:
        compiled = describe(target, specialised.function, specialised.hints)
    except AnytileError as error:
        place = f"{short_path(str(error.location))}: " if error.location else ""
        compiled = Compiled({"error": place + error.message, "hint": error.hint or ""}, {}, "", {})
    return specialised, compiled


def _listings(compiled: Compiled, request: Request) -> list[tuple[str, str]]:
    levels = [(name, f"{x}\n") for name, x in compiled.levels.items() if request.shows_lowering]
    has_assembly = request.shows_assembly and compiled.assembly
    return [*levels, ("Assembly", compiled.assembly)] if has_assembly else levels


def explanation_of(variant: Traced, sizes: Sizes, target: Target, request: Request) -> Explanation:
    specialised, compiled = _compile(variant, sizes, target)
    remarks = [
        (x.location, x.kind, "\n".join([subject, *(cell.text for cell in details)]))
        for x, subject, details in _entries(
            specialised, target, compiled, definition_of(variant.function)
        )
    ]
    tiles = [("Tile IR", str(specialised.function))] if request.shows_ir else []
    return Explanation(str(target), compiled.facts, remarks, tiles + _listings(compiled, request))


def write_report(
    page: Page, variant: Traced, sizes: Sizes, target: Target, others: int, request: Request
) -> bool:
    """Says whether `target` compiles it. `others` counts the variants left out."""
    definition = definition_of(variant.function)
    specialised, compiled = _compile(variant, sizes, target)
    page.title(f"{variant.function.name} on {target}")
    hints = {"num_warps": variant.hints.num_warps, "num_stages": variant.hints.num_stages}
    rank = 3 if sizes[2] != 1 else 2 if sizes[1] != 1 else 1
    facts = {
        "source": definition and f"{short_path(definition.file)}:{definition.first}",
        "grid": " x ".join(f"{x:,}" for x in sizes[:rank]),
        "constants": ", ".join(f"{name}={reprlib.repr(x)}" for name, x in variant.constants),
        "hints": ", ".join(f"{name}={x}" for name, x in hints.items() if x),
        "variants": others and f"the last to run of {others + 1}; --all shows each",
    }
    for label, text in (facts | compiled.facts).items():
        if text:
            page.row([_LABEL], Cell(f"  {label}", "dim"), Cell(str(text)))
    _write_accesses(page, list(_entries(specialised, target, compiled, definition)))
    if request.shows_ir:
        page.heading("Source and IR")
        for passage in passages(specialised.function, definition):
            _write_passage(page, passage, definition)
    for heading, text in _listings(compiled, request):
        page.heading(heading)
        page.verbatim(text)
    return bool(compiled.assembly)


def _excerpt(note: Note, definition: Span | None) -> list[Cell]:
    """The expression that a note is about."""
    for place in callers(note.location)[:1]:
        is_own = definition and place.file == definition.file
        where = f"line {place.line}" if is_own else f"{short_path(place.file)}:{place.line}"
        line = Span(place.file, place.line, place.line).lines()[0][1].encode()
        # TileLang places all of an assignment at its target, which is not the cause.
        end = None if _ASSIGNS.match(line, place.end_column or 0) else place.end_column
        text = line[place.column : end].decode(errors="replace").strip()
        return [Cell(f"  {where}: {text}", "cyan", 2)]
    return []


def _line_number(location: Location | None) -> str:
    return "".join(str(x.line) for x in callers(location)[-1:]).rjust(_NUMBER - 2)


def _entries(
    specialised: Specialised, target: Target, compiled: Compiled, definition: Span | None
) -> Iterator[_Entry]:
    """A remark is made once. Later accesses point back to it."""
    said: dict[tuple[str, tuple[Cell, ...]], str] = {}  # the line of the access that has each
    for verdict, count in Counter(verdicts(specialised, target.tests_guards)).items():
        subject = f"{verdict.subject}, {count} times" if count > 1 else verdict.subject
        subject += "".join(f", in {short_path(str(x))}" for x in callers(verdict.location)[:-1][:1])
        details, earlier = [Cell(verdict.axes)] if verdict.axes else [], dict[str, None]()
        for remark in dict.fromkeys((x.text, (*_excerpt(x, definition),)) for x in verdict.notes):
            if remark in said:
                earlier[said[remark]] = None
                continue
            (text, excerpt), said[remark] = remark, _line_number(verdict.location).strip()
            details += [Cell(f"{text}:" if excerpt else text), *excerpt]
        details += [Cell(f"for the same reason as on line {line}") for line in earlier]
        layouts = compiled.layouts.get((verdict.location, verdict.name), ())
        yield _Entry(verdict, subject, [*details, *(Cell(text, hang=2) for text in layouts)])


def _write_accesses(page: Page, entries: Sequence[_Entry]) -> None:
    page.heading("Accesses and layouts")
    for verdict, subject, details in entries:
        number = Cell(_line_number(verdict.location), "dim")
        kind = Cell(verdict.kind, _COLOURS.get(verdict.kind, "none"))
        if page.width >= _SIDE_BY_SIDE:
            page.row([_NUMBER, 8, page.width // 3], number, kind, Cell(subject, hang=2), details)
        else:
            page.row([_NUMBER, 8], number, kind, [Cell(subject, "bold", 2), *details])
    if not entries:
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
