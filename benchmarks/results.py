"""What a benchmark run is asked to do, and what it finds. All times are in seconds."""

import dataclasses
import json
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path


class Suite(StrEnum):
    launch = "launch"
    triton = "triton"
    cutile = "cutile"
    tilelang = "tilelang"
    dots = "dots"
    serving = "serving"
    sweep = "sweep"


WORKLOADS = (Suite.triton, Suite.cutile, Suite.tilelang)


@dataclass(frozen=True)
class Job:
    """One of the measures in `measures.py`, under one compiler: "anytile" or "triton"."""

    measure: str
    compiler: str
    suites: tuple[str, ...]
    workloads: str
    device: str
    filter: str
    shrink: int
    timeout: float
    environment: dict[str, str] = field(default_factory=dict)
    shard: int = 0
    shards: int = 1
    done: tuple[str, ...] = ()


@dataclass
class Result:
    suite: str
    name: str
    bytes: int = 0
    flops: int = 0
    # By compiler.
    errors: dict[str, str] = field(default_factory=dict)
    # By who ran it: "anytile", "triton", "torch", "numpy" or "copy".
    seconds: dict[str, float] = field(default_factory=dict)
    one_thread: dict[str, float] = field(default_factory=dict)
    # By compiler with empty caches, and "disk" for anytile from its disk cache.
    first_call: dict[str, float] = field(default_factory=dict)
    # Peak bytes beyond the arguments, by how many times the case was shrunk.
    memory: dict[str, int] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return f"{self.suite} {self.name}"

    @property
    def error(self) -> str | None:
        return self.errors.get("anytile")

    def speedup(self, other: str) -> float | None:
        if "anytile" in self.seconds and other in self.seconds:
            return self.seconds[other] / self.seconds["anytile"]
        return None

    def gain(self, who: str) -> float | None:
        """How many times faster all threads are than one."""
        return self.one_thread[who] / self.seconds[who] if who in self.one_thread else None


@dataclass
class Run:
    device: str
    shrink: int = 1
    machine: str = ""
    triton_version: str = ""
    results: list[Result] = field(default_factory=list)

    @property
    def rival(self) -> str:
        """Whom the run is judged against: real Triton where it ran, and otherwise PyTorch."""
        return "triton" if any(r.speedup("triton") for r in self.results) else "torch"

    @property
    def title(self) -> str:
        triton = f", Triton {self.triton_version}" * bool(self.triton_version)
        return self.machine + triton + f", shrunk {self.shrink} times" * (self.shrink > 1)

    def of(self, *suites: str) -> list[Result]:
        return [result for suite in suites for result in self.results if result.suite == suite]

    def add(self, found: Result) -> None:
        """Joins what one job found with what the others did."""
        known = next((result for result in self.results if result.key == found.key), None)
        if known is None:
            self.results.append(found)
            return
        known.bytes, known.flops = max(known.bytes, found.bytes), max(known.flops, found.flops)
        for name, figures in vars(found).items():
            if isinstance(figures, dict):
                getattr(known, name).update(figures)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Run":
        saved = json.loads(path.read_text())
        return cls(**saved | {"results": [Result(**result) for result in saved["results"]]})
