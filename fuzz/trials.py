"""What a worker does with one kernel: compares each way's result, or checks a mutant's error."""

import re
import tempfile
import traceback
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from anytile.errors import AnytileError
from fuzz import ways
from fuzz.arithmetic import wide
from fuzz.generator import LANGUAGES, generate, language_of
from fuzz.model import Program, Values
from fuzz.mutation import mutated
from fuzz.printers import source_of
from fuzz.worker import Failure

Begin = Callable[[str], None]

_SHOWN = 4


class Mismatch(NamedTuple):
    """The first elements of a buffer that are wrong."""

    buffer: str
    places: list[int]
    expected: list[float]
    found: list[float]
    wrong: int

    def __str__(self) -> str:
        return (
            f"{self.wrong} wrong in {self.buffer}: at {self.places} it has {self.found}, "
            f"not {self.expected}"
        )


def mismatch(expected: dict[str, Values], found: dict[str, Values]) -> Mismatch | None:
    """Every element must be equal, or NaN on both sides, whether the kernel wrote it or not."""
    for name in expected:
        with np.errstate(invalid="ignore"):
            a, b = wide(expected[name]), wide(found[name])
        wrong = np.flatnonzero((a != b) & ((a == a) | (b == b)))
        if len(first := wrong[:_SHOWN]):
            return Mismatch(name, first.tolist(), a[first].tolist(), b[first].tolist(), len(wrong))
    return None


def ways_for(seed: int, device: str) -> list[str]:
    if device == "cuda":
        has_original = language_of(seed) == "triton" and find_spec("triton")
        return ["interpreter", "cuda", *["triton"] * bool(has_original)]
    if device == "simulator":
        return ["interpreter", "threads", "ptxas"]
    extra = ["native", "ptx", *ways.ELSEWHERE][seed // len(LANGUAGES) % (2 + len(ways.ELSEWHERE))]
    return ["interpreter", *ways.PROCESSORS, "threads", extra]


def _raised(way: str, error: Exception) -> Failure:
    message = getattr(error, "message", None) or str(error)
    gist = re.sub(r"\d+", "N", message.partition("\n")[0])[:50]
    return Failure(
        way, f"{type(error).__name__}: {gist}", "".join(traceback.format_exception(error))
    )


def _run_original(program: Program) -> dict[str, Values]:
    source = source_of(program, is_for_original=True)
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:  # Triton reads its source there
        print(source, file=file, flush=True)
        return ways.run_on_tensors(program, source, "cuda", file.name)


def compare(
    program: Program, expected: dict[str, Values], chosen: Sequence[str], begin: Begin
) -> Failure | None:
    try:
        begin(way := "frontend")
        source = source_of(program)
        host = ways.OnHost(program, source)
        for way in chosen:
            begin(way)
            if way == "triton":
                found = _run_original(program)
            else:
                found = (
                    ways.run_on_tensors(program, source, way) if way == "cuda" else host.run(way)
                )
            if found is not None and (wrong := mismatch(expected, found)):
                return Failure(way, "mismatch", wrong)
    except Exception as error:
        return _raised(way, error)
    return None


def try_seed(seed: int, device: str, begin: Begin) -> Failure | None:
    begin("generator")
    return compare(*generate(seed, device == "cuda"), ways_for(seed, device), begin)


def compile_mutant(program: Program, source: str, begin: Begin) -> Failure | str:
    """It is "refused" at one of its lines, or "compiled". It may be endless, so it never runs."""
    try:
        begin(way := "frontend")
        host = ways.OnHost(program, source)
        for way in ("native", "threads"):
            begin(way)
            host.build(way)
    except AnytileError as error:
        place = error.location
        if place and place.file == ways.FILE and 0 < place.line <= source.count("\n"):
            return "refused"
        return _raised(way, error)
    except Exception as error:
        return _raised(way, error)
    return "compiled"


def mutant_of(seed: int) -> tuple[Program, str]:
    program, _ = generate(seed)
    return program, mutated(source_of(program), seed)


def try_mutant(seed: int, begin: Begin) -> Failure | str:
    begin("generator")
    return compile_mutant(*mutant_of(seed), begin)
