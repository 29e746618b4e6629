"""What the judge asks of its child, and what comes back. The child is never told an answer."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from anytile.check import Finding
from anytile.errors import Location
from anytile.judge.cases import Array
from anytile.judge.trials import Strided


class Reason(StrEnum):
    ERROR = "error"
    EXIT = "exit"
    CRASH = "crash"
    TIME = "time limit"
    MEMORY = "memory limit"
    NO_SOLVE = "no solve function"
    FINDING = "checker finding"
    CHANGED_INPUT = "changed input"
    UNWRITTEN = "unwritten result"
    WRONG = "wrong result"
    NO_KERNEL = "no kernel wrote the result"
    TILE_SIZE = "tile_size is ignored"
    PASSES = "too many passes"
    NO_WINDOWS = "no block pointers"


class Fault(NamedTuple):
    reason: Reason
    text: str
    location: Location | None = None  # the line to look at first


def quoted(location: Location | None) -> list[str]:
    return [f"at {location}", *location.excerpt()[:1]] if location else []


class Ready(NamedTuple):
    gpu: str | None  # its name


class Load(NamedTuple):
    path: Path
    parameters: list[str]


class Patience(NamedTuple):
    """When the child stops a call itself, so that it can name the loop."""

    seconds: float
    busy_seconds: float  # of computing or spinning, in one launch or the submission's Python


class Call(NamedTuple):
    """One call of `solve`. The launches of a checked call are watched too."""

    inputs: dict[str, Strided]
    outputs: dict[str, Strided]
    tile_size: int | None
    checked: bool
    counts_reads: bool = False
    patience: Patience | None = None
    keeps_order: bool = False  # whether PyTorch must, when it copies


class Measure(NamedTuple):
    """Times the latest call again, beside PyTorch and a solution of the problem in `folder`."""

    folder: Path


class Draw(NamedTuple):
    """Makes the call, for the pictures of its arrays."""

    call: Call


class Profile(NamedTuple):
    """Makes the latest call again, for the time of each line."""


Request = Load | Call | Measure | Draw | Profile


class KernelPage(NamedTuple):
    kernel: str
    html: str
    rows: int  # its lines, or its pictures
    advice: list[str]


class Origin(NamedTuple):
    """Where the contents of some memory came from."""

    from_input: bool = False
    by_kernel: bool = False  # a kernel made them from the input
    computed: tuple[str, Location | None] | None = None  # PyTorch's first arithmetic on them


class Tiling(NamedTuple):
    """What `tile_size` can change in a kernel."""

    loads: tuple[tuple[int, ...], ...]  # their shapes
    loops: tuple[int, ...]  # the lengths of those that have constant bounds


@dataclass
class Outcome:
    fault: Fault | None = None  # why `solve` did not return
    storages: dict[str, Array] = field(default_factory=dict)
    returned_array: bool = False
    kernel_return: Location | None = None  # where a kernel that was launched returns a value
    findings: list[Finding] = field(default_factory=list)
    refusals: list[Finding] = field(default_factory=list)  # of the original compilers, so far
    stores: dict[str, Location | None] = field(default_factory=dict)  # each array's last
    launches: int | None = None  # counted only in a checked call
    origins: dict[str, Origin] = field(default_factory=dict)
    tilings: frozenset[Tiling] = frozenset()
    gathers: list[Location | None] = field(default_factory=list)  # loads of an input, not by window
    reads: int = 0  # of input elements
    printed: str = ""


class Speed(NamedTuple):
    """Times are in milliseconds, and the machine's rates are for each second."""

    submission: float
    pytorch: float
    solution: float
    machine_bytes: float
    machine_operations: float | None
