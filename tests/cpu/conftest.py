import pytest

from anytile.cpu import threads


@pytest.fixture
def teams(monkeypatch):
    """The number of threads in each launch that had several, of the three that there are."""
    counts, run_shared = [], threads.run_shared

    def noted(linker, entry, job, count, available):
        counts.append(count)
        run_shared(linker, entry, job, count, available)

    monkeypatch.setattr(threads, "run_shared", noted)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    return counts
