"""What can become of a case."""

from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    PENDING = "pending"
    PASSED = "passed"
    IDLE = "idle"  # It passed, and launched no kernel.
    FAILED = "failed"
    CRASHED = "crashed"  # or hung
    SKIPPED = "skipped"  # an expected failure too
    EXCLUDED = "excluded"


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str = ""  # Its first line is the gist.


Verdicts = dict[str, Verdict]


def file_of(case: str) -> str:
    return case.partition("::")[0]
