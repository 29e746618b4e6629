"""The target that compiles for one GPU, and launches on it."""

import ctypes
import math
import struct
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytile import ir, llvm, passes
from anytile.cuda import driver
from anytile.cuda.driver import checked
from anytile.cuda.mapping import mapping_for
from anytile.cuda.pipeline import build_ptx, lower_to_threads
from anytile.cuda.team import Team
from anytile.errors import DeviceError, LaunchError
from anytile.ir.threads import WARP

OLDEST_SM = 80
_MOST_BLOCKS_ON_LATER_AXES = 65_535
_BLOCKS_TO_FILL_A_MULTIPROCESSOR = 16


@dataclass(frozen=True)
class Binary:
    name: str
    text: str  # PTX
    parameters: str  # a format of `struct`
    team: Team
    shared_bytes: int  # for each program
    cooperative: bool


def compile_for(
    sm: int, function: ir.Function, hints: passes.Hints, team: Team | None = None
) -> Binary:
    """Needs no GPU."""
    program = lower_to_threads(function, hints, sm, team)
    parameters = "".join(x.dtype.numpy.char for x in program.function.parameters)
    name, text = llvm.symbol_name(function.name), build_ptx(program, sm)
    return Binary(name, text, parameters, program.team, program.shared_bytes, hints.cooperative)


class Target:
    guards_views = False
    array_words = 1

    def __init__(self, index: int) -> None:
        self.device = driver.Device(index)
        if self.device.sm < OLDEST_SM:
            message = (
                f"GPU {index} is an sm_{self.device.sm}, and sm_{OLDEST_SM} or later is needed"
            )
            raise DeviceError(message)
        self.identity = f"cuda sm_{self.device.sm}"

    def mapping(self, function: ir.Function, grid: tuple[int, ...]) -> str | None:
        return mapping_for(function, math.prod(grid), self.device.multiprocessors)

    def compile(self, function: ir.Function, hints: passes.Hints) -> Binary:
        return compile_for(self.device.sm, function, hints)

    def load(self, binary: Binary) -> "Executable":
        return Executable(self.device, binary)

    def shared_buffer(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Zeroed host memory that the GPU can reach, and its address there. It is never freed."""
        with self.device.current() as api:
            flags = api.CU_MEMHOSTALLOC_DEVICEMAP | api.CU_MEMHOSTALLOC_PORTABLE
            host = int(checked(api.cuMemHostAlloc(size, flags), "allocating pinned memory"))
            address = checked(api.cuMemHostGetDevicePointer(host, 0), "mapping pinned memory")
        ctypes.memset(host, 0, size)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(host)), int(address)

    def synchronize(self, stream: int) -> None:
        with self.device.current() as api:
            checked(api.cuStreamSynchronize(stream), "running a kernel")


class _Arguments(threading.local):
    """Where a launch packs its arguments. The driver reads them with the GIL released."""

    def __init__(self, layout: str) -> None:
        buffer = ctypes.create_string_buffer(struct.calcsize(layout))
        offsets = [struct.calcsize(f"{layout[:i]}0{code}") for i, code in enumerate(layout)]
        addresses = [ctypes.addressof(buffer) + offset for offset in offsets]
        self.pointers = (ctypes.c_void_p * len(layout))(*addresses)
        self.places = buffer, ctypes.addressof(self.pointers)


class Executable:
    def __init__(self, device: driver.Device, binary: Binary) -> None:
        self.device, self.binary = device, binary
        doing = f"loading {binary.name}"
        with device.current() as api:
            module = checked(api.cuModuleLoadData(binary.text.encode() + b"\0"), doing)
            self.function = checked(api.cuModuleGetFunction(module, binary.name.encode()), doing)
            limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            most = binary.shared_bytes * binary.team.programs
            checked(api.cuFuncSetAttribute(self.function, limit, most), doing)
        self._api = api
        self._context = int(device.context)
        self._pack = struct.Struct(binary.parameters).pack_into
        self._arguments = _Arguments(binary.parameters)
        self._latest: tuple[int, ...] = (-1,) * 7

    def _plan(self, x: int, y: int, z: int) -> tuple[int, ...]:
        """A small grid gets fewer programs in each block, to reach more of the GPU."""
        if max(y, z) > _MOST_BLOCKS_ON_LATER_AXES:
            limit = f"at most {_MOST_BLOCKS_ON_LATER_AXES:,} programs along axes 1 and 2"
            raise LaunchError(f"a grid on a GPU has {limit}, not {(x, y, z)}")
        team, programs = self.binary.team, self.binary.team.programs
        wanted = self.device.multiprocessors * _BLOCKS_TO_FILL_A_MULTIPROCESSOR
        while programs > 1 and programs * team.threads > WARP and not team.interleaved:
            if programs <= x and x * y * z >= programs * wanted:
                break
            programs //= 2
        blocks, threads = -(-x // programs) * team.blocks, programs * team.threads // team.blocks
        return x, y, z, programs, blocks, threads, programs * self.binary.shared_bytes

    def launch(self, stream: int, x: int, y: int, z: int, *words: Any) -> None:
        api, plan = self._api, self._latest
        if int(api.cuCtxGetCurrent()[1]) != self._context:
            with self.device.current():
                return self.launch(stream, x, y, z, *words)
        if plan[:3] != (x, y, z):
            plan = self._latest = self._plan(x, y, z)
        _, _, _, programs, blocks, threads, shared_bytes = plan
        buffer, pointers = self._arguments.places
        self._pack(buffer, 0, *words, programs, x)
        if self.binary.cooperative:
            outcome = api.cuLaunchCooperativeKernel(
                self.function, blocks, y, z, threads, 1, 1, shared_bytes, stream, pointers
            )
        else:
            outcome = api.cuLaunchKernel(
                self.function, blocks, y, z, threads, 1, 1, shared_bytes, stream, pointers, 0
            )
        if outcome[0]:
            checked(outcome, f"launching {self.binary.name}")
