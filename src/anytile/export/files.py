"""Writes a library's object file, its C header and its CMake file."""

import math
import os
import reprlib
import textwrap
from collections.abc import Iterator
from pathlib import Path

from anytile import cpu
from anytile.export.interface import (
    GRID,
    Constant,
    Function,
    Parameter,
    distinct,
    identifier,
    name_of,
    signature_of,
)
from anytile.export.launches import Launched
from anytile.export.library import Library
from anytile.export.status import MEANINGS
from anytile.runtime.arguments import Kind

_MARK = "Written by `anytile export`"
_SHOWN_LAUNCHES = 8

_HEADER = """\
/* {mark}, for {target}. */
#ifndef ANYTILE_EXPORT_{name}_H
#define ANYTILE_EXPORT_{name}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef ANYTILE_STATUS
#define ANYTILE_STATUS
enum anytile_status {{
{statuses}
}};
#endif

#ifdef __cplusplus
extern "C" {{
#endif

{functions}

#ifdef __cplusplus
}}
#endif
#endif
"""

_CMAKE = """\
# {mark}. Include it, or use find_package({name}), and link with {name}::kernels.
if(NOT TARGET {name}::kernels)
  find_package(Threads REQUIRED)
{find}  add_library({name}::kernels INTERFACE IMPORTED)
  set_target_properties({name}::kernels PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_LIST_DIR}}"
    INTERFACE_LINK_LIBRARIES "${{CMAKE_CURRENT_LIST_DIR}}/{name}.o;Threads::Threads;{library}")
endif()
"""


def _comment(text: str) -> str:
    """The program's text, such that it cannot end a comment."""
    plain = text.encode("unicode_escape").decode()
    return plain.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?")


def _assumptions(launched: Launched) -> Iterator[str]:
    leaves = signature_of(launched).leaves
    arrays = [x for x in leaves if x.is_array]
    names = [x.name for x in launched.variant.function.parameters if x.dtype.is_integer]
    integers = list(zip(names, (x for leaf in leaves for x in leaf.integers), strict=True))
    for claim, subjects in [
        ("Aligned to 16 bytes", [x.slot.name for x in arrays if x.alignment > 1]),
        ("Multiples of 16", [name for name, x in integers if x.divisor > 1]),
        ("Equal to 1", [name for name, x in integers if x.is_one]),
    ]:
        yield from [f"{claim}: {', '.join(subjects)}."] if subjects else ()
    if all(launched.pinned) and (read := sorted({i for x in launched.pinned for i, _ in x})):
        subjects = [f"{'the bytes of ' * leaves[i].is_array}{leaves[i].slot.name}" for i in read]
        yield f"As in one launch, since heuristics chose the constants: {', '.join(subjects)}."
    if launched.zeroed:
        yield f"The call first zeroes all the bytes of: {', '.join(sorted(launched.zeroed))}."
    for number, leaf in enumerate(arrays):
        if leaf.twin != number:
            yield f"{leaf.slot.name} is {arrays[leaf.twin].slot.name}."
        elif leaf.group != number:
            yield f"{leaf.slot.name} may overlap {arrays[leaf.group].slot.name}."
    for sizes, extents in list(launched.extents.items())[
        : 0 if launched.is_example else _SHOWN_LAUNCHES
    ]:
        shapes = [f"{x.slot.name}{list(y.shape)}" for x, y in zip(arrays, extents, strict=True)]
        values = [f"{name} = {x}" for name, x in zip(names, sizes[3:], strict=True)]
        yield f"Launched on the grid {sizes[:3]}, with {', '.join([*shapes, *values])}."


def _description(function: Function) -> Iterator[str]:
    kernel = function.launched[0].variant.function
    place = next((op.location for op in kernel.body.walk() if op.location), None)
    while place and place.caller:
        place = place.caller
    name = name_of(function.launched[0])
    yield f"{name}, of {os.path.basename(place.file)}." if place else f"{name}."
    if declared := signature_of(function.launched[0]).origin.declared:
        yield from textwrap.wrap(f"Its grid must be {declared.grid_text()}.", 96)
    for launched in function.launched:
        signature = signature_of(launched)
        own = [(x.slot.name, x.value) for x in signature.leaves if x.kind is Kind.CONSTANT]
        pairs = *signature.origin.constants, *own
        constants = ", ".join(f"{name} = {reprlib.repr(value)}" for name, value in pairs)
        yield ""
        yield from textwrap.wrap(f"A variant{constants and f' for {constants}'}:", 96)
        for line in _assumptions(launched):
            yield from textwrap.wrap(line, 96, initial_indent="  ", subsequent_indent="    ")


