"""What an exported function returns."""

from enum import IntEnum

from anytile import ir


class Status(IntEnum):
    """Of the reasons why a variant does not suit a call, a later one means that it came nearer."""

    OK = 0
    BAD_GRID = 1
    BAD_CONSTANT = 2
    BAD_SIZE = 3
    MISALIGNED = 4
    OVERLAP = 5
    OUT_OF_BOUNDS_READ = 6
    OUT_OF_BOUNDS_WRITE = 7
    ASSERTION_FAILED = 8
    OUT_OF_MEMORY = 9
    NO_AMX = 10
    DRIVER = 1000

    @property
    def constant(self) -> ir.Value:
        return ir.constant(self.value, ir.I32)

    def where(self, condition: ir.Value, otherwise: ir.Value) -> ir.Value:
        return ir.select(condition, self.constant, otherwise)


MEANINGS = {
    Status.OK: "The kernel has run, or on a GPU has been queued.",
    Status.BAD_GRID: "The grid is negative, too large for the device, or not as the kernel says.",
    Status.BAD_CONSTANT: "No variant was compiled for these constants.",
    Status.BAD_SIZE: "No variant is right for these integers, or for arrays this small.",
    Status.MISALIGNED: "A pointer is null, or less aligned than its variant needs.",
    Status.OVERLAP: "Arrays overlap in another way than in any exported launch.",
    Status.OUT_OF_BOUNDS_READ: "The kernel ran, and read zeros from outside an array.",
    Status.OUT_OF_BOUNDS_WRITE: "The kernel ran, but for its writes outside an array.",
    Status.ASSERTION_FAILED: "The kernel ran until an assertion failed.",
    Status.OUT_OF_MEMORY: "There was no memory for the kernel's tiles.",
    Status.NO_AMX: "The kernel needs AMX, which the system refused to this process.",
    Status.DRIVER: "The CUDA driver's CUresult is added to this.",
}
