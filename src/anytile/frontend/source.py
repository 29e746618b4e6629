"""Finds the syntax tree of a Python function."""

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType

from anytile.caching import cached_property
from anytile.errors import CompileError, Location
from anytile.frontend.definitions import Definition, definition_in
from anytile.frontend.texts import register, stack, texts_of

# Why a function has no source, and what to do about it.
_EDITED = (
    "its file has changed since Python read it, and does not compile to its code",
    "restart the program, or reload the module",
)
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
    """The text is taken at once, as its file may be edited before the kernel's first launch."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.file, self._texts = texts_of(function)
        self.annotation_variables: dict[str, object] = {}
        if ".<locals>." in function.__code__.co_qualname:
            with suppress(CompileError):  # it is raised again if the function is ever called
                self.annotation_variables = _annotation_variables(self.node, function.__code__)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    @cached_property
    def _definition(self) -> tuple[Definition, str]:
        for text in self._texts:
            if node := definition_in(text, self.function):
                return node, text
        reason, hint = _EDITED if self._texts else _MISSING.get(self.file, _NEVER_SAVED)
        message = f"cannot read the source of {self.function.__name__}: {reason}"
        raise CompileError(
            message, Location(self.file, self.function.__code__.co_firstlineno), hint
        )

    @property
    def unparsed_texts(self) -> tuple[str, ...]:
        """With the function's code, these settle its definition. None are left once it is found."""
        return () if "_definition" in vars(self) else self._texts

    @cached_property
    def node(self) -> Definition:
        return self._definition[0]

    @cached_property
    def local_names(self) -> set[str]:
        body = self.node.body if isinstance(self.node, ast.FunctionDef) else [self.node.body]
        names = (x for statement in body for x in _in_scope(statement) if isinstance(x, ast.Name))
        return {x.id for x in names if isinstance(x.ctx, ast.Store)}

    def lines(self, first: int) -> list[str]:
        """From that line of the text to the end of the definition."""
        return [f"{x}\n" for x in self._definition[1].split("\n")[first - 1 : self.node.end_lineno]]

    @property
    def text(self) -> str:
        """From `def` to the end, without decorators."""
        lines = self.lines(self.node.lineno)
        indent = lines[0][: self.node.col_offset]
        return "".join(line.removeprefix(indent) for line in lines)

    @property
    def module_text(self) -> str:
        return self._definition[1]

    def edited(self, text: str) -> "Source":
        """The same function, with `text` as its definition."""
        source = object.__new__(Source)
        source.function, source.annotation_variables = self.function, self.annotation_variables
        source.file = register(f"{self.function.__qualname__}, edited", text)
        try:
            nodes = [x for x in ast.parse(text).body if isinstance(x, ast.FunctionDef)]
        except SyntaxError as error:
            raise CompileError(error.msg, Location(source.file, error.lineno or 1)) from None
        if not nodes:
            raise CompileError("the edited source defines no function", Location(source.file, 1))
        source._definition = nodes[0], text
        return source


def _annotation_variables(node: Definition, code: CodeType) -> dict[str, object]:
    """The enclosing functions' variables that only annotations name, as they are at the definition.

    A closure lacks them under `from __future__ import annotations`, and always from Python 3.14.
    """
    annotations = [x.annotation for x in ast.walk(node) if isinstance(x, ast.AnnAssign | ast.arg)]
    names = {x.id for a in annotations if a for x in ast.walk(a) if isinstance(x, ast.Name)}
    names -= set(code.co_freevars)
    found: dict[str, object] = {}
    for frame in stack() if names else ():
        outer = frame.f_code
        is_around = code.co_qualname.startswith(f"{outer.co_qualname}.<locals>.")
        if is_around and outer.co_filename == code.co_filename:
            own = names.intersection(outer.co_varnames + outer.co_cellvars + outer.co_freevars)
            found |= {name: frame.f_locals[name] for name in own if name in frame.f_locals}
            names -= own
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
    return list(dict.fromkeys(name for node in nodes for name in _assigned_by(node)))


@lru_cache(maxsize=1024)  # a loop's body is asked about each time that it is traced
def _assigned_by(outer: ast.AST) -> tuple[str, ...]:
    names: list[str] = []
    for node in _in_scope(outer):
        if isinstance(node, ast.FunctionDef):
            names.append(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            while isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names.append(node.id)
    return tuple(names)
