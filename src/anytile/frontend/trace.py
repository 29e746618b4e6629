"""The state shared by all the calls that make up one kernel."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from anytile.frontend.control import ControlFlow
from anytile.frontend.guards import NO_GUARDS, Guards
from anytile.frontend.policy import BasePolicy
from anytile.frontend.recorder import Recorder

if TYPE_CHECKING:
    from anytile.check.portability import Watcher

MAX_UNROLL = 1 << 16
MAX_CALLS = 1 << 16
MAX_CALL_DEPTH = 128
# Reaching those totals takes many seconds, so what is plainly on its way there is refused sooner.
UNQUESTIONED_UNROLL = 1 << 11  # past this, the lengths of the open loops are multiplied
SHALLOW_CALL_DEPTH = 8
MAX_DEEP_CALLS = 1 << 12
PYTHON_FRAMES = 32 * MAX_CALL_DEPTH  # what evaluating that many calls takes


class Call(Protocol):
    @property
    def variables(self) -> Mapping[str, object]: ...


@dataclass
class Trace:
    policy: BasePolicy
    evaluator: type[ControlFlow]
    watcher: "Watcher | None" = None  # sees each node, while portability is being checked
    open_calls: list[Call] = field(default_factory=list)
    # Those calls' variables, as they were when the innermost open device loop or branch began.
    outer_variables: Sequence[Mapping[str, object]] = ()
    # By id, the objects that may or may not be one another, as the device decides.
    entangled: dict[int, object] = field(default_factory=dict)
    calls: int = 0
    deep_calls: int = 0
    unrolled: int = 0
    open_iterations: int = 1  # the product of the lengths of the unrolled loops that are open
    recorder: Recorder = field(default_factory=Recorder)
    guards: Guards = NO_GUARDS  # once it is finished. Its IR is stale when they no longer hold.

    def __post_init__(self) -> None:
        self.policy.recorder = self.recorder

    def finish(self) -> None:
        self.guards = self.recorder.finish()


current_trace: ContextVar[Trace | None] = ContextVar("current_trace", default=None)
