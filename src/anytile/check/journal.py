"""Where findings go: to whoever is collecting in this process, and to the journal.

The journal is a file of JSON lines that every process of a checked program appends to, so that a
finding outlives the process that made it. Naming one in the environment turns checking on.
"""

from __future__ import annotations

import json
import linecache
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from anytile import system
from anytile.check.findings import Finding, Findings

if TYPE_CHECKING:
    from anytile import ir
    from anytile.interpreter import Region

JOURNAL = "ANYTILE_CHECK"
PROFILE = "ANYTILE_CHECK_FOR"
ORIGINALS = "_originals"  # the profile that holds each kernel to that of its own language


# It is given the function as traced, the grid, and arguments as the interpreter takes them.
LaunchWatcher = Callable[
    ["ir.Function", tuple[int, int, int], "Sequence[Region | ir.Number]"], None
]


@dataclass
class Record:
    """What checking saw."""

    findings: Findings = field(default_factory=Findings)
    launches: int = 0
    on_launch: LaunchWatcher | None = None


_collectors: list[Record] = []


def profile() -> str | None:
    """The name of the portability profile to check against."""
    return os.environ.get(PROFILE) or None


@contextmanager
def collecting(on_launch: LaunchWatcher | None = None) -> Iterator[Record]:
    """Gathers what any thread finds. It does not turn checking on: `runtime.checking` does both."""
    _collectors.append(collector := Record(on_launch=on_launch))
    try:
        yield collector
    finally:
        _collectors[:] = [other for other in _collectors if other is not collector]


def record(finding: Finding) -> None:
    for collector in _collectors:
        collector.findings.add(finding)
    _append(finding.as_json() | {"lines": list(_lines(finding))})


def _lines(finding: Finding) -> Iterator[tuple[str, int, str]]:
    """The source that it quotes, which may be generated, or gone by the time it is shown."""
    for place in (finding.location, finding.related):
        while place:
            yield place.file, place.line, linecache.getline(place.file, place.line)
            place = place.caller


def _restore_line(file: str, line: int, text: str) -> None:
    lines = list(linecache.getlines(file))
    lines += [""] * (line - len(lines))
    lines[line - 1 : line] = [text]
    linecache.cache[file] = 0, None, lines, file


def record_launch(
    function: ir.Function, grid: tuple[int, int, int], arguments: Sequence[Region | ir.Number]
) -> None:
    for collector in _collectors:
        collector.launches += 1
        if collector.on_launch:
            collector.on_launch(function, grid, arguments)
    _append({})


def _append(entry: dict[str, object]) -> None:
    if path := os.environ.get(JOURNAL):
        # Windows appends in two steps, so two processes could write to one place.
        with open(path, "ab", buffering=0) as file, system.locked(file):
            file.write(f"{json.dumps(entry)}\n".encode())


def read_journal(path: str | Path) -> Record:
    result, quoted = Record(), dict[tuple[str, int], str]()
    with open(path) as file:
        for entry in map(json.loads, file):
            if entry:
                result.findings.add(Finding.from_json(entry))
                quoted.update({(name, line): text for name, line, text in entry["lines"]})
            else:
                result.launches += 1
    for (name, line), text in quoted.items():
        _restore_line(name, line, text)
    return result
