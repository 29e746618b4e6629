"""One `T.Kernel`, as a kernel of the runtime."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from anytile import ir, passes, runtime
from anytile.errors import CompileError, LaunchError
from anytile.tilelang import _lower as lower
from anytile.tilelang import _tree as tree
from anytile.tilelang._arguments import BIT_TYPES
from anytile.tilelang._builder import Pointer
from anytile.tilelang._expr import Expr, Symbol
from anytile.tilelang._lower.memory import Place
from anytile.tilelang._lower.tile import Tile


class DeviceKernel:
    """`symbols` are the arrays and numbers that it uses, in the order that it takes them."""

    def __init__(
        self,
        name: str,
        launch: tree.Launch,
        parameters: Sequence[Symbol],
        configs: Mapping[Any, Any],
    ) -> None:
        refuses_races = not configs.get("tl.disable_data_race_check")
        self.launch = lower.resolve_races(launch, refuses_races)
        used = tree.leaves(launch.body)
        allocated = [s.storage for s in tree.walk(launch.body) if isinstance(s, tree.Allocate)]
        sizes = [n for x in allocated for n in x.root.shape if isinstance(n, Expr)]
        fixed = {symbol for size in sizes for symbol in size.leaves}  # they size a buffer
        used.update(*(value.leaves for value in launch.safe_values.values()))
        arrays = [
            p
            for p in parameters
            if isinstance(p, Pointer) and (p in used or (p.buffer and p.buffer.data in used))
        ]
        numbers = [x for x in used | fixed if isinstance(x, Symbol) and not isinstance(x, Pointer)]
        self.symbols: list[Symbol] = [*arrays, *sorted(numbers, key=lambda x: x.number)]
        self._slots = [
            runtime.Slot(_name(x), constant=x in fixed, dtype=x.dtype._carrier, bit_types=BIT_TYPES)
            for x in self.symbols
        ]
        self.kernel = runtime.Kernel(name, self._slots, self._trace)
        warps = -(-math.prod(axis.size for axis in launch.threads) // 32)
        hints = passes.Hints(1 << (warps - 1).bit_length(), launch.stages, launch.is_cooperative)
        forced = configs.get(
            "anytile.force_scratch", os.environ.get("ANYTILE_FORCE_SCRATCH") == "1"
        )
        self.options = runtime.Options(hints, bool(forced))

    def _trace(self, function: ir.Function, values: Sequence[Any], options: Any) -> runtime.Reads:
        known, places = {}, {}
        groups = [p.group for p in function.parameters if p.dtype is ir.MEMORY]
        overlaps = len(set(groups)) < len(groups)
        overlaps |= any(
            getattr(x, "address", None) is not None for x in tree.leaves(self.launch.body)
        )
        with ir.building(function):
            ir.set_location(self.launch.location)
            for symbol, value in zip(self.symbols, values, strict=True):
                if isinstance(symbol, Pointer) and isinstance(value, runtime.ArrayValue):
                    place = Place(value.base)
                    value = ir.emit("address", [value.base], [(ir.I64, ())]).result
                elif not isinstance(value, ir.Value | int):
                    raise LaunchError(
                        f"argument `{_name(symbol)}` must be a number of {symbol.dtype}"
                    )
                else:
                    value = (
                        ir.constant(value, symbol.dtype._carrier)
                        if isinstance(value, int)
                        else value
                    )
                    place, overlaps = (
                        Place(ir.ABSOLUTE, Tile(value)),
                        overlaps or isinstance(symbol, Pointer),
                    )
                known[symbol] = Tile(value)
                if isinstance(symbol, Pointer) and symbol.buffer:
                    places[symbol.buffer.data] = place
            try:
                lower.vectorize(
                    *lower.schedule(self.launch, overlaps), known, places, options.language
                )
            except RecursionError:
                hint = "assign parts of long expressions to names, inside the kernel or a macro"
                raise CompileError(
                    "the kernel is nested too deeply", ir.current_location(), hint
                ) from None
        ir.verify(passes.remove_dead_code(function))
        return ()

    def function(self) -> ir.Function:
        """The IR, for arrays that do not overlap and with nothing known of the numbers."""
        parameters = [
            ir.Parameter(
                slot.name, ir.MEMORY if isinstance(x, Pointer) else x.dtype._carrier, group=i
            )
            for i, (x, slot) in enumerate(zip(self.symbols, self._slots, strict=True))
        ]
        function = ir.Function(self.kernel.name, parameters)
        values = [
            runtime.ArrayValue(value, ir.U8)
            if value.dtype is ir.MEMORY
            else 1
            if slot.constant
            else value
            for value, slot in zip(function.body.params, self._slots, strict=True)
        ]
        self._trace(function, values, self.options)
        return function


def _name(symbol: Symbol) -> str:
    return symbol.buffer.name if isinstance(symbol, Pointer) and symbol.buffer else symbol.name
