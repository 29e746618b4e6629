"""The memory that an interpreted program sees: the process's own, through checked regions."""

import ctypes
from typing import NamedTuple

import numpy as np

from anytile import ir
from anytile.interpreter.casts import Array


class Region(NamedTuple):
    """An array whose offset 0 is at `address`, and whose storage spans `low` up to `high`."""

    address: int
    low: int
    high: int
    writable: bool = True


class Memory:
    """A value of type MEMORY is an index into `regions`. Index 0 is `ir.ABSOLUTE`."""

    def __init__(self) -> None:
        self.regions = [Region(0, 4096, ir.I64.highest)]
        self._owned: list[Array] = []

    def add(self, region: Region) -> int:
        self.regions.append(region)
        return len(self.regions) - 1

    def allocate(self, size: int) -> int:
        """Adds a region whose bytes are a pattern that shows when it is read before written."""
        self._owned.append(np.full(size + 64, 0xCD, np.uint8))
        address = -(-self._owned[-1].ctypes.data // 64) * 64
        return self.add(Region(address, address, address + size))

    def resolve(self, bases: Array, offsets: Array, size: int, writes: bool) -> tuple[Array, Array]:
        """Each lane's address, and whether the lane may touch `size` bytes there."""
        address, low, high, writable = np.moveaxis(np.array(self.regions, np.int64)[bases], -1, 0)
        addresses = np.asarray(np.add(address, offsets))
        allowed = (low <= addresses) & (addresses <= high - size) & (writable >= writes)
        return addresses, np.asarray(allowed)

    def holds(self, addresses: Array, size: int, writes: bool) -> bool:
        """Whether each of `addresses` lies in some region, as machine-level accesses must."""
        bases = np.arange(1, len(self.regions))
        starts = np.array([region.address for region in self.regions[1:]], np.int64)
        allowed = self.resolve(bases, addresses.reshape(-1, 1) - starts, size, writes)[1]
        return bool(allowed.any(axis=1).all())


def _window(addresses: Array, size: int) -> tuple[Array, Array]:
    """The bytes from the least of `addresses` to the greatest, and each lane's indices in them."""
    low, high = int(addresses.min()), int(addresses.max()) + size
    window = np.frombuffer(memoryview((ctypes.c_uint8 * (high - low)).from_address(low)), np.uint8)
    return window, (addresses.reshape(-1, 1) - low) + np.arange(size)


def read(addresses: Array, dtype: ir.DType) -> Array:
    if not addresses.size:
        return np.empty(addresses.shape, dtype.numpy)
    window, indices = _window(addresses, dtype.size)
    data = window[indices]
    return (data != 0 if dtype is ir.BOOL else data.view(dtype.numpy)).reshape(addresses.shape)


def write(addresses: Array, values: Array) -> None:
    if addresses.size:
        window, indices = _window(addresses, values.itemsize)
        window[indices] = np.ascontiguousarray(values).reshape(-1, 1).view(np.uint8)
