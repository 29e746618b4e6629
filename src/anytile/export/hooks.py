"""Refuses a launch whose hook may have done something that a call from C would lack."""

import ast
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType

from anytile import frontend
from anytile.errors import CompileError, Location

_PURE = frozenset(["abs", "bool", "int", "isinstance", "len", "list", "max", "min", "tuple"])
_PLAIN_STATEMENTS = ast.Assign, ast.Expr, ast.For, ast.If, ast.Pass, ast.Return, ast.Assert


def refuse_unless_harmless(hook: Callable[..., object], kernel: str) -> None:
    location = None
    if isinstance(hook, FunctionType):
        location = Location(hook.__code__.co_filename, hook.__code__.co_firstlineno)
        with suppress(CompileError):  # it has no source
            if _only_shapes_blocks(hook):
                return
    raise CompileError(
        f"{kernel} cannot be exported, as C cannot run the hook that comes before its launch",
        location,
        "do the hook's work before the launch, and in C before the call, or leave the kernel out "
        "with --kernel",
    )


def _only_shapes_blocks(hook: FunctionType) -> bool:
    """The `block_shape` of a tensor descriptor is compiled in, so C need not set it."""
    definition = frontend.Source(hook).node
    code = hook.__code__
    shadowed = {*hook.__globals__, *code.co_varnames, *code.co_cellvars, *code.co_freevars}
    pure = _PURE - shadowed
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    return all(_is_harmless(x, pure) for statement in body for x in ast.walk(statement))


def _is_harmless(node: ast.AST, pure: frozenset[str]) -> bool:
    match node:
        case ast.Call(ast.Name(name), keywords=[]):
            return name in pure
        case ast.Call(ast.Attribute(attr="get")):
            return True
        case ast.Attribute(attr=name, ctx=ast.Store()):
            return name == "block_shape"
        case ast.Call() | ast.Subscript(ctx=ast.Store()):
            return False
    return not isinstance(node, ast.stmt) or isinstance(node, _PLAIN_STATEMENTS)
