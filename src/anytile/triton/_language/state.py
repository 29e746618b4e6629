"""What the language's functions need to know of the launch whose kernel is being traced."""

from dataclasses import dataclass

from anytile import frontend


@dataclass(eq=False)
class LaunchState:
    debug: bool = False
    num_warps: int = 1
    has_untranslated_ptx: bool = False


def launch_state() -> LaunchState:
    trace = frontend.current_trace.get()
    return trace.policy if trace and isinstance(trace.policy, LaunchState) else LaunchState()
