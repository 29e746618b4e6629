"""Streams and events for a machine with no GPU, where work is done by the time its call returns."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Self

import torch

from anytile.compat.devices import places
from anytile.compat.devices.callers import caller_is_user

_thread = threading.local()


class Event(torch.Event):
    device = torch.device("cuda", 0)
    cuda_event = 0

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        return super().__new__(cls, device="cpu")

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._seconds: float | None = None

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Self) -> float:
        """In milliseconds, by the host's clock."""
        if self._seconds is None or end_event._seconds is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._seconds - self._seconds) * 1e3

    def query(self) -> bool:
        return True

    def wait(self, stream: object = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream(torch.Stream):
    cuda_stream = npu_stream = native_handle = device_index = 0
    device = torch.device("cuda", 0)
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        return super().__new__(cls, device="cpu")

    def __init__(self, device: object = None, priority: int = 0, **kwargs: object) -> None:
        self.priority = priority
        self._scopes: list[contextlib.ExitStack] = []

    def __enter__(self) -> Self:
        self._scopes.append(contextlib.ExitStack())
        self._scopes[-1].enter_context(stream(self))
        return self

    def __exit__(self, *exception: object) -> None:
        self._scopes.pop().close()

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Self) -> None:
        pass

    def synchronize(self) -> None:
        pass


_DEFAULT = Stream()


def default_stream(device: object = None) -> Stream:
    return _DEFAULT


def current_stream(device: object = None) -> Stream:
    return vars(_thread).get("stream", _DEFAULT)


def set_stream(stream: Stream) -> None:
    _thread.stream = stream


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    outer = current_stream()
    set_stream(stream or outer)
    try:
        yield
    finally:
        set_stream(outer)


def _for_any_device(original: type, stand_in: type) -> type:
    """`torch.Event` and `torch.Stream` are for the accelerator, unless they are given a device."""

    class Family(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return cls.__subclasscheck__(type(instance))

        def __subclasscheck__(cls, kind: type) -> bool:
            return issubclass(kind, original) if cls is public else super().__subclasscheck__(kind)

        def __call__(cls, *args: object, **kwargs: object) -> object:
            if cls is not public:
                return super().__call__(*args, **kwargs)
            device = args[0] if args else kwargs.get("device")
            is_gpu = caller_is_user() if device is None else places.is_gpu(device)
            return (stand_in if is_gpu and len(args) < 3 else original)(*args, **kwargs)

    public = Family(original.__name__, (original,), {"__module__": "torch"})
    return public


def install() -> None:
    # PyTorch's own code makes none of these without a GPU, so everyone may have ours.
    torch.cuda.Stream = torch.cuda.ExternalStream = Stream
    torch.cuda.Event = Event
    torch.Stream = _for_any_device(torch.Stream, Stream)
    torch.Event = _for_any_device(torch.Event, Event)
