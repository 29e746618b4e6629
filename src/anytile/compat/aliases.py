"""The import finder: it gives our packages their originals' names, and reports other imports.

An alias is a second key in `sys.modules` for the same module object, so no class exists twice.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, cast

from anytile import cards, lacking
from anytile.errors import AnytileError

if TYPE_CHECKING:
    from importlib.abc import Loader
    from importlib.metadata import Distribution, DistributionFinder

ALIASES = {
    "triton": "anytile.triton",
    "cuda.tile": "anytile.cutile",
    "tilelang": "anytile.tilelang",
    "torch_npu": "anytile.compat.torch_npu",
}
# TileLang brings its own TVM, which takes that name once TileLang is imported.
_WITH_TILELANG = {"tvm": "anytile.tilelang.tvm"}
_ORIGINALS = {target: alias for alias, target in ALIASES.items()}
_NAMESPACES = {alias.rpartition(".")[0] for alias in ALIASES if "." in alias}

_awaited: dict[str, list[Callable[[], None]]] = {}


def is_within(name: str, package: str) -> bool:
    return name == package or name.startswith(package + ".")


def _rename(name: str, table: dict[str, str]) -> str | None:
    for old, new in table.items():
        if is_within(name, old):
            return new + name.removeprefix(old)
    return None


def bundled(name: str) -> str | None:
    return _rename(name, _WITH_TILELANG) if "tilelang" in sys.modules else None


def _alias_loaded_modules() -> None:
    """Registers the alias of each loaded module whose package is in use under its alias.

    Importing `a.b` binds `b` in `a`. A second import, by the alias, would bind it again, over
    what the package has put there since: `triton.runtime.driver` is a module, then an object.
    """
    in_use = {target: alias for target, alias in _ORIGINALS.items() if alias in sys.modules}
    for name, module in list(sys.modules.items()):
        if name.startswith("anytile.") and (alias := _rename(name, in_use)):
            sys.modules[alias] = module


class _AliasLoader:
    """Imports the target, and leaves it in `sys.modules` in place of the module being loaded."""

    def __init__(self, target: str) -> None:
        self._target = target

    def create_module(self, spec: ModuleSpec) -> None:
        """Asks for a blank module. One returned here would have its `__spec__` overwritten."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._target)
        _alias_loaded_modules()


class _ReportingLoader:
    """Stands in for a module's own loader, to make some calls once the module has run."""

    def __init__(self, loader: "Loader", then: Sequence[Callable[[], None]]) -> None:
        self._loader = loader
        self._then = then

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for call in self._then:
            call()


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "torch_npu" and not cards.allows_npu():
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if ours := _rename(name, ALIASES) or bundled(name):
            return self._alias_spec(name, ours)
        if name in _NAMESPACES:
            return self._ask_others(name, path) or ModuleSpec(name, None, is_package=True)
        then = [_alias_loaded_modules] if _rename(name, _ORIGINALS) else _awaited.get(name)
        if then is None:
            return None
        spec = self._ask_others(name, path) or lacking.spec_of(name)
        if spec and spec.loader:
            spec.loader = _ReportingLoader(spec.loader, then)  # type: ignore[assignment]
        return spec

    def find_distributions(self, context: "DistributionFinder.Context") -> "list[Distribution]":
        """Libraries choose their code by the version that Triton's package reports."""
        if context.name != "triton":
            return []
        from anytile.compat.distributions import TritonDistribution

        return [TritonDistribution()]

    def _ask_others(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        return next(filter(None, specs), None)

    def _alias_spec(self, name: str, target: str) -> ModuleSpec | None:
        loader = cast("Loader", _AliasLoader(target))  # its base class is slow to import
        if target in sys.modules:
            return ModuleSpec(name, loader)
        if found := importlib.util.find_spec(target):
            spec = ModuleSpec(name, loader, origin=found.origin)
            spec.submodule_search_locations = found.submodule_search_locations
            return spec
        if name in ALIASES:  # Declining would let the next finder load the original.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None


def after_import(name: str, call: Callable[[], None]) -> None:
    """Makes `call` once the module `name` is imported, which may be now or never."""
    if sys.modules.get(name):
        call()
    else:
        _awaited.setdefault(name, []).append(call)


def install() -> None:
    for alias, target in ALIASES.items():
        loaded = sys.modules.get(alias)
        if loaded is not None and loaded is not sys.modules.get(target):
            raise AnytileError(
                f"anytile.install() came too late: {loaded!r} is already imported",
                hint="call it before any other import (PyTorch and other libraries may import "
                f"{alias} themselves), after restarting the kernel if this is a notebook, or "
                "start the program with `anytile run`",
            )
    sys.meta_path.insert(0, _Finder())
