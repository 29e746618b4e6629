"""Reads a profile: the rules of one target, as data."""

import tomllib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from anytile.check.journal import ORIGINALS
from anytile.check.portability import launch_rules, python_rules, tile_rules, tilelang_rules
from anytile.errors import AnytileError

_FOLDER = Path(__file__).with_name("profiles")
_TESTS = (python_rules, tile_rules, tilelang_rules, launch_rules)

# A file whose name starts with an underscore is only for others to include.
NAMES = tuple(sorted(path.stem for path in _FOLDER.glob("[!_]*.toml")))


class Rule(NamedTuple):
    name: str
    test: Callable[[Any], Any]
    hint: str


class Profile(NamedTuple):
    title: str
    language: str  # of the kernels that `step_rules` apply to
    step_rules: tuple[Rule, ...]
    launch_rules: tuple[Rule, ...]
    needs_barriers: bool  # between a program's own accesses to global memory


def _read(name: str) -> dict[str, Any]:
    data = tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8"))
    for other in map(_read, reversed(data.pop("include", ()))):
        data = other | data | {"rules": other["rules"] | data.get("rules", {})}
    return data


@cache
def profile_named(name: str) -> Profile:
    if name not in (*NAMES, ORIGINALS):
        raise AnytileError(f"there is no profile {name}", hint=f"use one of {', '.join(NAMES)}")
    data, steps, launches = _read(name), list[Rule](), list[Rule]()
    for rule, settings in data["rules"].items():
        test, hint = settings.pop("test"), settings.pop("hint")
        (module,) = (x for x in _TESTS if hasattr(x, test))
        rules = launches if module is launch_rules else steps
        rules.append(Rule(rule, partial(getattr(module, test), **settings), hint))
    needs_barriers = data.get("needs_barriers", False)
    return Profile(data["title"], data["language"], tuple(steps), tuple(launches), needs_barriers)
