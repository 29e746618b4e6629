"""Adds to the thread interpreter a producer warp, which always runs as far ahead as it can.

Its path depends on nothing that the team does, so its steps are listed first. They are then taken
between the team's, until one has to wait.
"""

import contextlib
from collections import deque
from typing import Any

from anytile import ir
from anytile.cuda.simulator.threads import Exit, Hazard
from anytile.cuda.simulator.tma import BoxInterpreter
from anytile.interpreter.program import Arrays

_STEPS = ("gate_wait", "gate_expect", "copy_box", "synchronize")


class ProducerInterpreter(BoxInterpreter):
    def __init__(self, producer: ir.Function | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.producer = producer
        self.steps: deque[tuple[ir.Op, Arrays]] = deque()
        self.is_listing = False

    def run_program(self, function: ir.Function) -> None:
        if self.producer:
            self.is_listing = True
            with contextlib.suppress(Exit):
                super().run_program(self.producer)
            self.is_listing = False
            self._run_ahead()
        try:
            super().run_program(function)
        except Exit:
            self._expect_no_steps()
            raise
        self._expect_no_steps()

    def _expect_no_steps(self) -> None:
        if self.steps:
            raise Hazard(f"the producer would wait for ever at {self.steps[0][0]}")

    def execute(self, op: ir.Op, operands: Arrays) -> Arrays:
        if not self.producer or not (op.name in _STEPS or op.name == "gate_arrive"):
            return super().execute(op, operands)
        if self.is_listing:
            self.steps.append((op, operands))
            return ()
        if op.attrs.get("with_producer") and not (
            self.steps and self.steps.popleft()[0].name == op.name
        ):
            raise Hazard(f"{op} would wait for ever for the producer")
        super().execute(op, operands)
        self._run_ahead()
        return ()

    def _run_ahead(self) -> None:
        while self.steps and not self._must_wait(*self.steps[0]):
            super().execute(*self.steps.popleft())

    def _must_wait(self, op: ir.Op, operands: Arrays) -> bool:
        return op.name == "synchronize" or (op.name == "gate_wait" and self.is_shut(op, *operands))

    def run_elect(self, op: ir.Op, is_chosen: Any) -> Arrays:
        """The producer is one warp."""
        return [is_chosen] if self.is_listing else super().run_elect(op, is_chosen)
