"""Builds the code that queues a kernel through the CUDA driver. It follows `cuda/driver`."""

import struct
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from anytile import cuda, ir
from anytile.compiler import Artifact
from anytile.cuda.driver import executable, tensor_maps
from anytile.cuda.operations import TensorMap
from anytile.export.dispatch import ArrayArgument, Word, in_turn
from anytile.export.module import Module, address_of, call
from anytile.export.status import Status
from anytile.runtime.cache import remembered

V = ir.Value

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # a `CUfunction_attribute`
# On the stack: a handle that the driver gives, a `CUlaunchConfig`, and a tensor map's strides.
# The tensor maps, the arguments and the pointers to both come after those.
_HANDLE, _CONFIG, _STRIDES, _MAPS = 0, 64, 128, 192
_STREAM, _ATTRIBUTES, _ATTRIBUTE_COUNT = (_CONFIG + x for x in (32, 40, 48))


class _Code(NamedTuple):
    """Symbols."""

    loader: str  # a function that leaves a `CUfunction` for the current context on the stack
    maps: list[str]  # the sizes, box and element strides of each tensor map


def _status(result: V) -> V:
    return Status.OK.where(ir.equal(result, 0), result + Status.DRIVER.value)


def _driver(name: str, *arguments: ir.Operand) -> V:
    return call(name, ir.I32, *arguments)


class GpuLauncher:
    def __init__(self, module: Module, target: cuda.Target) -> None:
        self._module, self._target = module, target
        self._codes: dict[cuda.Binary, _Code] = {}
        self._cooperative = module.data(executable.COOPERATIVE.raw)
        self.stack_bytes = _MAPS

    def add(self, artifact: Artifact[cuda.Binary]) -> None:
        if (binary := artifact.binary) in self._codes:
            return
        module, maps = self._module, []
        for box in binary.tensor_maps:
            sizes, _, extents, *_ = tensor_maps.described(box)
            maps.append(module.data(struct.pack("<5Q10I", *sizes, *extents, *[1] * 5)))
        image, name = module.data(self._image(binary)), module.data(binary.name.encode() + b"\0")
        load = partial(_load, binary, module.data(8), image, name)
        loader = module.define(module.fresh("load"), [ir.I64], load)
        self._codes[binary] = _Code(loader, maps)
        needed = _MAPS + len(maps) * (tensor_maps.MAP_BYTES + 8) + 16 * len(binary.parameters)
        self.stack_bytes = max(self.stack_bytes, needed)

    def _image(self, binary: cuda.Binary) -> bytes:
        """Its cubin, or else PTX for the driver to assemble."""
        if binary.plan.moves_registers:
            binary = executable.given_registers(binary, self._target.measure(binary).registers)
        return self._target.assembled(binary, remembered).cubin or binary.text.encode() + b"\0"

    def zero(self, stream: V, array: ArrayArgument) -> V:
        def fill() -> list[V]:
            return [_status(_driver("cuMemsetD8Async", array.address, 0, array.size, stream))]

        return ir.if_(array.size > 0, fill, lambda: [Status.OK.constant])[0]

    def start(
        self,
        artifact: Artifact[cuda.Binary],
        room: V,
        stream: V,
        grid: Sequence[V],
        given: Sequence[Word],
    ) -> V:
        binary, plan, code = artifact.binary, artifact.binary.plan, self._codes[artifact.binary]
        words = [x.address if isinstance(x, ArrayArgument) else x for x in given]
        words += [ir.as_i64(0)] if artifact.reports else []  # with no log, an assertion faults
        x, y, z = grid[0] * plan.parts, grid[1], grid[2]
        if plan.persistent_blocks:
            is_grid = ir.cast(x, ir.F64) * ir.cast(y * z, ir.F64) <= ir.I32.highest
            words += [x, y, z]
            x, y, z = ir.minimum(x * y * z, plan.persistent_blocks), ir.as_i64(1), ir.as_i64(1)
            x += ir.remainder(x, plan.cluster_blocks)
        else:
            is_grid = ir.maximum(y, z) <= executable.MOST_BLOCKS_ON_LATER_AXES
            is_grid &= x <= ir.I32.highest
        programs, mapping = self._programs_in_block(plan, x, x * y * z), plan.mapping
        words += [programs, x]
        assert len(words) == len(binary.parameters)
        blocks = ir.minimum(
            ir.quotient(x + programs - 1, programs) * mapping.blocks, ir.U32.highest
        )
        threads = ir.quotient(programs * mapping.threads, mapping.blocks) + plan.producer_threads
        maps = [room + (_MAPS + i * tensor_maps.MAP_BYTES) for i in range(len(code.maps))]
        first_word = room + (_MAPS + len(maps) * tensor_maps.MAP_BYTES)
        pointers = first_word + 8 * len(words)

        def launch() -> V:
            places = [first_word + 8 * i for i in range(len(words))]
            for place, word in zip(places, words, strict=True):
                ir.write(place, 0, word if word.dtype.is_float else ir.as_i64(word))
            for i, place in enumerate([*places, *maps]):
                ir.write(pointers, 8 * i, place)
            shape: list[ir.Operand] = [blocks, y, z, threads, 1, 1, programs * binary.shared_bytes]
            for i, size in enumerate(shape):
                ir.write(room, _CONFIG + 4 * i, ir.cast(ir.as_i64(size), ir.U32))
            ir.write(room, _STREAM, stream)
            ir.write(room, _ATTRIBUTES, address_of(self._cooperative))
            ir.write(room, _ATTRIBUTE_COUNT, ir.constant(binary.cooperative, ir.U32))
            function = ir.read(room, _HANDLE, ir.I64, volatile=True)
            return _driver("cuLaunchKernelEx", room + _CONFIG, function, pointers, 0)

        def run() -> list[V]:
            described = zip(binary.tensor_maps, code.maps, maps, strict=True)
            encodings = [partial(_encode, room, words, *x) for x in described]
            return [_status(in_turn(partial(_driver, code.loader, room), *encodings, launch))]

        return ir.if_(is_grid, run, lambda: [Status.BAD_GRID.constant])[0]

    def _programs_in_block(self, plan: cuda.Plan, width: V, total: V) -> V:
        """The most that still reach all of the GPU."""
        counts = executable.program_counts(plan.mapping)
        wanted = self._target.arch.multiprocessors * executable.BLOCKS_TO_FILL_A_MULTIPROCESSOR
        programs = ir.as_i64(counts[-1])
        for count in reversed(counts[:-1]):
            programs = ir.select((width >= count) & (total >= count * wanted), count, programs)
        return programs


