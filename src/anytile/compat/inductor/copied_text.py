"""Completes the text that Inductor copies of a program's kernel, and says if the copy is faithful.

It copies the globals that come from Triton, and knows them by their module's name, which ours lack.
"""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import NamedTuple, cast

from anytile import frontend
from anytile.compat.aliases import is_within
from anytile.compat.devices.callers import replaces
from anytile.triton._host.jit import ConstexprFunction, JITFunction
from anytile.triton._language.constants import constexpr
from anytile.triton._language.dtypes import dtype

_LANGUAGE = "anytile.triton.language"
# The modules that Inductor imports before the copy.
_GIVEN = {
    "triton": "anytile.triton",
    "tl": _LANGUAGE,
    "triton_helpers": "torch._inductor.runtime.triton_helpers",
}
_ABSENT = object()


class Read(NamedTuple):
    """A name that a kernel, or a function that it calls, takes from outside itself."""

    scope: dict[str, object]  # the function's globals
    name: str
    value: object
    is_copied: bool

    def holds(self) -> bool:
        return self.scope.get(self.name) is self.value


def _import_of(name: str, value: object) -> str | None:
    """The statement that binds `name`, if `value` is a part of the language."""
    if isinstance(value, ModuleType):
        return (
            f"import {value.__name__} as {name}" if is_within(value.__name__, _LANGUAGE) else None
        )
    if not type(value).__module__.startswith("anytile.") and not callable(value):
        return None
    for module in sorted(x for x in list(sys.modules) if is_within(x, _LANGUAGE)):
        for public, found in vars(sys.modules[module]).items():
            if found is value:
                return f"from {module} import {public} as {name}"
    return None


def _is_literal(value: object) -> bool:
    with suppress(ValueError, SyntaxError):
        return isinstance(value, dtype) or ast.literal_eval(repr(value)) == value
    return False


def _is_copied(name: str, value: object) -> bool:
    if isinstance(value, JITFunction | ConstexprFunction):
        return value.fn.__name__ == name
    if isinstance(value, constexpr):
        return _is_literal(value.value)
    return type(value) in (int, bool, str) or _import_of(name, value) is not None


def _names_in(*nodes: ast.AST) -> set[str]:
    return {x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)}


def _reads_of(source: frontend.Source) -> Iterator[Read]:
    code, scope = source.function.__code__, source.function.__globals__
    yield from (Read(scope, name, _ABSENT, False) for name in code.co_freevars)
    early = _names_in(source.node.args)  # in annotations and defaults, before any copied global
    body = _names_in(*cast(ast.FunctionDef, source.node).body)
    for name in sorted(early | body.difference(code.co_varnames)):
        if (value := scope.get(name, _ABSENT)) is not _ABSENT:
            is_given = name in _GIVEN and value is sys.modules.get(_GIVEN[name])
            is_seen = name in code.co_names and name not in early
            yield Read(scope, name, value, is_given or (is_seen and _is_copied(name, value)))


def reads_of(kernel: JITFunction) -> list[Read]:
    reads, called = [*_reads_of(kernel._source)], [cast(object, kernel)]
    for read in reads:
        if isinstance(x := read.value, JITFunction | ConstexprFunction) and x not in called:
            called.append(x)
            reads += _reads_of(
                getattr(x, "_source", None) or frontend.Source(cast(FunctionType, x.fn))
            )
    return reads


def is_faithful(kernel: JITFunction) -> bool:
    """The copy has one scope, so a name must also mean the same in every function's module."""
    reads, meanings = reads_of(kernel), dict[str, object]()
    return all(x.is_copied and meanings.setdefault(x.name, x.value) is x.value for x in reads)


def install() -> None:
    wrapper = sys.modules["torch._inductor.codegen.wrapper"]

    @replaces(wrapper, "user_defined_triton_kernel_transitive_closure_source_code")
    def text(original: Callable[..., str], kernel: JITFunction, *args: object) -> str:
        annotation = f"{constexpr.__module__}.{constexpr.__name__}"
        copied = original(kernel, *args).replace(annotation, "tl.constexpr")
        imports = {_import_of(x.name, x.value) or "" for x in reads_of(kernel)}
        return "\n".join([copied, *sorted(imports), ""])
