"""How a suite is described. Each file in `suites/` defines one, as `SUITE`."""

import importlib.util
import re
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

SUITES = Path(__file__).resolve().parent / "suites"


def run_as_main(script: Path) -> None:
    runpy.run_path(str(script), run_name="__main__")


def is_on_gpu() -> bool:
    from anytile.triton.runtime import driver

    return driver.machine_target().backend != "cpu"


@dataclass(frozen=True)
class Suite:
    """Paths are relative to the checkout.

    A suite's file is also a pytest plugin, so it may define fixtures and hooks.
    """

    source: str  # the repository and revision that the suite describes
    tests: Sequence[str] = ()  # globs of pytest files
    scripts: Sequence[str] = ()  # globs of programs, each of which is one case
    left_out: Sequence[str] = ()  # globs of files that are no part of the suite
    picks: Callable[[Path, str], bool] = lambda checkout, file: True  # which of the rest are
    run_script: Callable[[Path], None] = run_as_main  # may shrink sizes and assert results
    pytest_args: Sequence[str] = ()
    python_path: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    # Files, ours or the checkout's, to import first under these module names. One named
    # "conftest" replaces every conftest.py in the checkout.
    stand_ins: Mapping[str, Path] = field(default_factory=dict)
    # Reasons for not running cases, by the name of a file, test or case. `*` matches anything.
    exclusions: Mapping[str, str] = field(default_factory=dict)
    # A reason for not running a pytest item, or None: for a cap on sizes, say.
    exclude_if: Callable[[Any], str | None] = lambda item: None
    # The reasons for which upstream would skip a case on an H100 too. Such a case is excluded.
    upstream_skips: Sequence[str] = ()
    # The starts of errors and skips that show a case to need what the suite leaves out, and why.
    excluded_outcomes: Mapping[str, str] = field(default_factory=dict)
    card: str | None = None  # for `anytile run --as`
    # A library's test may pass on PyTorch alone. Such a case is given apart, and is no pass.
    needs_launch: bool = False

    def files(self, checkout: Path) -> list[str]:
        found = matching(checkout, [*self.tests, *self.scripts])
        found -= matching(checkout, self.left_out)
        return sorted(file for file in found if self.picks(checkout, file))

    def exclusion(self, case: str) -> str | None:
        for name, reason in self.exclusions.items():
            if re.match(_pattern(name) + r"($|::|\[)", case):
                return reason
        return None

    def excluded_outcome(self, text: str) -> str | None:
        for pattern, reason in self.excluded_outcomes.items():
            if re.match(_pattern(pattern), text):
                return reason
        return None

    def skips_upstream(self, reason: str) -> bool:
        return any(re.fullmatch(_pattern(skip), reason) for skip in self.upstream_skips)


def _pattern(name: str) -> str:
    """Unlike `fnmatch`, takes the brackets in a case's name literally."""
    return re.escape(name).replace(r"\*", ".*")


def matching(checkout: Path, globs: Iterable[str]) -> set[str]:
    return {path.relative_to(checkout).as_posix() for glob in globs for path in checkout.glob(glob)}


def import_file(file: Path, name: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(file: Path) -> ModuleType:
    return import_file(file, "conformance_suite")
