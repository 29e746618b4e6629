"""The interpreter in a target's place. It runs the IR as traced, with no pass before it."""

import os
from collections.abc import Callable
from typing import Any

from anytile import ir
from anytile.errors import CompileError
from anytile.interpreter import Interpreter, arguments_in, report_out_of_bounds

_HOW_TO_STOP = "run the program with ANYTILE_INTERPRET=1 or TRITON_INTERPRET=1"


class InterpretedTarget:
    def bind(self, function: ir.Function, *words: int) -> Callable[[int], None]:
        return lambda stream: self._launch(function, *words)

    def _launch(self, function: ir.Function, x: int, y: int, z: int, *words: int) -> None:
        interpreter = Interpreter()
        try:
            interpreter.launch(function, (x, y, z), arguments_in(function, words))
        finally:
            interpreter.flush()
        report_out_of_bounds(interpreter.out_of_bounds, interpreter.exceeded)

    def synchronize(self, stream: int) -> None:
        """A launch has ended when it returns."""


def target_that_stops(stop: ir.Op, target: Any, is_checked: bool) -> InterpretedTarget:
    """For a kernel that has a breakpoint, in place of `target`."""
    if is_checked:
        raise CompileError("the checker cannot stop at a breakpoint", stop.location, _HOW_TO_STOP)
    if isinstance(target, InterpretedTarget):
        return target
    if target.array_words == 1:  # it is a GPU's
        hint = f"{_HOW_TO_STOP}, and hide the GPU from `anytile run` with CUDA_VISIBLE_DEVICES="
        raise CompileError("a kernel on a GPU cannot stop at a breakpoint", stop.location, hint)
    if os.environ.get("TRITON_INTERPRET", "").lower() not in ("1", "true", "on", "yes", "y"):
        message = "a compiled kernel cannot stop at a breakpoint"
        raise CompileError(message, stop.location, _HOW_TO_STOP)
    return InterpretedTarget()
