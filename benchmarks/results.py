"""What a benchmark run is asked to do, and what it finds. All times are in seconds."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Job:
    """One language's cases under one compiler, "anytile" or "triton"."""

    compiler: str
    language: str
    workloads: str
    device: str | None
    filter: str
    shrink: int
    timed: bool
    timeout: float
    done: tuple[str, ...] = ()


@dataclass
class Result:
    language: str
    name: str
    bytes: int = 0
    flops: int = 0
    error: str | None = None
    # By who ran it: "anytile", "triton", "torch" or "copy".
    seconds: dict[str, float] = field(default_factory=dict)
    first_call: dict[str, float] = field(default_factory=dict)

    def speedup(self, other: str) -> float | None:
        if "anytile" in self.seconds and other in self.seconds:
            return self.seconds[other] / self.seconds["anytile"]
        return None


@dataclass
class Run:
    shrink: int
    device: str | None = None
    machine: str = ""
    results: list[Result] = field(default_factory=list)


# The case that measures a launch, with a kernel that has next to no work.
TINY_LAUNCH = "tiny launch"
