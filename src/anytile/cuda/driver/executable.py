"""Loads a binary, and launches it in as few steps as Python allows."""

import ctypes
import re
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial

from anytile.compiler import Resources
from anytile.cuda.driver import api as driver
from anytile.cuda.driver.api import checked
from anytile.cuda.driver.tensor_maps import MAP_BYTES, encoded
from anytile.cuda.pipelines.roles import REGISTERS_IN_ALL
from anytile.cuda.target import Binary
from anytile.errors import LaunchError
from anytile.gpu.thread_ir import WARP
from anytile.gpu.thread_mapping import ThreadMapping

_REMEMBERED_GRIDS = 256
MOST_BLOCKS_ON_LATER_AXES = 65_535
BLOCKS_TO_FILL_A_MULTIPROCESSOR = 16
_SETMAXNREG = re.compile(r"setmaxnreg\.\S+ \d+;")

# `CUlaunchConfig`: the grid, the block, shared bytes, the stream, and a list of attributes.
_CONFIG = struct.Struct("7IPPI0P")
COOPERATIVE = ctypes.create_string_buffer(struct.pack("I4xi60x", 2, 1))  # a `CUlaunchAttribute`


@cache
def _loaded(card: driver.Card, binary: Binary) -> tuple[int, Resources]:
    """Once and for good: a captured graph may launch it after its kernel is forgotten."""
    doing = f"loading {binary.name}"
    with card.current() as api:
        function = driver.load_function(binary.name, binary.text, binary.cubin)
        names = api.CUfunction_attribute
        limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        most = binary.shared_bytes * binary.plan.mapping.programs
        checked(api.cuFuncSetAttribute(function, limit, most), doing)
        registers, spill_bytes = (
            checked(api.cuFuncGetAttribute(name, function), doing)
            for name in (names.CU_FUNC_ATTRIBUTE_NUM_REGS, names.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
        )
    if (changed := given_registers(binary, registers)) is not binary:
        return _loaded(card, changed)
    return int(function), Resources(registers, spill_bytes, binary.shared_bytes)


def given_registers(binary: Binary, registers: int) -> Binary:
    """`setmaxnreg` waits until the block has the registers that it asks for.

    The assembler gives fewer where it cannot keep a role to its share, and then the roles must
    share alike.
    """
    is_short = registers * binary.plan.block_threads < REGISTERS_IN_ALL
    if binary.plan.moves_registers and is_short and _SETMAXNREG.search(binary.text):
        return replace(binary, text=_SETMAXNREG.sub("", binary.text), cubin=b"")
    return binary


def program_counts(mapping: ThreadMapping) -> list[int]:
    """The numbers of programs that a block may have, from the most."""
    counts = [mapping.programs]
    while counts[-1] > 1 and counts[-1] * mapping.threads > WARP and not mapping.interleaved:
        counts.append(counts[-1] // 2)
    return counts


class Executable:
    def __init__(self, card: driver.Card, binary: Binary) -> None:
        self.card, self.binary = card, binary
        self._is_plain = binary.plan.parts == 1 and not binary.plan.persistent_blocks
        function, self.resources = _loaded(card, binary)
        self._function = ctypes.c_void_p.from_param(function)  # or each launch would convert it
        # A launch's buffer has a pointer to each argument, and then the arguments.
        fields = [*binary.parameters, *[f"{MAP_BYTES}s"] * len(binary.tensor_maps)]
        head = "P" * len(fields)
        self._offsets = [
            struct.calcsize("".join([head, *fields[:i], "0", x[-1]])) for i, x in enumerate(fields)
        ]
        self._layout = struct.Struct(head + "".join(fields))
        self._buffer_type = ctypes.c_char * self._layout.size
        self._programs_for = lru_cache(_REMEMBERED_GRIDS)(self._count_programs)
        self._config_for = lru_cache(_REMEMBERED_GRIDS)(self._configure)

    def bind(self, x: int, y: int, z: int, *words: float) -> Callable[[int], None]:
        """Gives a function of the stream, which any thread may call any number of times.

        Its attribute `calls` maps each stream so far to the driver's bare call, for the launcher.
        That call gives 0 if it launches. Otherwise the function retries, and raises the error.
        """
        buffer, maps = self._buffer_type(), self.binary.tensor_maps
        if not self._is_plain:
            (x, y, z), sizes = self.binary.plan.launch_of(x, y, z)
            words += sizes
        encodings = [encoded(self.card, box, box.stride(words)) for box in maps] if maps else ()
        pointers = map(ctypes.addressof(buffer).__add__, self._offsets)
        self._layout.pack_into(
            buffer, 0, *pointers, *words, self._programs_for(x, y, z), x, *encodings
        )
        launch, function = driver.raw("cuLaunchKernelEx"), self._function
        arguments = ctypes.byref(buffer)
        calls: dict[int, Callable[[], int]] = {}

        def start(stream: int) -> None:
            if not (call := calls.get(stream)):
                config = self._config_for(stream, x, y, z)
                call = calls[stream] = partial(launch, config, function, arguments, None)
            if call():
                # The driver refuses a thread that has no context, or that of another device.
                with self.card.current() as api:
                    checked((api.CUresult(call()),), f"launching {self.binary.name}")

        vars(start)["calls"] = calls
        return start

    def _count_programs(self, x: int, y: int, z: int) -> int:
        """Those in a block: fewer for a small grid, to reach more of the GPU."""
        if max(y, z) > MOST_BLOCKS_ON_LATER_AXES:
            limit = f"at most {MOST_BLOCKS_ON_LATER_AXES:,} programs along axes 1 and 2"
            raise LaunchError(f"a grid on a GPU has {limit}, not {(x, y, z)}")
        *larger, least = program_counts(self.binary.plan.mapping)
        wanted = self.card.multiprocessors * BLOCKS_TO_FILL_A_MULTIPROCESSOR
        return next((n for n in larger if n <= x and x * y * z >= n * wanted), least)

    def _configure(self, stream: int, x: int, y: int, z: int) -> bytes:
        binary, mapping = self.binary, self.binary.plan.mapping
        programs = self._programs_for(x, y, z)
        grid = min(-(-x // programs) * mapping.blocks, 2**32 - 1), y, z  # the driver may refuse it
        block = programs * mapping.threads // mapping.blocks + binary.plan.producer_threads, 1, 1
        attributes = ctypes.addressof(COOPERATIVE), binary.cooperative
        return _CONFIG.pack(*grid, *block, programs * binary.shared_bytes, stream, *attributes)
