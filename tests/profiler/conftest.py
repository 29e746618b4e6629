import pytest

from anytile import profiler
from anytile.profiler import peaks, recorder


@pytest.fixture
def profile(monkeypatch):
    """Profiles a call, with short replays and a machine whose speeds are round numbers."""
    monkeypatch.setattr(recorder, "_REPLAY_SECONDS", 0.005)
    monkeypatch.setattr(peaks, "memory_speed", lambda *_: 1e12)
    monkeypatch.setattr(peaks, "arithmetic_speed", lambda *_: 1e13)

    def run(launch, target=None, **options):
        with profiler.recording(**options) as seen:
            launch()
        return profiler.summarise(seen, profiler.gpu_named(target))

    return run
