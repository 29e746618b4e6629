"""Times launches on a GPU between CUDA events, without making the host wait for them."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from anytile import cuda
from anytile.cuda.driver.api import checked
from anytile.runtime.context import Start

_DOING = "timing a kernel"
_MOST_PENDING = 4096  # more launches than the driver queues


class EventTimer:
    def __init__(self, backend: cuda.Backend) -> None:
        self._backend, self._lock = backend, threading.Lock()
        self._pending: deque[tuple[list[Any], Callable[[float], None]]] = deque()

    def time(self, start: Start, stream: int, note: Callable[[float], None]) -> None:
        """Starts a launch. `note` is given its seconds later."""
        with self._backend.card.current() as api:
            events = [checked(api.cuEventCreate(0), _DOING) for _ in range(2)]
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
