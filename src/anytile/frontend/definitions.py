"""Finds a function's definition in a text, and only if that compiles to the function's own code."""

import __future__

import ast
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

Definition = ast.FunctionDef | ast.Lambda

_FUTURE = __future__.annotations.compiler_flag  # `exec` passes its caller's on
_FILE = "<anytile source>"
_IMPORTS = ast.Import, ast.ImportFrom


class _Importer(NamedTuple):
    """What may have rewritten a module as it was imported."""

    source_to_code: Callable[[bytes, str], CodeType] | None
    pytest: ModuleType | None  # it rewrites assertions, and its loader has no `source_to_code`
    config: object


def definition_in(text: str, function: FunctionType) -> Definition | None:
    """Lines may have been added above it, unless it has annotations, which leave no code."""
    code, module = function.__code__, function.__globals__
    if code.co_name.strip("<>") not in text:
        return None
    loader, pytest = module.get("__loader__"), module.get("@pytest_ar")
    config = getattr(loader, "config", None) if pytest else None
    return _definition(
        text, code, _Importer(getattr(loader, "source_to_code", None), pytest, config)
    )


@lru_cache(maxsize=256)
def _definition(text: str, code: CodeType, importer: _Importer) -> Definition | None:
    wanted = _without_lines(code)
    # Python has warned about this text already. `catch_warnings` is not safe among threads.
    warnings.filterwarnings("ignore", module=_FILE)
    with suppress(SyntaxError, ValueError):
        for module in _compilations(text, code, importer):
            twins = [x for x in codes_in(module) if x.co_name == code.co_name]
            for twin in sorted(twins, key=lambda x: (x != code, _start(x) != _start(code))):
                if _without_lines(twin) == wanted and (node := _node_of(twin, text)):
                    has_moved = _start(twin) != _start(code)
                    return None if has_moved and annotates_locals(node) else node
    return None


def codes_in(code: CodeType) -> list[CodeType]:
    codes = [code]
    for outer in codes:
        codes += [x for x in outer.co_consts if isinstance(x, CodeType)]
    return codes


def annotates_locals(node: ast.AST) -> bool:
    functions = (x for x in ast.walk(node) if isinstance(x, ast.FunctionDef))
    return any(isinstance(x, ast.AnnAssign) for function in functions for x in ast.walk(function))


def _start(code: CodeType) -> tuple[int, str]:
    return code.co_firstlineno, code.co_name


def _without_lines(code: CodeType) -> CodeType:
    constants = [_without_lines(x) if isinstance(x, CodeType) else x for x in code.co_consts]
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=tuple(constants))


def _compilations(text: str, code: CodeType, importer: _Importer) -> Iterator[CodeType]:
    """The ways in which Python may have compiled `text`, the cheapest first."""
    flags, statements = code.co_flags & _FUTURE, _parsed(text).body
    own = tuple(
        x for x in statements if first_line(x) <= code.co_firstlineno <= (x.end_lineno or 0)
    )
    # A module's imports change the code of its functions, but a notebook compiles each apart.
    yield _compiled(tuple(x for x in statements if x in own or isinstance(x, _IMPORTS)), flags)
    yield _compiled(own, flags)
    if importer.pytest:
        yield _compiled_by_pytest(text, importer.pytest, importer.config)
    yield _compiled(tuple(statements), flags)
    if importer.source_to_code:
        yield importer.source_to_code(text.encode(), code.co_filename)


@lru_cache(maxsize=16)
def _parsed(text: str) -> ast.Module:
    return ast.parse(text, _FILE)


@lru_cache(maxsize=16)
def _compiled(statements: tuple[ast.stmt, ...], flags: int) -> CodeType:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    return compile(ast.Module(list(statements), []), _FILE, "exec", flags, dont_inherit=True)


@lru_cache(maxsize=2)
def _compiled_by_pytest(text: str, rewriter: ModuleType, config: object) -> CodeType:
    rewriter.rewrite_asserts(tree := ast.parse(text, _FILE), text.encode(), None, config)
    return compile(tree, _FILE, "exec", dont_inherit=True)


def first_line(node: ast.stmt | ast.Lambda) -> int:
    return min(x.lineno for x in [node, *getattr(node, "decorator_list", ())])


def _node_of(code: CodeType, text: str) -> Definition | None:
    """Several lambdas can share a line: it is the innermost that holds all of the code."""
    line = code.co_firstlineno
    around = [x for x in _parsed(text).body if first_line(x) <= line <= (x.end_lineno or 0)]
    for top in around:
        if isinstance(top, ast.FunctionDef) and (first_line(top), top.name) == _start(code):
            return top
    spans = [(line, column or 0) for line, _, column, end in code.co_positions() if line and end]
    for node in reversed([x for statement in around for x in ast.walk(statement)]):
        if isinstance(node, ast.FunctionDef) and (first_line(node), node.name) == _start(code):
            return node
        if (
            isinstance(node, ast.Lambda)
            and (node.lineno, "<lambda>") == _start(code)
            and all(_holds(node.body, at) for at in spans)
        ):
            return node
    return None


def _holds(node: ast.expr, at: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= at <= (node.end_lineno or 0, node.end_col_offset or 0)
