"""Finds the syntax tree of a Python function."""

import ast
import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType

from anytile.caching import cached_property
from anytile.errors import CompileError, Location
from anytile.frontend import texts

Definition = ast.FunctionDef | ast.Lambda

# Why a function has no source, and what to do about it.
_EDITED = "its file has changed since Python read it", "restart the program, or reload the module"
_NEVER_SAVED = (
    "no such file exists, and no variable holds the text that was compiled",
    "keep the text in a variable and call `exec(text)` on just that, or import it from a file",
)
_MISSING = {
    "<stdin>": (
        "Python keeps no text from a pipe or its prompt",
        "use a file, `anytile run -`, `python -c`, IPython or a notebook",
    ),
    "<string>": ("Python keeps no text from `exec`, and no variable holds it", _NEVER_SAVED[1]),
}


class Source:
    """The text is read at once, as its file may be edited before the kernel's first launch."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.file, self._lines = texts.lines_of(function)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    @cached_property
    def node(self) -> Definition:
        code = self.function.__code__
        candidates = _definitions("".join(self._lines)).get((code.co_firstlineno, code.co_name), [])
        # Several lambdas can share a line: take the innermost that holds all of this one's code.
        spans = [(line, column) for line, _, column, end in code.co_positions() if line and end]
        for node in reversed(candidates):
            if isinstance(node, ast.FunctionDef) or all(_holds(node.body, *at) for at in spans):
                return node
        reason, hint = _EDITED if self._lines else _MISSING.get(self.file, _NEVER_SAVED)
        message = f"cannot read the source of {self.function.__name__}: {reason}"
        raise CompileError(message, Location(self.file, code.co_firstlineno), hint)

    @cached_property
    def local_names(self) -> set[str]:
        body = self.node.body if isinstance(self.node, ast.FunctionDef) else [self.node.body]
        names = (x for statement in body for x in _in_scope(statement) if isinstance(x, ast.Name))
        return {x.id for x in names if isinstance(x.ctx, ast.Store)}

    @property
    def text(self) -> str:
        """From `def` to the end, without decorators."""
        lines = self._lines[self.node.lineno - 1 : self.node.end_lineno]
        indent = lines[0][: self.node.col_offset]
        return "".join(line.removeprefix(indent) for line in lines)

    def edited(self, text: str) -> "Source":
        """The same function, with `text` as its definition."""
        source = Source(self.function)
        source.file, source._lines = texts.register(f"{self.function.__qualname__}, edited", text)
        source.node = next(x for x in ast.parse(text).body if isinstance(x, ast.FunctionDef))
        return source


def _holds(node: ast.expr, line: int, column: int | None) -> bool:
    at = (line, column or 0)
    return (node.lineno, node.col_offset) <= at <= (node.end_lineno or 0, node.end_col_offset or 0)


@lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[int, str], list[Definition]]:
    """By the first line and the name that a code object reports."""
    found: dict[tuple[int, str], list[Definition]] = {}
    try:
        tree = ast.parse(text)
    except SyntaxError:  # the file was edited after Python read it
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            first = min(x.lineno for x in [node, *node.decorator_list] if hasattr(x, "lineno"))
            found.setdefault((first, node.name), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
    return found


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, less what binds the variables of an inner function or comprehension."""
    yield node
    if not isinstance(node, ast.FunctionDef | ast.Lambda):
        for child in (
            node.ifs if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node)
        ):
            yield from _in_scope(child)


def assigned_names(*nodes: ast.AST) -> list[str]:
    """The variables that running `nodes` may bind, or update by `name[i] = ...`."""
    names: dict[str, None] = {}
    for node in (inner for outer in nodes for inner in _in_scope(outer)):
        if isinstance(node, ast.FunctionDef):
            names[node.name] = None
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            while isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names[node.id] = None
    return list(names)
