"""What the compiler asks of a target."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from anytile import ir, passes
from anytile.passes.analysis.intervals import Interval

Binary = TypeVar("Binary")


class Resources(NamedTuple):
    """What a target's assembler gave a kernel."""

    registers: int  # of a thread; on a CPU, the vector registers
    spill_bytes: int
    shared_bytes: int  # of a program; on a CPU, the arena that holds its tiles


class Target(Protocol[Binary]):
    """A kind of processor, which need not be in this machine.

    Its `Binary` is the code and all that a launch needs to know of it, as data that pickles.
    Unless it sets `runs_warp_roles`, a kernel's warp roles take turns before it sees them.
    """

    @property
    def identity(self) -> str:
        """What a binary depends on, beside its function and hints. If empty, none is cached."""

    @property
    def tests_guards(self) -> bool:
        """Whether its code tests at run time a guard that is not proven. If not, it is false."""

    def launch_kind(self, function: ir.Function, ranges: Sequence[Interval]) -> Hashable:
        """What sets launches in these ranges apart, where that is worth compiling for."""

    def compile(self, function: ir.Function, hints: passes.Hints) -> Binary:
        """`function` is tile IR with no guards, prints or assertions left in it."""

    def measure(self, binary: Binary) -> Resources:
        """This runs an assembler, which would double a first call, so it waits to be asked."""
