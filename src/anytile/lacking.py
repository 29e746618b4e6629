"""Names that libraries import from the originals, for features that anytile lacks.

Importing one works, so that the rest of the library does. Using one is an error that says so.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from anytile.errors import AnytileError


def refuse(name: str) -> NoReturn:
    raise AnytileError(f"anytile does not support `{name}`")


class _Name(type):
    """A class, so that it serves in an annotation, in `isinstance` and as a base."""

    is_inert: bool

    def __getattr__(cls, attribute: str) -> type:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        setattr(cls, attribute, member := name(f"{cls.__qualname__}.{attribute}", cls.is_inert))
        return member

    def __call__(cls, *args: object, **kwargs: object) -> object:
        if not cls.is_inert:
            refuse(cls.__qualname__)
        return cls


def name(full_name: str, is_inert: bool = False) -> type:
    """An inert name may be called. It is for what only a refused kernel could make use of."""
    members = {"__qualname__": full_name, "is_inert": is_inert}
    return _Name(full_name.rpartition(".")[2], (), members)


class Names:
    """As a package's `__getattr__`, it gives the package every name and submodule that it lacks."""

    def __init__(self, module: str, is_inert: bool = False) -> None:
        self.module, self.is_inert = module, is_inert

    def __call__(self, attribute: str) -> object:
        if attribute.startswith("__"):
            raise AttributeError(f"module {self.module!r} has no attribute {attribute!r}")
        made = name(f"{self.module.removeprefix('anytile.')}.{attribute}", self.is_inert)
        return vars(sys.modules[self.module]).setdefault(attribute, made)

    def create_module(self, spec: ModuleSpec) -> None:
        """With the next method, it is the loader of those submodules."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = Names(module.__name__, self.is_inert)


def spec_of(module: str) -> ModuleSpec | None:
    """For a submodule that has no file."""
    names = getattr(sys.modules.get(module.rpartition(".")[0]), "__getattr__", None)
    if not isinstance(names, Names):
        return None
    return ModuleSpec(module, names, is_package=True)  # type: ignore[arg-type]
