"""Completes the text that Inductor copies of a program's kernel.

It copies the globals that come from Triton, and knows them by their module's name, which ours lack.
"""

import sys
from collections.abc import Callable
from types import ModuleType

from anytile.compat.aliases import is_within
from anytile.compat.devices.callers import replaces
from anytile.triton._host.jit import JITFunction
from anytile.triton._language.constants import constexpr

_LANGUAGE = "anytile.triton.language"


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


def _imports(kernel: JITFunction) -> list[str]:
    statements = [
        _import_of(name, function.__globals__[name])
        for function in kernel._reached()
        for name in function._source.function.__code__.co_names
        if name in function.__globals__
    ]
    return sorted({x for x in statements if x})


def install() -> None:
    wrapper = sys.modules["torch._inductor.codegen.wrapper"]

    @replaces(wrapper, "user_defined_triton_kernel_transitive_closure_source_code")
    def text(original: Callable[..., str], kernel: JITFunction, *args: object) -> str:
        annotation = f"{constexpr.__module__}.{constexpr.__name__}"
        copied = original(kernel, *args).replace(annotation, "tl.constexpr")
        return "\n".join([copied, *_imports(kernel), ""])
