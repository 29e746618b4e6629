"""The interpreter in a target's place. It runs the IR as traced, with no pass before it."""

import sys
import warnings
from collections.abc import Callable

from anytile import ir
from anytile.errors import OutOfBoundsError, OutOfBoundsWarning
from anytile.interpreter import Interpreter, Region


class InterpretedTarget:
    def bind(self, function: ir.Function, *words: int) -> Callable[[int], None]:
        return lambda stream: self._launch(function, *words)

    def _launch(self, function: ir.Function, x: int, y: int, z: int, *words: int) -> None:
        pending = iter(words)
        arguments = [
            Region(*[next(pending) for _ in Region._fields])  # type: ignore[arg-type]
            if parameter.dtype is ir.MEMORY
            else next(pending)
            for parameter in function.parameters
        ]
        interpreter = Interpreter()
        try:
            interpreter.launch(function, (x, y, z), arguments)
        finally:
            sys.stdout.write("".join(interpreter.printed))
        for op in dict.fromkeys(interpreter.strays):
            if op.name != "load":
                raise OutOfBoundsError("this writes outside its array", op.location)
            warnings.warn(f"{op.location}: this reads outside its array", OutOfBoundsWarning, 2)

    def synchronize(self, stream: int) -> None:
        """A launch has ended when it returns."""
