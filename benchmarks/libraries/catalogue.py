"""Lists the cases, and readies a process to run one."""

import random
import sys
from collections.abc import Sequence

import numpy as np
import torch

from benchmarks.case import Call
from benchmarks.libraries import (
    card,
    cutile_cases,
    flaggems_cases,
    inputs,
    serving_cases,
    tilelang_cases,
    tilelang_library_cases,
    tilelang_script_cases,
    training_cases,
    triton_cases,
)
from benchmarks.libraries.case import Language, Setup

SETS = {
    Language.triton: triton_cases.CASES
    | flaggems_cases.CASES
    | serving_cases.CASES
    | training_cases.CASES,
    Language.cutile: cutile_cases.CASES,
    Language.tilelang: tilelang_cases.CASES
    | tilelang_library_cases.CASES
    | tilelang_script_cases.CASES,
}
CASES = {name: case for cases in SETS.values() for name, case in cases.items()}
LANGUAGES = {name: language for language, cases in SETS.items() for name in cases}


def matches(name: str, filters: Sequence[str]) -> bool:
    return not filters or any(x.lower() in name.lower() for x in filters)


def chosen(languages: Sequence[Language], filters: Sequence[str], extras: bool) -> list[str]:
    return [
        name
        for name, case in CASES.items()
        if LANGUAGES[name] in (languages or Language)
        and matches(name, filters)
        and (extras or not case.is_extra)
    ]


def set_up(setup: Setup) -> None:
    sys.path[:0] = map(str, setup.paths)
    inputs.setup = setup


def make(name: str) -> Call:
    """Every process gets the same inputs."""
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    with card.shared():
        return CASES[name].make()
