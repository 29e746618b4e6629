"""Launches that are traced and not run, which show a tuner what each configuration needs."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

from anytile.runtime.context import Sizes
from anytile.runtime.variant import Variant


class Launch(NamedTuple):
    variant: Variant
    sizes: Sizes
    words: tuple[float, ...]

    def work(self) -> Hashable:
        """Two launches that give the same run the same code on the same arguments. It compiles."""
        backend = self.variant.backend
        binary = self.variant.artifact_for(self.sizes).binary if backend else self.variant
        return binary, self.sizes, self.words


class Rehearsal(tuple[int]):
    """Passed in the place of `grid`, it is empty, and the launch adds itself to `launches`."""

    grid: Sequence[int]
    launches: list[Launch]

    def __new__(cls, grid: Sequence[int], launches: list[Launch]) -> Self:
        self = super().__new__(cls, (0,))
        self.grid, self.launches = grid, launches
        return self
