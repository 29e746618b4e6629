"""Loads objects into this process, and unloads them."""

import itertools
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

from llvmlite import binding

from anytile import system
from anytile.llvm.build import initialise, locked
from anytile.llvm.symbols import C_LIBRARY, STACK_PROBE, symbol_name

_LIBRARIES_PER_LINKER = 256  # a linker keeps some kilobytes of each until it goes itself

_numbers = itertools.count()


class Library:
    """Loaded code, which stays until `release`. `library[name]` is a function's address."""

    def __init__(self, linker: Any, tracker: Any) -> None:
        self._linker = linker
        self._tracker = tracker

    def __getitem__(self, name: str) -> int:
        return self._tracker[symbol_name(name)]

    def release(self) -> None:
        """The next load unloads it. So a finaliser may call this, even from within LLVM."""
        _released.append(self)


_loaded: set[Library] = set()
_released: list[Library] = []


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    initialise()
    return binding.create_lljit_compiler(use_jit_link=system.HAS_JITLINK, suppress_errors=True)


@cache
def _c_library() -> dict[str, int]:
    """A search of the process might find another of the same name, or on Windows none."""
    found = {name: system.address_of(name) for name in (*C_LIBRARY, STACK_PROBE)}
    return {name: address for name, address in found.items() if address}


def load_object(
    data: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None
) -> Library:
    """Symbols that `imports` lacks are looked for in the process. A missing one raises."""
    builder = binding.JITLibraryBuilder().add_object_img(data).add_current_process()
    for name, address in _c_library().items():
        if f"{name}\0".encode() in data:
            builder.import_symbol(name, address)
    for name, address in (imports or {}).items():
        builder.import_symbol(symbol_name(name), address)
    for name in exports:
        builder.export_symbol(symbol_name(name))
    with locked():
        while _released:
            _loaded.remove(library := _released.pop())
            library._tracker.close()
            library._linker = None
        number = next(_numbers)
        linker = _linker(number // _LIBRARIES_PER_LINKER)
        _loaded.add(library := Library(linker, builder.link(linker, f"anytile{number}")))
        return library
