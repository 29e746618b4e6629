"""Adds to the thread interpreter warp roles. All but the first run as far ahead as they can.

Their paths depend on nothing that the first does, so their steps are listed beforehand. The steps
are then taken between those of the first role, until one has to wait.
"""

import contextlib
from collections import deque

from anytile import ir
from anytile.cuda.simulator.threads import Exit, Hazard
from anytile.cuda.simulator.tma import TmaInterpreter
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.interpreter.casts import Array
from anytile.interpreter.program import Arrays

Steps = deque[tuple[ir.Op, Arrays]]

_STEPS = (
    *("mbarrier_wait", "mbarrier_expect_tx", "mbarrier_arrive", "mbarrier_arrive_in_cluster"),
    *("tma_load_box", "tma_multicast_box", "roles_barrier"),
)
_MEETINGS = ("thread_barrier", "roles_barrier", "mbarrier_wait")
_BEFORE_TURNS: dict[str, list[str | None]] = {
    "first_turn": [None],
    "await_turn": ["first_turn", "pass_turn"],
    "pass_turn": ["await_turn"],
}


class RoleInterpreter(TmaInterpreter):
    def __init__(self, mapping: ThreadMapping, shared_bytes: int, checks_bounds: bool) -> None:
        super().__init__(mapping, shared_bytes, checks_bounds)
        self.others: list[Steps] = []
        self.listing: Steps | None = None
        self.turn: str | None = None  # the last operation on the warpgroups' turns

    @ir.rule("roles")
    def run_roles(self, op: ir.Op) -> None:
        if self.listing is not None:  # roles within a role
            return self._list(op.regions)
        self.turn = None
        self._list(op.regions[1:])
        self.run_ahead()
        with contextlib.suppress(Exit):
            self.block(op.regions[0])
        for steps in filter(None, self.others):
            raise Hazard(f"a role would wait for ever at {steps[0][0]}")
        self.others = []

    def _list(self, regions: tuple[ir.Block, ...]) -> None:
        outer = self.listing
        for region in regions:
            self.listing = deque()
            with contextlib.suppress(Exit):
                self.block(region)
            if not any(op.name == "roles" for op in region.ops):
                self.others.append(self.listing)
        self.listing = outer

    def execute(self, op: ir.Op, operands: Arrays) -> Arrays:
        if self.turn == "await_turn" and op.name in _MEETINGS:
            raise Hazard(f"{op} may wait for a warpgroup that waits for its turn")
        if op.name not in _STEPS:
            return super().execute(op, operands)
        if self.listing is not None:
            self.listing.append((op, operands))
            return ()
        super().execute(op, operands)
        self.run_ahead()
        return ()

    @ir.rule("roles_barrier")
    def run_roles_barrier(self, op: ir.Op) -> None:
        for steps in self.others:
            if not steps or steps.popleft()[0].attrs != op.attrs:
                raise Hazard(f"{op} would wait for ever for another role")
        self._settle()

    @ir.rule(*_BEFORE_TURNS)
    def run_turn(self, op: ir.Op) -> None:
        if self.turn not in _BEFORE_TURNS[op.name]:
            raise Hazard(f"{op} is out of turn")
        self.turn = op.name

    def run_ahead(self) -> None:
        for steps in self.others:
            while steps and not self._is_blocked(*steps[0]):
                super().execute(*steps.popleft())

    def _is_blocked(self, op: ir.Op, operands: Arrays) -> bool:
        is_waiting = op.name == "mbarrier_wait" and self.must_wait(op, *operands)
        return is_waiting or op.name == "roles_barrier"

    def run_elect(self, op: ir.Op, is_chosen: Array) -> Arrays:
        """A role that is listed is one warp."""
        return super().run_elect(op, is_chosen) if self.listing is None else [is_chosen]
