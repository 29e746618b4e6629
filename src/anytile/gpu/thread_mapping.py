"""The threads that run one program, and how several programs share a block."""

from collections.abc import Sequence
from dataclasses import dataclass

from anytile import ir
from anytile.gpu.linear_layout import Layout, log2
from anytile.gpu.thread_ir import WARP, Among, thread_index

MAX_THREADS = 1024  # of a block
MAX_BLOCKS = 8  # of a cluster


@dataclass(frozen=True)
class ThreadMapping:
    """A block runs up to `programs` neighbours along axis 0 of the grid; the launch says how many.

    Usually a program's `threads` are consecutive. In an `interleaved` block, which is always full,
    consecutive threads belong to consecutive programs. A program of several `blocks` is a cluster,
    in which each block has a whole copy of shared memory.
    """

    threads: int
    programs: int = 1
    interleaved: bool = False
    blocks: int = 1

    @property
    def block_threads(self) -> int:
        return self.threads * self.programs // self.blocks

    @property
    def is_valid(self) -> bool:
        """Threads are told apart by bits, and a warp lies within one block."""
        are_powers = all(x.bit_count() == 1 for x in (self.threads, self.programs, self.blocks))
        if not are_powers or self.spacing > WARP or not 0 < self.block_threads <= MAX_THREADS:
            return False
        return self.blocks == 1 or (
            self.blocks <= MAX_BLOCKS and self.programs == 1 and self.block_threads >= WARP
        )

    @property
    def scalar_layout(self) -> Layout:
        """Every thread holds a copy."""
        return Layout((), (0,) * self.thread_bits)

    @property
    def spacing(self) -> int:
        """The distance between the threads of a program."""
        return self.programs if self.interleaved else 1

    @property
    def thread_bits(self) -> int:
        return log2(self.threads)

    @property
    def lane_bits(self) -> int:
        """How many of the low bits of a thread's local id keep it within its warp."""
        return min(self.thread_bits, log2(WARP // self.spacing))

    @property
    def shares_warp(self) -> bool:
        """Whether a warp holds threads of other programs too."""
        return self.lane_bits < log2(WARP)

    @property
    def barrier_scope(self) -> Among:
        """The least group of threads that the hardware can synchronise and that holds a program."""
        if self.blocks > 1:
            return Among.CLUSTER
        return Among.BLOCK if self.lane_bits < self.thread_bits else Among.WARP

    def local_id(self) -> ir.Value:
        """Builds the thread's number within its program."""
        return (thread_index() >> log2(self.spacing)) & (self.threads - 1)

    def program_in_block(self) -> ir.Value:
        """Builds the number of the thread's program within its block."""
        if self.interleaved or self.programs == 1:
            return thread_index() & (self.programs - 1)
        return thread_index() >> self.thread_bits

    def allocate(self, size: int) -> ir.Value:
        """Builds the address of a new buffer in shared memory."""
        return ir.emit(
            "shared_address", [self.program_in_block()], [(ir.U32, ())], bytes=size
        ).result

    def spread(self, images: Sequence[int]) -> ir.Value:
        """Builds the image of the local id, whose bit i goes to `images[i]`."""
        return linear_map(self.local_id(), images)

    def has_bit(self, position: int) -> ir.Value:
        return ir.not_equal(self.local_id() & (1 << position), 0)

    def is_first_among(self, mask: int) -> ir.Value:
        return ir.equal(self.local_id() & mask, 0)

    def first_lane_among(self, mask: int) -> ir.Value:
        return thread_index() & (WARP - 1 & ~(mask * self.spacing))

    def lane_of(self, local_id: ir.Value) -> ir.Value:
        """Builds the lane of a thread of this program that is in this warp."""
        own = ((1 << self.lane_bits) - 1) * self.spacing
        return (thread_index() & (WARP - 1 & ~own)) | (local_id << log2(self.spacing))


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
