"""Times launches on a GPU between CUDA events, without making the host wait for them."""

import threading
from collections import deque
from collections.abc import Callable

from anytile import cuda
from anytile.cuda.driver.api import checked, load_function
from anytile.runtime.context import Start

_DOING = "timing a kernel"
_MOST_PENDING = 4096  # more launches than the driver queues

# It keeps the stream busy while the host queues a launch, whose time would otherwise include that.
SPIN = """
.version 8.0
.target sm_75
.address_size 64
.visible .entry anytile_spin() {
  .reg .u64 end, now;
  .reg .pred is_early;
  mov.u64 end, %clock64;
  add.u64 end, end, 600000;
again:
  mov.u64 now, %clock64;
  setp.lt.u64 is_early, now, end;
  @is_early bra again;
  ret;
}
"""


class EventTimer:
    def __init__(self, backend: cuda.Backend) -> None:
        self._backend, self._lock = backend, threading.Lock()
        self._pending: deque[tuple[list[object], Callable[[float], None]]] = deque()
        with backend.card.current():
            self._spin = load_function("anytile_spin", SPIN)

    def time(self, start: Start, stream: int, note: Callable[[float], None]) -> None:
        """Starts a launch. `note` is given its seconds later."""
        with self._backend.card.current() as api:
            events = [checked(api.cuEventCreate(0), _DOING) for _ in range(2)]
            grid_and_block, shared_bytes = [1] * 6, 0
            spin = api.cuLaunchKernel(self._spin, *grid_and_block, shared_bytes, stream, 0, 0)
            checked(spin, _DOING)
            api.cuEventRecord(events[0], stream)
            start(stream)
            api.cuEventRecord(events[1], stream)
        self._pending.append((events, note))
        if len(self._pending) > _MOST_PENDING:
            self.collect(_MOST_PENDING - 64)

    def collect(self, left: int = 0) -> None:
        """Waits for all but the latest launches."""
        with self._lock, self._backend.card.current() as api:
            while len(self._pending) > left:
                events, note = self._pending.popleft()
                checked(api.cuEventSynchronize(events[1]), _DOING)
                note(1e-3 * checked(api.cuEventElapsedTime(*events), _DOING))
                for event in events:
                    api.cuEventDestroy(event)


def copy_from_gpu(backend: cuda.Backend, to: int, source: int, size: int) -> None:
    with backend.card.current() as api:
        checked(api.cuMemcpy(to, source, size), "reading an array")
