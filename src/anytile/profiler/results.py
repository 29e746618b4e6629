"""What a profile says, as plain data. None stands for what was not measured."""

from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from anytile.profiler.pictures import Picture

Place = tuple[str, int]  # a file and a line


@dataclass
class Access:
    """A load, store or atomic, in one launch."""

    kind: str
    array: str
    lanes: int  # of its tile
    in_loop: bool
    bytes: int
    live: float  # the share of its lanes that the mask leaves
    # The share that it uses of the memory it touches: of cache lines, or on a GPU of sectors.
    use: float | None


@dataclass
class Line:
    file: str
    line: int
    source: str
    time_share: float | None = None  # on a CPU
    bytes: int = 0
    operations: int = 0
    accesses: list[Access] = field(default_factory=list)
    slow_operations: dict[str, int] = field(default_factory=dict)  # by their kind
    access_width: str | None = None  # on a GPU, as is the next
    sectors_wasted: int | None = None


@dataclass
class Occupancy:
    """What a GPU's kernel takes of an SM. Without a card or ptxas, its registers are unknown."""

    threads: int  # of a block
    shared_bytes: int  # of a block
    registers: int | None
    spill_bytes: int | None
    blocks_per_sm: int
    share: float  # of the threads that an SM can hold
    limited_by: str


@dataclass
class Kernel:
    """One variant. `calls` and `seconds` are totals; the rest is for one launch of `grid`."""

    name: str
    file: str
    line: int
    source: list[str]  # of its definition, which starts at `line`
    constants: dict[str, str]
    target: str
    calls: int
    seconds: float | None
    grid: tuple[int, ...]
    blocks: int  # how many pieces of work the grid is, for so many processors
    processors: int
    seconds_per_call: float | None = None
    samples: int = 0
    bytes_accessed: int | None = None
    bytes: int | None = None  # as above, but an array is read and written at most once
    operations: int | None = None
    peak_bytes_per_second: float | None = None
    peak_operations_per_second: float | None = None
    memory_share: float | None = None
    arithmetic_share: float | None = None
    occupancy: Occupancy | None = None
    lines: list[Line] = field(default_factory=list)  # the costliest first
    gaps: list[str] = field(default_factory=list)  # why a figure is missing
    pictures: list[Picture] = field(default_factory=list)


class Advice(NamedTuple):
    kernel: str
    file: str
    line: int
    text: str


@dataclass
class Profile:
    kernels: list[Kernel]  # the costliest first
    advice: list[Advice]

    def as_json(self) -> dict[str, object]:
        kernels = [asdict(replace(x, pictures=[])) for x in self.kernels]
        for kernel in kernels:
            del kernel["pictures"], kernel["source"]
        return {"kernels": kernels, "advice": [x._asdict() for x in self.advice]}
