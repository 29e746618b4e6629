"""What a case of a library is, and the two sides that run it."""

import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from benchmarks.case import Call


class Language(StrEnum):
    triton = "triton"
    cutile = "cutile"
    tilelang = "tilelang"


class Side(StrEnum):
    anytile = "anytile"
    original = "original"


class Case(NamedTuple):
    make: Callable[[], Call]  # builds the inputs; the call gives the results
    seconds: int = 5  # roughly what one configuration takes to compile, so that the long go first
    is_tuned: bool = False  # it has so many configurations that each should compile apart
    is_extra: bool = False  # it is left out of its set's first mean


class Setup(NamedTuple):
    """Where the libraries are, and the size of their cases."""

    paths: tuple[Path, ...] = ()  # to import from
    examples: Path | None = None  # TileLang's
    shrink: int = 1


def file_name(case: str) -> str:
    return re.sub(r"\W+", "_", case)
