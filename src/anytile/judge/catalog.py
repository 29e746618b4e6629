"""Finds the problems, and reads what each folder says of itself. It loads nothing heavy."""

import difflib
import importlib.util
import re
import tomllib
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType

from anytile.judge import Misuse

FOLDER = Path(__file__).parent / "problems"
LANGUAGES = ("triton", "cutile", "tilelang")
DTYPES = ("float32", "float16", "bfloat16")

# The marker, and the rest of the block that it stands in.
_ANSWER = re.compile(r"^( +)# Solution\.\n(?:\n*\1.*\n)+", re.MULTILINE)


@dataclass(frozen=True)
class Problem:
    """The fields are those of `problem.toml`, which docs/judge.md describes."""

    folder: Path
    title: str
    difficulty: str
    stage: str
    step: float
    statement: str
    formulas: list[str]  # the statement's indented paragraph, in LaTeX
    requirements: list[str]
    constraints: list[str]
    hints: list[str]
    similar: list[str]
    examples: list[dict[str, object]]
    inputs: dict[str, list[str]]  # the names of each one's axes
    outputs: dict[str, list[str]]
    output_dtype: str | None = None  # by default the inputs'
    tile_sizes: list[int] = field(default_factory=list)
    limits: dict[str, int] = field(default_factory=dict)
    independent_axis: str | None = None
    windows_only: bool = False
    reorders: bool = False  # whether the task is to reorder elements, which PyTorch then may not
    any_float: bool = False  # whether an input may hold NaNs and infinities

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def parameters(self) -> list[str]:
        return [*self.inputs, *self.outputs, *(["tile_size"] if self.tile_sizes else [])]

    @property
    def signature(self) -> str:
        return f"solve({', '.join(self.parameters)})"

    @property
    def languages(self) -> list[str]:
        return [x for x in LANGUAGES if (self.folder / f"solution_{x}.py").exists()]

    def solution(self, language: str) -> Path:
        if language not in self.languages:
            offered = ", ".join(self.languages)
            raise Misuse(f"{self.name} has no starter in `{language}`; choose from {offered}")
        return self.folder / f"solution_{language}.py"

    def starter(self, language: str) -> str:
        """The solution less its kernel's body, so a starter's launcher is one that is tested."""
        text = self.solution(language).read_text(encoding="utf-8")
        return _ANSWER.sub(r"\1pass  # Your code goes here.\n", text)

    @cached_property
    def code(self) -> ModuleType:
        """The folder's `cases.py`."""
        spec = importlib.util.spec_from_file_location(self.name, self.folder / "cases.py")
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


@cache
def read(folder: Path) -> Problem:
    return Problem(folder, **tomllib.loads((folder / "problem.toml").read_text(encoding="utf-8")))


def problems() -> list[Problem]:
    """In the order of the study plan."""
    found = (read(path.parent) for path in FOLDER.glob("*/problem.toml"))
    return sorted(found, key=lambda problem: (problem.step, problem.name))


def find(name: str) -> Problem:
    by_name = {problem.name: problem for problem in problems()}
    if name in by_name:
        return by_name[name]
    spelled = name.lower().replace("_", "-")
    close = [x for x in by_name if spelled in x] or difflib.get_close_matches(spelled, by_name, 1)
    advice = (
        f"did you mean {' or '.join(close)}?" if close else "`anytile judge list` names them all"
    )
    raise Misuse(f"there is no problem called `{name}`; {advice}")
