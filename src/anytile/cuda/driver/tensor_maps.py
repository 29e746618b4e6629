"""Encodes tensor maps, and finds out whether a device's driver takes them."""

import ctypes
from functools import lru_cache

from anytile.cuda.driver import api as driver
from anytile.cuda.driver.api import checked
from anytile.cuda.operations import TensorMap
from anytile.errors import DeviceError

MAP_BYTES = 128
_MAP_ALIGNMENT = 64


@lru_cache(maxsize=1024)
def encoded(card: driver.Card, box: TensorMap, stride: int) -> bytes:
    """A map with a null base. Its last two axes take the address, as `tma_load_box` gives it."""
    room = ctypes.create_string_buffer(MAP_BYTES + _MAP_ALIGNMENT)
    start, row_bytes = -ctypes.addressof(room) % _MAP_ALIGNMENT, box.columns * box.size
    with card.current() as api:
        status = driver.raw("cuTensorMapEncodeTiled")(
            ctypes.byref(room, start),
            int(getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * box.size}")),
            5,
            None,
            (ctypes.c_uint64 * 5)(box.columns, box.rows, box.panels, 1 << 28, 1 << 25),
            (ctypes.c_uint64 * 4)(stride, row_bytes, 16, 1 << 32),
            (ctypes.c_uint32 * 5)(box.columns, box.rows, box.panels, 1, 1),
            (ctypes.c_uint32 * 5)(1, 1, 1, 1, 1),
            0,  # not interleaved
            int(getattr(api.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{row_bytes}B")),
            int(api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            0,  # filled with zeros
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
