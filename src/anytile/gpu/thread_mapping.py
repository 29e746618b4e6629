"""The threads that run one program, and how several such teams share a block."""

from collections.abc import Sequence
from dataclasses import dataclass

from anytile import ir
from anytile.gpu.layouts.linear import log2
from anytile.ir.threads import WARP

MAX_THREADS = 1024


@dataclass(frozen=True)
class ThreadMapping:
    """A block runs up to `programs` neighbours along axis 0 of the grid; the launch says how many.

    Usually a team is consecutive threads. In an `interleaved` block, which is always full,
    consecutive threads belong to consecutive programs. A team of several `blocks` is a cluster,
    in which each block has a whole copy of shared memory. After a block's teams come its `helpers`:
    the threads of the producer's warpgroup, if it has one.
    """

    threads: int
    programs: int = 1
    interleaved: bool = False
    blocks: int = 1
    helpers: int = 0

    @property
    def block_threads(self) -> int:
        return self.threads * self.programs // self.blocks + self.helpers

    @property
    def spacing(self) -> int:
        """The distance between the threads of a team."""
        return self.programs if self.interleaved else 1

    @property
    def thread_bits(self) -> int:
        return log2(self.threads)

    @property
    def lane_bits(self) -> int:
        """How many of the low bits of a member's number keep it within its warp."""
        return min(self.thread_bits, log2(WARP // self.spacing))

    @property
    def shares_warp(self) -> bool:
        """Whether a warp holds threads of other programs too."""
        return self.lane_bits < log2(WARP)

    @property
    def reach(self) -> str:
        """The least group of threads that the hardware can synchronise and that holds a team."""
        if self.blocks > 1:
            return "cluster"
        return "block" if self.lane_bits < self.thread_bits else "warp"

    def local_id(self) -> ir.Value:
        """Builds the thread's number within its team."""
        return (thread_index() >> log2(self.spacing)) & (self.threads - 1)

    def slot(self) -> ir.Value:
        """Builds the number of the thread's team within its block."""
        if self.interleaved or self.programs == 1:
            return thread_index() & (self.programs - 1)
        return thread_index() >> self.thread_bits

    def allocate(self, size: int) -> ir.Value:
        """Builds the address of a new buffer in shared memory."""
        return ir.emit("shared_buffer", [self.slot()], [(ir.U32, ())], bytes=size).result

    def spread(self, images: Sequence[int]) -> ir.Value:
        """Builds the image of the member's number, whose bit i goes to `images[i]`."""
        return linear_map(self.local_id(), images)

    def has_bit(self, position: int) -> ir.Value:
        return ir.not_equal(self.local_id() & (1 << position), 0)

    def is_first_among(self, mask: int) -> ir.Value:
        return ir.equal(self.local_id() & mask, 0)

    def first_lane_among(self, mask: int) -> ir.Value:
        return thread_index() & (WARP - 1 & ~(mask * self.spacing))

    def lane_of(self, local_id: ir.Value) -> ir.Value:
        """Builds the lane of a member of this team that is in this warp."""
        own = ((1 << self.lane_bits) - 1) * self.spacing
        return (thread_index() & (WARP - 1 & ~own)) | (local_id << log2(self.spacing))


def thread_index() -> ir.Value:
    return ir.emit("thread_index", (), [(ir.U32, ())]).result


def linear_map(number: ir.Value, images: Sequence[int]) -> ir.Value:
    """Builds `layout.apply(images, number)`, moving together the bits that go the same distance."""
    masks: dict[int, int] = {}
    for position, image in enumerate(images):
        for target in range(image.bit_length()):
            if image >> target & 1:
                masks[target - position] = masks.get(target - position, 0) | 1 << position
    result: ir.Value = ir.constant(0, number.dtype)
    for distance, mask in masks.items():
        result ^= (number & mask) << distance if distance >= 0 else (number & mask) >> -distance
    return result
