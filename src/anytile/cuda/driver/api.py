"""The CUDA driver: finding it, its errors, and each device's primary context."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from anytile import forks
from anytile.errors import CompileError, DeviceError

_OLDEST_VERSION = 12_010  # of CUDA: the first that reads PTX 8.1
_LOG_BYTES = 4096
_NAME_BYTES = 256


@cache
def api() -> Any:
    try:
        driver = forks.imported("cuda.bindings.driver")
    except ImportError:
        message = "running on a GPU needs the cuda-bindings package, which is not installed"
        raise DeviceError(message, hint="pip install 'anytile[gpu]'") from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise DeviceError("running on a GPU needs NVIDIA's driver, which was not found") from None
    if status:
        raise DeviceError(f"NVIDIA's driver could not start: {status.name}")
    if (version := driver.cuDriverGetVersion()[1]) < _OLDEST_VERSION:
        found, needed = (f"{x // 1000}.{x % 1000 // 10}" for x in (version, _OLDEST_VERSION))
        raise DeviceError(f"NVIDIA's driver is for CUDA {found}, and {needed} or later is needed")
    return driver


def checked(outcome: tuple[Any, ...], doing: str) -> Any:
    """The first result of a driver call, if it has any."""
    status, *results = outcome
    if status:
        reason = api().cuGetErrorString(status)[1] or b"unknown error"
        raise DeviceError(f"{doing} failed: {reason.decode()} ({status.name})")
    return results[0] if results else None


@cache
def raw(name: str) -> Any:
    """A driver function by `ctypes`, as the bindings take microseconds to convert arguments."""
    address = checked(api().cuGetProcAddress(name.encode(), 12000, 0), f"finding {name}")
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


def load_function(name: str, ptx: str, cubin: bytes = b"") -> Any:
    """Into the current context. What the assembler refuses is an error that autotuning skips."""
    driver, image, doing = api(), ptx.encode() + b"\0", f"loading {name}"
    option = driver.CUjit_option
    outcome = driver.cuModuleLoadDataEx(cubin or image, 1, [option.CU_JIT_GENERATE_LINE_INFO], [1])
    if cubin and outcome[0]:  # the toolkit may be newer than the driver
        return load_function(name, ptx)
    if outcome[0] == driver.CUresult.CUDA_ERROR_INVALID_PTX:
        log = bytearray(_LOG_BYTES)
        keys = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        driver.cuModuleLoadDataEx(image, len(keys), keys, [log, len(log)])
        reason = log.partition(b"\0")[0].decode(errors="replace").strip()
        raise CompileError(f"NVIDIA's driver could not assemble {name}:\n{reason}")
    return checked(driver.cuModuleGetFunction(checked(outcome, doing), name.encode()), doing)


def device_of(address: int) -> int:
    """The index of the device that holds `address`."""
    ordinal = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(checked(api().cuPointerGetAttribute(ordinal, address), "finding an array's GPU"))


def name_of(index: int) -> str:
    handle = checked(api().cuDeviceGet(index), f"opening GPU {index}")
    name = checked(api().cuDeviceGetName(_NAME_BYTES, handle), "asking about a GPU")
    return str(name.partition(b"\0")[0].decode(errors="replace"))


class Card:
    def __init__(self, index: int) -> None:
        self.handle = checked(api().cuDeviceGet(index), f"opening GPU {index}")
        self.context = checked(api().cuDevicePrimaryCtxRetain(self.handle), f"opening GPU {index}")
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.capability = 10 * major + minor
        self.multiprocessors = self.attribute("MULTIPROCESSOR_COUNT")

    def attribute(self, name: str) -> int:
        key = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(api().cuDeviceGetAttribute(key, self.handle), "asking about a GPU"))

    @contextmanager
    def current(self) -> Iterator[Any]:
        """Makes the calling thread use this device for a while, and gives the driver."""
        checked(api().cuCtxPushCurrent(self.context), "switching to a GPU")
        try:
            yield api()
        finally:
            api().cuCtxPopCurrent()
