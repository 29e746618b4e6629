"""Pairs each statement of a kernel's source with the IR that it became."""

import ast
import linecache
import os
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import NamedTuple

import anytile
from anytile import ir
from anytile.errors import Location

_OUR_LANGUAGES = tuple(
    os.path.join(os.path.dirname(anytile.__file__), name, "")
    for name in ("triton", "cutile", "tilelang")
)


class Span(NamedTuple):
    file: str
    first: int
    last: int

    def lines(self, indent: int = 0) -> list[tuple[int, str]]:
        numbers = range(self.first, self.last + 1)
        return [(n, linecache.getline(self.file, n).removeprefix(" " * indent)) for n in numbers]

    @property
    def indent(self) -> int:
        text = linecache.getline(self.file, self.first)
        return len(text) - len(text.lstrip(" "))


class Passage(NamedTuple):
    """A statement, or lines of source that left no IR, or IR that no statement owns."""

    source: Span | None
    is_inlined: bool  # from a function that the kernel calls
    code: list[tuple[ir.Op | None, str]]


def short_path(file: str) -> str:
    return file.removeprefix(os.path.join(os.getcwd(), ""))


def callers(location: Location | None) -> list[Location]:
    """The places in the user's own code, from the innermost to the kernel's."""
    found = []
    while location:
        if not location.file.startswith(_OUR_LANGUAGES):
            found.append(location)
        location = location.caller
    return found


@cache
def _statements(file: str) -> list[ast.stmt]:
    """Each before those that it holds."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # the file was edited while the program ran
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def _holders(file: str, *lines: int) -> list[ast.stmt]:
    first, last = min(lines), max(lines)
    return [x for x in _statements(file) if x.lineno <= first and last <= (x.end_lineno or 0)]


@cache
def _statement_at(file: str, line: int) -> Span:
    """Of a loop or a branch, only its head."""
    for node in _holders(file, line)[-1:]:
        body = getattr(node, "body", None)
        last = max(body[0].lineno - 1, node.lineno) if body else node.end_lineno or line
        if line <= last:
            return Span(file, node.lineno, last)
    return Span(file, line, line)


def definition_of(function: ir.Function) -> Span | None:
    """The innermost Python function that holds all of the kernel's own statements."""
    places = [x for op in function.body.walk() for x in callers(op.location)[-1:]]
    if not places:
        return None
    file = places[0].file
    holders = _holders(file, *(x.line for x in places if x.file == file))
    functions = [x for x in holders if isinstance(x, ast.FunctionDef)]
    return Span(file, functions[-1].lineno, functions[-1].end_lineno or 0) if functions else None


def passages(function: ir.Function, definition: Span | None) -> Iterator[Passage]:
    """In the IR's order. Every line of the definition appears, and again if the IR goes back."""
    shown = definition.first - 1 if definition else 0

    def catch_up(last: int) -> Iterator[Passage]:
        nonlocal shown
        if definition and last > shown:
            yield Passage(Span(definition.file, shown + 1, last), False, [])
            shown = last

    def statements(entry: tuple[ir.Op | None, str]) -> list[Span]:
        places = callers(entry[0].location) if entry[0] else []
        return [_statement_at(x.file, x.line) for x in places]

    heading, *body = ir.printed_lines(function)
    head = definition and _statement_at(definition.file, definition.first)
    yield Passage(head, False, [heading])
    shown = head.last if head else 0
    owners: list[Span] = []
    owned = [(owners := statements(entry) or owners, entry) for entry in body]
    for spans, entries in groupby(owned, key=lambda pair: pair[0]):
        if spans and definition and spans[-1].file == definition.file:
            yield from catch_up(spans[-1].last if len(spans) > 1 else spans[-1].first - 1)
            shown = max(shown, spans[-1].last)
        yield Passage(spans[0] if spans else None, len(spans) > 1, [x for _, x in entries])
    yield from catch_up(definition.last if definition else 0)
