"""Writes stubs for the functions that the languages make from tables, which an editor cannot see.

python -m docs.stubs
"""

import importlib
import inspect
import re
import sys
from pathlib import Path

_LIBDEVICE = "anytile.triton.language.extra.libdevice"
MODULES = "anytile.triton.language", _LIBDEVICE, "anytile.cutile", "anytile.tilelang.language"
_HEADER = '"""Written by `python -m docs.stubs`."""\n\n# fmt: off\n# ruff: noqa\n'
_QUALIFIED = re.compile(r"\b((?:[a-z_]\w*\.)+)(\w+)")


def path_of(module: str) -> Path:
    file = Path(importlib.import_module(module).__file__)
    return file.with_suffix(".pyi") if module == _LIBDEVICE else file.with_name("_families.pyi")


def _stub(name: str, function, imports: dict[str, str]) -> str:
    def imported(found: re.Match) -> str:
        imports[found[2]] = found[1][:-1]
        return found[2]

    def spelt(annotation) -> str:
        if not isinstance(annotation, str):
            return _QUALIFIED.sub(imported, inspect.formatannotation(annotation))
        home = inspect.unwrap(function).__module__
        words = set(re.findall(r"(?<!\.)\b\w+", annotation)) & vars(sys.modules[home]).keys()
        imports.update(dict.fromkeys(words, home))
        return annotation

    class Text(str):
        __repr__ = str.__str__

    def parameter(x: inspect.Parameter) -> inspect.Parameter:
        is_plain = x.default is x.empty or isinstance(x.default, int | str | None)
        default = x.default if is_plain else Text("...")
        return x.replace(annotation=Text(spelt(x.annotation)), default=default)

    old = inspect.signature(function)
    parameters = map(parameter, old.parameters.values())
    new = inspect.Signature(parameters, return_annotation=Text(spelt(old.return_annotation)))
    summary = re.sub(r"\n(?=.)", "\n    ", inspect.getdoc(function))
    return f'def {name}{new}:\n    """{summary}"""\n'


def stubs_of(module: str) -> str:
    imports: dict[str, str] = {}  # the module of each name
    stubs = [
        _stub(name, x, imports)
        for name, x in sorted(vars(importlib.import_module(module)).items())
        if inspect.isfunction(x) and not name.startswith("_")
        if module == _LIBDEVICE or "<locals>" in inspect.unwrap(x).__code__.co_qualname
    ]
    lines = sorted(f"from {home} import {name}" for name, home in imports.items())
    return "\n".join([_HEADER, *lines, "", "".join(stubs)])


if __name__ == "__main__":
    for module in MODULES:
        path_of(module).write_text(stubs_of(module))
