"""Encodes tensor maps, and finds out whether a device's driver takes them."""

import ctypes
from functools import lru_cache
from typing import NamedTuple

from anytile.cuda.driver import api as driver
from anytile.cuda.driver.api import checked
from anytile.cuda.operations import TensorMap
from anytile.errors import DeviceError

MAP_BYTES = 128
_MAP_ALIGNMENT = 64
# The driver's enumerations, by the bytes of an element and of a row. An export has no driver.
_DATA_TYPES, _SWIZZLES = {1: 0, 2: 1, 4: 2, 8: 4}, {32: 1, 64: 2, 128: 3}
_FLOAT32, _NOT_INTERLEAVED, _PROMOTES_128_BYTES, _FILLS_ZEROS = 7, 0, 2, 0


class Description(NamedTuple):
    """What `cuTensorMapEncodeTiled` is told of a box, but for the stride of its rows."""

    sizes: tuple[int, ...]
    later_strides: tuple[int, ...]
    extents: tuple[int, ...]
    data_type: int
    options: tuple[int, ...]


def described(box: TensorMap) -> Description:
    """A map with a null base. Its last two axes take the address, as `tma_load_box` gives it."""
    row_bytes = box.columns * box.size
    swizzle = _SWIZZLES[row_bytes] if box.rows > 1 else 0
    return Description(
        (box.columns, box.rows, box.panels, 1 << 28, 1 << 25),
        (row_bytes, 16, 1 << 32),
        (box.columns, box.rows, box.panels, 1, 1),
        _FLOAT32 if box.adds else _DATA_TYPES[box.size],
        (_NOT_INTERLEAVED, swizzle, _PROMOTES_128_BYTES, _FILLS_ZEROS),
    )


@lru_cache(maxsize=1024)
def encoded(card: driver.Card, box: TensorMap, stride: int) -> bytes:
    room, it = ctypes.create_string_buffer(MAP_BYTES + _MAP_ALIGNMENT), described(box)
    start = -ctypes.addressof(room) % _MAP_ALIGNMENT
    with card.current() as api:
        status = driver.raw("cuTensorMapEncodeTiled")(
            ctypes.byref(room, start),
            it.data_type,
            5,
            None,
            (ctypes.c_uint64 * 5)(*it.sizes),
            (ctypes.c_uint64 * 4)(stride, *it.later_strides),
            (ctypes.c_uint32 * 5)(*it.extents),
            (ctypes.c_uint32 * 5)(1, 1, 1, 1, 1),
            *it.options,
        )
        checked((api.CUresult(status),), f"describing rows {stride} bytes apart")
    return room.raw[start : start + MAP_BYTES]


def takes_tensor_maps(card: driver.Card) -> bool:
    """The driver's manual asks for strides that grow from axis to axis, and ours overlap.

    Drivers accept them today. With one that does not, loops are loaded by `cp.async`.
    """
    box = TensorMap(size=2, columns=64, rows=64, parameter=None, scale=1, panels=2)
    try:
        for stride in (0, 16, 4096, (1 << 40) - 16):
            encoded(card, box, stride)
    except DeviceError:
        return False
    return True
