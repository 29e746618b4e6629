"""Keeps `torch.compile` from tracing into this compiler: it breaks its graph at a launch.

A warm launch spares itself these calls unless "torch._dynamo" is in `sys.modules`.
"""

import sys
from collections.abc import Callable


def is_watched_by_dynamo() -> bool:
    torch = sys.modules["torch"]
    # After a break this runs untraced, but Dynamo is still waiting for the next frame.
    frames = torch._C._dynamo.eval_frame
    return bool(torch.compiler.is_dynamo_compiling() or frames.get_eval_frame_callback())


def hidden_from_dynamo(launch: Callable[..., object]) -> Callable[..., object]:
    return sys.modules["torch"].compiler.disable(launch)
