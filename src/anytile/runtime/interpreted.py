"""The interpreter in a target's place. It runs the IR as traced, with no pass before it."""

import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from anytile import ir
from anytile.errors import CompileError, OutOfBoundsError, OutOfBoundsWarning
from anytile.interpreter import Interpreter, Region

_HOW_TO_STOP = "run the program with ANYTILE_INTERPRET=1 or TRITON_INTERPRET=1"


def arguments_in(function: ir.Function, words: Iterable[Any]) -> list[Any]:
    """A launch's words on the host, with those of each array gathered into a `Region`."""
    pending = iter(words)
    return [
        Region(*[next(pending) for _ in Region._fields])
        if parameter.dtype is ir.MEMORY
        else next(pending)
        for parameter in function.parameters
    ]


class InterpretedTarget:
    def bind(self, function: ir.Function, *words: int) -> Callable[[int], None]:
        return lambda stream: self._launch(function, *words)

    def _launch(self, function: ir.Function, x: int, y: int, z: int, *words: int) -> None:
        interpreter = Interpreter()
        try:
            interpreter.launch(function, (x, y, z), arguments_in(function, words))
        finally:
            interpreter.flush()
        for op in dict.fromkeys(interpreter.strays):
            if op.name != "load":
                raise OutOfBoundsError("this writes outside its array", op.location)
            warnings.warn(f"{op.location}: this reads outside its array", OutOfBoundsWarning, 2)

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
