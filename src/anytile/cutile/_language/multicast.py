"""The names for memory that several GPUs share. Each refuses: a kernel runs on one device."""

from typing import NoReturn

from anytile.cutile._exception import TileUnsupportedFeatureError


class MulticastArray:
    """Only for annotations: nothing makes one."""


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    """Not supported, as a kernel runs on one device. Calling it is an error."""
    raise TileUnsupportedFeatureError("multicast is not supported: a kernel runs on one device")


multicast_array_from_torch_symmetric_memory = multicast_store = _refuse
multicast_atomic_store_add = multicast_atomic_store_max = multicast_atomic_store_min = _refuse
multicast_atomic_store_and = multicast_atomic_store_or = multicast_atomic_store_xor = _refuse
