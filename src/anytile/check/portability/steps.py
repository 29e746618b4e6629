"""What the rules see of a kernel as it is traced: each piece of syntax, with its values.

The values are the languages' own objects. This package lies below those, and reads them only by
the public attributes of the originals, such as `shape` and `dtype`.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from types import MethodType
from typing import Any, NamedTuple

from anytile import ir
from anytile.caching import cached_property
from anytile.errors import Location

# From Python 3.14 its first call imports a module. A fork waits for that here, but would not later.
ast.unparse(ast.Pass())


class Join(ast.AST):
    """Stands for the place where two paths give one variable a value each."""

    def __init__(self, variable: str, sides: tuple[Any, Any], result: Any) -> None:
        self.variable = variable
        self.sides = sides
        self.result = result


class Call(NamedTuple):
    """A call of one of the language's functions or methods."""

    name: str
    module: str  # the last part of the name of ours that defines it
    arguments: dict[str, Any]  # those that were given, by parameter
    is_method: bool


@dataclass(eq=False)
class Step:
    """A node that has been evaluated. `scope` is the evaluator of the call that it is in."""

    node: Any
    location: Location
    scope: Any
    parent: Step | None
    notes: dict[Any, Any]  # what rules leave for later steps of the kernel
    value: Any = None
    # What was evaluated within it, each at its latest turn. A call has its function's statements.
    parts: dict[ast.AST, Step] = field(default_factory=dict)
    statements: dict[ast.AST, Step] = field(default_factory=dict)

    def __getitem__(self, child: ast.AST) -> Any:
        return self.parts[child].value if child in self.parts else None

    def ancestors(self) -> Iterator[Step]:
        """From the innermost, through the calls that led here."""
        step = self
        while step.parent:
            yield (step := step.parent)

    def loops(self) -> list[Step]:
        """Those of this call whose bodies hold the step, from the innermost."""
        path = [self, *(x for x in self.ancestors() if x.scope is self.scope)]
        return [
            outer
            for inner, outer in pairwise(path)
            if isinstance(outer.node, ast.For | ast.While) and inner.node in outer.node.body
        ]

    @property
    def text(self) -> str:
        return ast.unparse(self.node)

    @cached_property
    def call(self) -> Call | None:
        if not isinstance(self.node, ast.Call):
            return None
        function, args = self[self.node.func], list[Any]()
        if not is_ours(function):
            return None
        for x in self.node.args:
            args += self[x.value] if isinstance(x, ast.Starred) else [self[x]]
        kwargs: dict[str, Any] = {}
        for keyword in self.node.keywords:
            value = self[keyword.value]
            kwargs |= {keyword.arg: value} if keyword.arg else value
        if is_method := isinstance(function, MethodType):
            args.insert(0, function.__self__)
            function = function.__func__
        try:
            arguments = inspect.signature(function).bind_partial(*args, **kwargs).arguments
        except (TypeError, ValueError):
            arguments = {}
        name = getattr(function, "__name__", "")
        return Call(name, module_of(function).rpartition(".")[2], dict(arguments), is_method)

    def calls(self, *names: str) -> Call | None:
        return self.call if self.call and self.call.name in names else None


def module_of(value: object) -> str:
    return str(getattr(value, "__module__", None) or "")


def is_ours(value: object) -> bool:
    return module_of(value).startswith("anytile.")


def values_in(value: Any) -> list[ir.Value]:
    """The IR that a tile, a view or a tuple of them holds."""
    if isinstance(value, tuple | list):
        return [x for item in value for x in values_in(item)]
    return list(value._values()) if is_a(value, "Traced") else []


def is_a(value: object, *classes: str) -> bool:
    """`isinstance`, for the languages' classes of these names."""
    return any(x.__name__ in classes and is_ours(x) for x in type(value).__mro__)


def is_tile(value: object) -> bool:
    """Scalars count."""
    return is_a(value, "tensor", "Tile")


def dtype_name(value: Any) -> str | None:
    """Of a dtype, a tile, or what a pointer or a view holds, in its language's spelling."""
    dtype = getattr(value, "dtype", value)
    dtype = getattr(dtype, "element_ty", dtype)
    return str(dtype) if is_ours(dtype) else None
