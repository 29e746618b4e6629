"""Timing by a GPU's events, on a model of a stream."""

import statistics
import sys
from types import SimpleNamespace

import pytest

from anytile.runtime import timing

FILL, KERNEL = 0.07, 0.01  # in milliseconds


class Stream:
    """`host` is the time now, and `gpu` is when the work that has been queued will be done."""

    def __init__(self):
        self.host = self.gpu = 0.0

    def launch(self, python, duration):
        self.host += python
        self.gpu = max(self.gpu, self.host) + duration

    def synchronize(self):
        self.host = max(self.gpu, self.host)

    def event(self, enable_timing):
        def record():
            self.launch(0.005, 0)
            event.time = self.gpu

        event = SimpleNamespace(record=record, query=lambda: event.time <= self.host)
        event.elapsed_time = lambda end: end.time - event.time
        return event


@pytest.fixture
def stream(monkeypatch):
    stream = Stream()
    filler = SimpleNamespace(zero_=lambda: stream.launch(0.008, FILL))
    cuda = SimpleNamespace(Event=stream.event, synchronize=stream.synchronize)
    torch = SimpleNamespace(cuda=cuda, empty=lambda *_, **__: filler, int32=None)
    monkeypatch.setitem(sys.modules, "torch", torch)
    return stream


@pytest.mark.parametrize("python", [0.02, 0.1, 0.3])
def test_a_tuner_times_the_kernel_and_not_its_launch(stream, python):
    def median(hides_host):
        times = timing._by_events(lambda: stream.launch(python, KERNEL), 20, int, hides_host)
        return statistics.median(times)

    assert median(hides_host=True) == pytest.approx(KERNEL)
    assert (median(hides_host=False) > 2 * KERNEL) == (python > FILL)


def test_a_call_that_waits_for_the_gpu_is_not_held_up_more_and_more(stream):
    timing._by_events(stream.synchronize, 20, int, hides_host=True)
    assert stream.host < 20
