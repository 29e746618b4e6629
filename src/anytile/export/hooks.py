"""Finds what a launch's hook did, as C cannot run it: it may shape blocks, or zero arguments."""

import ast
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from types import FunctionType
from typing import NoReturn

from anytile import frontend
from anytile.errors import CompileError, Location
from anytile.export.derived import Opaque
from anytile.runtime.context import Hook

_PURE = frozenset(["abs", "bool", "int", "isinstance", "len", "list", "max", "min", "tuple"])
_PLAIN_STATEMENTS = ast.Assign, ast.Expr, ast.For, ast.If, ast.Pass, ast.Return, ast.Assert
_ZEROING_METHODS = "zero_", "fill", "fill_"


def refuse(hook: Callable[..., object], kernel: str) -> NoReturn:
    code = hook.__code__ if isinstance(hook, FunctionType) else None
    raise CompileError(
        f"{kernel} cannot be exported, as C cannot run the hook that comes before its launch",
        code and Location(code.co_filename, code.co_firstlineno),
        "a hook may set block shapes, and zero contiguous arguments as `args[name].zero_()` does; "
        "do any other work before the launch, or leave the kernel out with --kernel",
    )


def zeroed_by(hook: Hook, dense: Collection[str], constants: Collection[str]) -> set[str] | None:
    """Which of the `dense` arrays it zeroes, whatever the other run-time arguments are.

    None if it may do anything else that a call from C would lack. The `block_shape` of a tensor
    descriptor is compiled in, so C need not set it.
    """
    function, arguments = hook
    if not isinstance(function, FunctionType) or (count := _zeroings_in(function)) is None:
        return None
    zeroed: set[str] = set()
    if not count:
        return zeroed
    if arguments is None:
        return None
    given = {name: x if name in constants else Opaque(x) for name, x in arguments.items()}
    try:
        function(given | {x: _Zeroable(arguments[x], x, zeroed) for x in given if x in dense})
    except Exception:
        return None
    return zeroed


class _Zeroable(Opaque):
    """Stands for an array, and notes that it is zeroed."""

    def __init__(self, value: object, name: str, zeroed: set[str]) -> None:
        super().__init__(value)
        self.fill = lambda *_: zeroed.add(name)

    def __getattribute__(self, name: str) -> object:
        if name in _ZEROING_METHODS:
            return object.__getattribute__(self, "fill")
        return super().__getattribute__(name)

    def __setitem__(self, index: object, value: object) -> None:
        self.fill()


@lru_cache(maxsize=256)
def _zeroings_in(hook: FunctionType) -> int | None:
    """None unless all the rest of its source is harmless."""
    try:
        definition = frontend.Source(hook).node
    except CompileError:
        return None
    code = hook.__code__
    pure = _PURE - {*hook.__globals__, *code.co_varnames, *code.co_cellvars, *code.co_freevars}
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    nodes = [x for statement in body for x in ast.walk(statement)]
    stored = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    first = set(code.co_varnames[: code.co_argcount][:1]) - stored
    zeroings = {x for node in nodes for x in _zeroing(node, first)}
    return len(zeroings) if all(x in zeroings or _is_harmless(x, pure) for x in nodes) else None


def _zeroing(node: ast.AST, dictionary: Collection[str]) -> Iterator[ast.AST]:
    """The call or the target, if `node` zeroes all of an item of the variable `dictionary`."""
    match node:
        case ast.Call(ast.Attribute(owner, "zero_"), [], []):
            found: ast.AST = node
        case ast.Call(ast.Attribute(owner, "fill" | "fill_"), [ast.Constant(0)], []):
            found = node
        case ast.Assign([ast.Subscript(owner, index) as found], ast.Constant(0)):
            is_whole = isinstance(index, ast.Slice) and not any(ast.iter_child_nodes(index))
            if not (is_whole or (isinstance(index, ast.Constant) and index.value is ...)):
                return
        case _:
            return
    match owner:
        case ast.Subscript(ast.Name(name)) if name in dictionary:
            yield found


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