def _load(binary: cuda.Binary, slot: str, image: str, name: str, room: V) -> V:
    """The kernel is loaded once for all contexts. Threads that race to do so each load a copy."""
    kept, handle = address_of(slot), room + _HANDLE

    def given() -> V:
        return ir.read(handle, 0, ir.I64, volatile=True)

    def kernel() -> V:
        return ir.update("or", kept, ir.as_i64(0))

    def keep() -> V:
        ir.update("exchange", kept, given())
        return Status.OK.constant

    def load() -> list[V]:
        return [
            in_turn(
                lambda: _driver("cuLibraryLoadData", handle, address_of(image), *[0] * 6),
                lambda: _driver("cuLibraryGetKernel", handle, given(), address_of(name)),
                keep,
            )
        ]

    most = binary.shared_bytes * binary.plan.mapping.programs
    return in_turn(
        lambda: ir.if_(ir.equal(kernel(), 0), load, lambda: [Status.OK.constant])[0],
        lambda: _driver("cuKernelGetFunction", handle, kernel()),
        lambda: _driver("cuFuncSetAttribute", given(), _MAX_DYNAMIC_SHARED_SIZE_BYTES, most),
    )


def _encode(room: V, words: Sequence[V], box: TensorMap, symbol: str, place: V) -> V:
    it, table = tensor_maps.described(box), address_of(symbol)
    factor = 1 if box.parameter is None else words[box.parameter]
    for i, stride in enumerate([ir.as_i64(factor) * box.scale, *map(ir.as_i64, it.later_strides)]):
        ir.write(room, _STRIDES + 8 * i, stride)
    arrays = table, room + _STRIDES, table + 40, table + 60
    return _driver("cuTensorMapEncodeTiled", place, it.data_type, 5, 0, *arrays, *it.options)
