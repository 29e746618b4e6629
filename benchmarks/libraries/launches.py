"""Launches as data, which can be compiled with no GPU and run with no library.

A record is a folder. It has a file of launches for each case, and their times in `times.json`. The
files are pickles, so read only records that you trust.
"""

import io
import json
import lzma
import pickle
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from anytile import ir, passes
from anytile.compiler import Assumptions
from benchmarks.libraries.case import Side, file_name
from benchmarks.libraries.profiling import Times


class Storage(NamedTuple):
    """The memory of one or more arrays. What is not kept is made up from its statistics."""

    dtype: str  # as PyTorch names it
    size: int  # in bytes
    contents: bytes | None = None
    least: float = 0
    greatest: float = 0
    mean: float = 0
    deviation: float = 0


class Array(NamedTuple):
    storage: int  # among those of its launch
    offset: int  # in bytes
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Launch(NamedTuple):
    function: ir.Function  # as it was traced
    hints: dict[str, object]  # by name, so that a record outlives new fields
    grid: tuple[int, int, int]
    arguments: tuple[Array | float, ...]  # one for each parameter
    storages: tuple[Storage, ...]
    read: frozenset[int]  # of the storages
    written: frozenset[int]
    positions: tuple[int, ...]  # among the launches of a call, which may repeat this one

    def hints_with(self, overrides: object) -> passes.Hints:
        return passes.Hints(**self.hints | {"overrides": overrides})

    @property
    def assumptions(self) -> Assumptions:
        pairs = zip(self.function.parameters, self.arguments, strict=True)
        integers = [x for parameter, x in pairs if parameter.dtype.is_integer]
        return Assumptions.of_launch(self.function, (*self.grid, *integers))


class Kernel(NamedTuple):
    """A distinct launch of a case. Its times are in microseconds, for all its repeats in a call."""

    case: str
    name: str
    count: int
    data: bytes  # its `Launch`
    ours: float | None
    original: float | None

    @property
    def title(self) -> str:
        return f"{self.case}: {self.name}"


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: object) -> object:
        """Passes compare constants by identity, so each must come back as the interned one."""
        if isinstance(x, ir.Constant):
            return ir.constant, (x.value, x.dtype, x.shape)
        return NotImplemented


def dumps(value: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def numbered(names: Iterable[str]) -> list[str]:
    """Tells apart the launches that have one name."""
    seen, labels = Counter[str](), []
    for name in names:
        seen[name] += 1
        labels.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return labels


def _path(folder: Path, case: str) -> Path:
    return folder / f"{file_name(case)}.xz"


def load(folder: Path, case: str) -> list[Launch]:
    """There are none if the case was not recorded."""
    with suppress(FileNotFoundError):
        return pickle.loads(lzma.decompress(_path(folder, case).read_bytes()))
    return []


def save(folder: Path, case: str, data: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _path(folder, case).write_bytes(lzma.compress(data, preset=3))


def _times(folder: Path) -> dict[str, dict[str, Times]]:
    path = folder / "times.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save_times(folder: Path, case: str, side: Side, times: Times) -> None:
    known = _times(folder)
    known.setdefault(case, {})[side] = times
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "times.json").write_text(json.dumps(known))


def with_contents_of(old: Sequence[Launch], new: Sequence[Launch]) -> list[Launch]:
    """Launches that were not run saw no earlier kernel's results, so older contents are truer."""

    def form(launches: Sequence[Launch]) -> object:
        return [[(x.dtype, x.size) for x in launch.storages] for launch in launches]

    if form(old) != form(new):
        return list(new)
    return [x._replace(storages=was.storages) for was, x in zip(old, new, strict=True)]


def kernels(folder: Path, cases: Iterable[str]) -> list[Kernel]:
    found, times = [], _times(folder)
    for case in cases:
        launches = load(folder, case)
        total = sum(len(x.positions) for x in launches)
        sides = [times.get(case, {}).get(side, []) for side in Side]
        for name, x in zip(numbered(x.function.name for x in launches), launches, strict=True):
            ours, original = (
                sum(side[i][1] for i in x.positions) if len(side) == total else None
                for side in sides
            )
            found.append(Kernel(case, name, len(x.positions), dumps(x), ours, original))
    return found
