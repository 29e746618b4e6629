"""The cards that a machine with no GPU can stand in for, and the one that it does.

PyTorch, Triton's driver and TileLang all describe the card from its record here.
"""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from anytile.errors import DeviceError

VARIABLE = "ANYTILE_AS"  # It carries the choice to child processes.
PLACE = "_anytile_place"  # the attribute of a storage that says which device it would be on


class Card(NamedTuple):
    """Sizes are in bytes, and clocks in kilohertz."""

    name: str
    backend: str  # as Triton names it
    capability: tuple[int, int]
    multiprocessors: int
    shared_per_block: int  # the most that a kernel may opt in to
    shared_per_multiprocessor: int
    l2_cache: int
    clock: int
    memory_clock: int
    memory_bus_bits: int
    registers: int = 1 << 16  # of a multiprocessor
    warp_size: int = 32

    @property
    def arch(self) -> int | str:
        """As Triton gives it: 90 for sm_90, and an NPU's name."""
        major, minor = self.capability
        return self.name if self.backend == "npu" else 10 * major + minor


H100 = Card(
    name="NVIDIA H100 80GB HBM3",
    backend="cuda",
    capability=(9, 0),
    multiprocessors=132,
    shared_per_block=227 << 10,
    shared_per_multiprocessor=228 << 10,
    l2_cache=50 << 20,
    clock=1_980_000,
    memory_clock=2_619_000,
    memory_bus_bits=5120,
)
A100 = Card(
    name="NVIDIA A100-SXM4-80GB",
    backend="cuda",
    capability=(8, 0),
    multiprocessors=108,
    shared_per_block=163 << 10,
    shared_per_multiprocessor=164 << 10,
    l2_cache=40 << 20,
    clock=1_410_000,
    memory_clock=1_593_000,
    memory_bus_bits=5120,
)
ASCEND_A2 = Card(
    name="Ascend910B3",
    backend="npu",
    capability=(0, 0),
    multiprocessors=20,  # cube cores, each with two vector cores
    shared_per_block=192 << 10,
    shared_per_multiprocessor=192 << 10,
    l2_cache=192 << 20,
    clock=1_800_000,
    memory_clock=1_600_000,
    memory_bus_bits=4096,
)
CPU = Card("CPU", "cpu", (0, 0), os.cpu_count() or 1, 227 << 10, 228 << 10, 0, 10**6, 10**6, 64)
CARDS = {"h100": H100, "a100": A100, "ascend-a2": ASCEND_A2, "cpu": CPU}

# The card that the user named, if any.
chosen: Card | None = None
# What a machine with no GPU says that it has. The device mapping sets this, and the next.
shown = CPU
# It refuses a launch's tensors, given by name, if a card would.
check_places: Callable[[Sequence[tuple[str, object]]], None] | None = None


def named(name: str) -> Card:
    spelling = re.sub(r"[ _]", "-", str(name).strip().lower())
    if spelling not in CARDS:
        raise DeviceError(f"anytile cannot stand in for {name!r}; choose from {', '.join(CARDS)}")
    return CARDS[spelling]


def allows_npu() -> bool:
    """Unless the user has named another card, a program may ask for an NPU."""
    return chosen is None or chosen is ASCEND_A2
