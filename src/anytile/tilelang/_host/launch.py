"""One `T.Kernel`, as a kernel of the runtime."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence

from anytile import ir, passes, runtime
from anytile.caching import cached_property
from anytile.errors import CompileError, SharedMemoryError
from anytile.runtime.signatures import Origin
from anytile.tilelang import _lower as lower
from anytile.tilelang._host.arguments import BIT_TYPES, allocator
from anytile.tilelang._host.declared import Declared
from anytile.tilelang._host.fingerprints import Fingerprint, fingerprint_of
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Storage
from anytile.tilelang._language.builder import Pointer
from anytile.tilelang._language.dtypes import UINT8
from anytile.tilelang._language.expr import Symbol, expr
from anytile.tilelang._lower.memory import Place
from anytile.tilelang._lower.tile import Tile

_NO_FMAD = re.compile(r"-fmad\W+false")  # nvcc's flag, in a string or a list of them


class DeviceKernel:
    """`symbols` are the arrays and numbers that it uses, in the order that it takes them.

    A symbol that sizes a buffer on chip is fixed: each of its values gets its own code.
    """

    def __init__(
        self,
        name: str,
        launch: tree.Launch,
        parameters: Sequence[Symbol],
        configs: Mapping[object, object],
        compile_flags: object,
    ) -> None:
        flags = f"{configs.get('tl.device_compile_flags')} {compile_flags}"
        self._fuses = not _NO_FMAD.search(flags)
        self.launch = lower.resolve_races(launch, not configs.get("tl.disable_data_race_check"))
        lower.privatize_temporaries(self.launch.body)
        self.launch.has_fast_math = "-use_fast_math" in flags or bool(
            configs.get("tl.enable_fast_math")
        )
        used = tree.leaves(launch.body).union(*(x.leaves for x in launch.safe_values.values()))
        used.update(*(layout.symbols for layout in launch.layouts.values()))
        self._has_raw_tensors = any(isinstance(x, Storage) and x.address is not None for x in used)
        allocated = [s.storage for s in tree.walk(launch.body) if isinstance(s, tree.Allocate)]
        fixed = {x for storage in allocated for x in expr(storage.root._bits).leaves}
        pointers = (p for p in parameters if isinstance(p, Pointer))
        arrays = [p for p in pointers if p in used or (p.buffer and p.buffer.data in used)]
        numbers = [x for x in used | fixed if isinstance(x, Symbol) and not isinstance(x, Pointer)]
        self.symbols: list[Symbol] = [*arrays, *sorted(numbers, key=lambda x: x.number)]
        slots = [
            runtime.Slot(
                _name(x),
                constant=x in fixed,
                dtype=x.dtype._carrier,
                bit_types=BIT_TYPES,
                is_declared=isinstance(x, Pointer) and x.buffer is not None,
            )
            for x in self.symbols
        ]
        self.kernel = runtime.Kernel(name, slots, self._trace, fingerprint=self._fingerprint)
        self.kernel.origin = Origin(declared=Declared(self.symbols, launch))
        spills = runtime.Slot("spills"), runtime.Slot("spills_shared", constant=True)
        self._spilling = runtime.Kernel(name, [*slots, *spills], self._trace)
        self._bytes, self._spills_shared = lower.ScratchBytes(), False  # the most so far
        warps = -(-math.prod(axis.size for axis in launch.threads) // 32)
        hints = passes.Hints(1 << (warps - 1).bit_length(), launch.stages, launch.is_cooperative)
        is_forced = os.environ.get("ANYTILE_FORCE_SCRATCH") == "1"
        self.options = runtime.Options(hints, bool(configs.get("anytile.force_scratch", is_forced)))

    @cached_property
    def _tree_fingerprint(self) -> Fingerprint:
        return fingerprint_of(self.symbols, self.launch, self._fuses)

    def _fingerprint(self, constants: Sequence[object]) -> Fingerprint:
        return self._tree_fingerprint.with_constants(constants)

    def launch_spilling(
        self, grid: Sequence[int], args: Sequence[object], options: runtime.Options, stream: object
    ) -> None:
        """A slower launch, which leaves a GPU's shared memory to the buffers that asked for it.

        If those fit but leave the compiler too little, they go to global memory too.
        """

        def spills(blocks: int) -> object:
            size = max(self._bytes.spilled * blocks, 1)
            pointer = Pointer("spills")
            pointer.declare(Buffer(size, UINT8, Storage("global")))
            return allocator(pointer, {}, args, False)(args)

        def launch(sizes: Sequence[int]) -> None:
            extra = spills(math.prod(sizes)), self._spills_shared
            self._spilling.launch(sizes, [*args, *extra], options, stream)

        try:
            launch((0,))  # runs nothing, but makes `_bytes` enough for these arguments
            launch(grid)
        except SharedMemoryError as error:
            if self._spills_shared or not 0 < self._bytes.shared <= error.limit:
                raise
            self._spills_shared = True
            self.launch_spilling(grid, args, options, stream)

    def _trace(
        self, function: ir.Function, values: Sequence[object], options: runtime.Options
    ) -> None:
        with ir.building(function):
            ir.set_location(self.launch.location)
            known, places = self._arguments(values[: len(self.symbols)])
            extra = (x for x in values[len(self.symbols) :] if isinstance(x, runtime.ArrayValue))
            spills_to = next((lower.Spills(x.base, bool(values[-1])) for x in extra), None)
            groups = [p.group for p in function.parameters if p.dtype is ir.MEMORY]
            is_raw = self._has_raw_tensors or any(x.base is ir.ABSOLUTE for x in places.values())
            overlap = is_raw or len(set(groups)) < len(groups)
            try:
                size = self._build(known, places, overlap, bool(options.language), spills_to)
            except RecursionError:
                hint = "assign parts of long expressions to names, inside the kernel or a macro"
                message = "the kernel is nested too deeply"
                raise CompileError(message, ir.current_location(), hint) from None
        self._bytes = lower.ScratchBytes(*map(max, self._bytes, size))
        passes.remove_dead_code(function)
        if not function.is_checked:
            with ir.building(function):
                lower.merge_loads(function.body)
        ir.verify(passes.remove_dead_code(passes.contract(function, self._fuses)))

    def _build(
        self,
        known: Mapping[Symbol, Tile],
        places: Mapping[Storage, Place],
        overlap: bool,
        forces_scratch: bool,
        spills_to: lower.Spills | None,
    ) -> lower.ScratchBytes:
        if roles := lower.split_into_roles(self.launch):
            lower.vectorize_roles(self.launch, roles, known, places, overlap)
            return lower.ScratchBytes()
        launch = tree.with_bodies(self.launch, lower.synchronous)
        launch, variance = lower.schedule(launch, overlap, spills_to is not None)
        return lower.vectorize(launch, variance, known, places, forces_scratch, spills_to)

    def _arguments(
        self, values: Sequence[object]
    ) -> tuple[dict[Symbol, Tile], dict[Storage, Place]]:
        """Each symbol's value, and where each tensor is."""
        known, places = {}, {}
        for symbol, value in zip(self.symbols, values, strict=True):
            if isinstance(value, runtime.ArrayValue):
                known[symbol] = Tile(ir.address_of(value.base))
                place = Place(value.base)
            else:
                if not isinstance(value, ir.Value):
                    value = ir.constant(expr(value).value, symbol.dtype._carrier)
                known[symbol] = Tile(value)
                place = Place(ir.ABSOLUTE, known[symbol])
            if isinstance(symbol, Pointer) and symbol.buffer:
                places[symbol.buffer.data] = place
        return known, places

    def function(self) -> ir.Function:
        """The IR, for arrays that do not overlap. A symbol that sizes a buffer is shown as 1."""
        slots = self.kernel.slots
        kinds = [ir.MEMORY if isinstance(x, Pointer) else x.dtype._carrier for x in self.symbols]
        parameters = [ir.Parameter(slot.name, kinds[i], group=i) for i, slot in enumerate(slots)]
        function = ir.Function(self.kernel.name, parameters)
        values: list[object] = []
        for value, slot in zip(function.body.params, slots, strict=True):
            is_array = value.dtype is ir.MEMORY
            values.append(runtime.ArrayValue(value, ir.U8) if is_array else slot.constant or value)
        self._trace(function, values, self.options)
        return function


def _name(symbol: Symbol) -> str:
    return symbol.buffer.name if isinstance(symbol, Pointer) and symbol.buffer else symbol.name
