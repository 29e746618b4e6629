"""The state shared by all the calls that make up one kernel."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from anytile.frontend.policy import Policy

MAX_UNROLL = 1 << 16
MAX_CALL_DEPTH = 128
PYTHON_FRAMES = 32 * MAX_CALL_DEPTH  # what evaluating that many calls takes


@dataclass
class Trace:
    policy: Policy
    evaluator: type | None = None  # a language's own subclass of `Evaluator`
    depth: int = 0
    unrolled: int = 0
    # Each global or closure variable that was read, as (namespace, name, value). The IR is stale
    # once a namespace no longer holds that value.
    reads: dict[tuple[int, str], tuple[Mapping[str, Any], str, Any]] = field(default_factory=dict)


current_trace: ContextVar[Trace | None] = ContextVar("current_trace", default=None)