def _macros(function: Function) -> Iterator[tuple[str, str]]:
    """The value of each number that is fixed, and what stands for each choice that is no number."""
    earlier = signature_of(function.launched[0]).origin.constants
    for constant in *(Constant(name, {x: x}) for name, x in earlier), *function.constants.values():
        name = f"{function.symbol}_{identifier(constant.name)}"
        for key, value in constant.values.items():
            if len(constant.values) > 1 and not constant.is_integer:
                label = identifier(str(getattr(value, "__name__", value))[:32])
                yield f"{name}_{label}", str(constant.number_of(key))
            elif len(constant.values) == 1 and constant.is_integer:
                yield name, f"({constant.number_of(key)})"
            elif type(value) is float and math.isfinite(value):
                yield name, f"({value!r})"


def _declaration(function: Function, has_stream: bool, taken: list[str]) -> str:
    first = [[Parameter("a CUstream or cudaStream_t", "void *")]] if has_stream else []
    first.append([Parameter(name, "int64_t") for name in GRID])
    rows = [x[i : i + 2] for x in function.parameters for i in range(0, len(x), 2)]
    # The names are comments, as a caller's macro may be called N, and C++ reserves others.
    lines = [", ".join(f"{x.c_type} /* {_comment(x.name)} */" for x in row) for row in first + rows]
    macros = list(_macros(function))
    taken[:] = distinct([*taken, *(name for name, _ in macros)])
    names = taken[len(taken) - len(macros) :]
    return "\n".join(
        [
            "/*",
            *(f" * {_comment(line)}".rstrip() for line in _description(function)),
            " */",
            *(f"#define {name} {x}" for name, (_, x) in zip(names, macros, strict=True)),
            f"int {function.symbol}(\n    " + ",\n    ".join(lines) + ");",
        ]
    )


def header_of(library: Library) -> str:
    has_stream = not isinstance(library.target, cpu.Target)
    taken = [x.symbol for x in library.functions]
    statuses = [f"    ANYTILE_{x.name} = {x.value}, /* {text} */" for x, text in MEANINGS.items()]
    return _HEADER.format(
        mark=_MARK,
        name=library.name,
        target=library.target,
        statuses="\n".join(statuses),
        functions="\n\n".join(_declaration(x, has_stream, taken) for x in library.functions),
    )


def _cmake_of(library: Library) -> str:
    is_cpu = isinstance(library.target, cpu.Target)
    find = "" if is_cpu else "  find_package(CUDAToolkit REQUIRED)\n"
    linked = "m" if is_cpu else "CUDA::cuda_driver"
    return _CMAKE.format(mark=_MARK, name=library.name, find=find, library=linked)


def paths_of(folder: Path, name: str) -> list[Path]:
    """Raises `FileExistsError` if one is a file that no export wrote."""
    config = "-config.cmake" if name.islower() else "Config.cmake"  # as `find_package` looks for
    paths = [folder / f"{name}{end}" for end in (".h", config, ".o")]
    is_ours = [x.is_file() and _MARK.encode() in x.read_bytes()[:100] for x in paths[:2]]
    for path, was_exported in zip(paths, [*is_ours, is_ours[0]], strict=True):
        if path.exists() and not was_exported:
            raise FileExistsError(f"{path} is in the way, and is not from an earlier export")
    return paths


def write_library(library: Library, folder: Path) -> list[Path]:
    contents = header_of(library).encode(), _cmake_of(library).encode(), library.code
    paths = paths_of(folder, library.name)
    folder.mkdir(parents=True, exist_ok=True)
    for path, data in zip(paths, contents, strict=True):
        path.write_bytes(data)
    return paths
