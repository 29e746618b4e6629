"""Launches in the interpreter, which runs the IR as traced, but for its warp roles."""

import os

from anytile import ir, passes
from anytile.errors import CompileError
from anytile.interpreter import Interpreter, arguments_in, report_out_of_bounds
from anytile.runtime.backends import Device, DeviceKind
from anytile.runtime.context import Mode, Start

_HOW_TO_STOP = "run the program with ANYTILE_INTERPRET=1 or TRITON_INTERPRET=1"


def bind_interpreted(function: ir.Function, x: int, y: int, z: int, *words: int) -> Start:
    function = passes.take_turns(function)

    def start(stream: int) -> None:
        interpreter = Interpreter()
        try:
            interpreter.launch(function, (x, y, z), arguments_in(function, words))
        finally:
            interpreter.flush()
        report_out_of_bounds(interpreter.out_of_bounds, interpreter.exceeded)

    return start


def is_interpreted(function: ir.Function, device: Device, mode: Mode) -> bool:
    """Only the interpreter can stop at a breakpoint."""
    if device.kind is DeviceKind.CPU and mode is Mode.INTERPRETER:
        return True
    if not (stop := next((op for op in function.body.walk() if op.name == "breakpoint"), None)):
        return False
    if mode is Mode.CHECKER:
        raise CompileError("the checker cannot stop at a breakpoint", stop.location, _HOW_TO_STOP)
    if device.kind is not DeviceKind.CPU:
        hint = f"{_HOW_TO_STOP}, and hide the GPU from `anytile run` with CUDA_VISIBLE_DEVICES="
        raise CompileError("a kernel on a GPU cannot stop at a breakpoint", stop.location, hint)
    if os.environ.get("TRITON_INTERPRET", "").lower() not in ("1", "true", "on", "yes", "y"):
        message = "a compiled kernel cannot stop at a breakpoint"
        raise CompileError(message, stop.location, _HOW_TO_STOP)
    return True
