"""The debug information that says which source line each instruction came from."""

import os
import re
from collections.abc import Callable

from anytile.errors import Location

Place = Callable[[Location], tuple[str, int]]  # the file and the line to record for a location

_VERSION, _UNIT, _MAIN_FILE = "!1", "!2", "!3"  # `!0` is left to the caller
_FIRST_FREE = 4
_UNSPELLABLE = re.compile(r'["\\\x00-\x1f]')  # in a string of PTX


def _file(name: str) -> str:
    escaped = "".join(f"\\{byte:02X}" for byte in os.fsencode(_UNSPELLABLE.sub("?", name)))
    return f'!DIFile(filename: "{escaped}", directory: "")'


class LineInfo:
    """The metadata of one module. It changes no instruction."""

    def __init__(self, place: Place = lambda x: (x.file, x.line), is_ptx: bool = False) -> None:
        self._place = place
        self._kind = "DebugDirectivesOnly" if is_ptx else "LineTablesOnly"
        self._numbers: dict[str, int] = {}
        self._suffixes: dict[tuple[str, Location | None], str] = {}
        self._main_file = ""

    def _node(self, text: str) -> str:
        return f"!{self._numbers.setdefault(text, _FIRST_FREE + len(self._numbers))}"

    def scope(self, symbol: str) -> str:
        """The node of a function."""
        kind = self._node("!DISubroutineType(types: !{})")
        fields = f'name: "{symbol}", file: {_MAIN_FILE}, type: {kind}, unit: {_UNIT}'
        return self._node(f"distinct !DISubprogram({fields}, spFlags: DISPFlagDefinition)")

    def suffix(self, scope: str, location: Location | None) -> str:
        """What follows an instruction. Line 0 stands for none."""
        if (key := (scope, location)) not in self._suffixes:
            name, line = self._place(location) if location else ("", 0)
            if line:
                self._main_file = self._main_file or name
                fields = f"scope: {scope}, file: {self._node(_file(name))}, discriminator: 0"
                scope = self._node(f"!DILexicalBlockFile({fields})")
            place = self._node(f"!DILocation(line: {line}, scope: {scope})")
            self._suffixes[key] = f", !dbg {place}"
        return self._suffixes[key]

    def text(self) -> str:
        unit = f"language: DW_LANG_Python, file: {_MAIN_FILE}, emissionKind: {self._kind}"
        return "\n".join(
            [
                f"!llvm.dbg.cu = !{{{_UNIT}}}",
                f"!llvm.module.flags = !{{{_VERSION}}}",
                f'{_VERSION} = !{{i32 2, !"Debug Info Version", i32 3}}',
                f"{_UNIT} = distinct !DICompileUnit({unit})",
                f"{_MAIN_FILE} = {_file(self._main_file or 'kernel')}",
                *(f"!{number} = {text}" for text, number in self._numbers.items()),
            ]
        )
