"""Starts a launch on a GPU in order with the work of the libraries that lent it arrays."""

from collections.abc import Callable, Sequence
from typing import cast

from anytile.errors import LaunchError
from anytile.runtime import backends
from anytile.runtime.arrays import Array
from anytile.runtime.protocols import LEGACY_STREAM, Loan, export
from anytile.runtime.variant import Variant


def start_in_order(
    start: Callable[[int], None],
    variant: Variant,
    device: int,
    stream: object,
    has_tensors: bool,
    arrays: Sequence[tuple[str, Array]],
) -> None:
    """`arrays` are those that are not tensors, by name. `stream` is the caller's, if any."""
    for name, array in arrays:
        if not array.writable and array.low < array.high and name in variant.written:
            raise LaunchError(f"argument `{name}` is read-only, but the kernel may write to it")
    loans = [array.owner for _, array in arrays if type(array.owner) is Loan]
    theirs = dict.fromkeys(loan.stream for loan in loans if loan.stream)
    if stream is None and theirs and not has_tensors and len(loans) == len(arrays):
        stream = next(iter(theirs))
    ours = backends.stream_handle(stream, device) or LEGACY_STREAM
    others = [x for x in theirs if x != ours]
    # Those were ordered before the legacy stream when they were read.
    exported = [x for x in loans if x.capsule is not None and x.device == device]
    unordered = exported if ours != LEGACY_STREAM else []
    streams = cast(backends.Streams, variant.backend)
    # A graph cannot wait for a stream that is outside it.
    if not (others or unordered) or streams.is_capturing(ours):
        return start(ours)
    for loan in unordered:
        export(loan.lender, stream=ours)
    for other in others:
        streams.order(other, ours)
    start(ours)
    for other in others:
        streams.order(ours, other)
    return None
