"""The operations of one GPU thread."""

from anytile.ir.operations import Operation

THREAD_OPERATIONS: dict[str, Operation] = {}
