"""What a search saves for later processes. A new tuner and a new kernel stand for one."""

import io
import sys
import time

import numpy as np
import pytest

import anytile.triton.language as tl
from anytile import triton
from anytile.runtime import HOST, autotune, progress
from anytile.runtime.autotune import Search, Timing, time_launch
from tests.runtime.test_autotune import add_one, in_cutile, in_tilelang, in_triton, launch, zeros

LANGUAGES = [in_triton, in_tilelang, in_cutile]


@pytest.fixture(autouse=True)
def timings(monkeypatch, tmp_path):
    """Gives how many timings there have been since it was last called."""
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("ANYTILE_RETUNE")
    monkeypatch.setattr(autotune, "HOST_BUDGET_SECONDS", 1e9)
    seen, real = [], autotune.time_calls
    monkeypatch.setattr(autotune, "time_calls", lambda *xs, **k: seen.append(1) or real(*xs, **k))

    def count():
        found, seen[:] = len(seen), ()
        return found

    return count


@pytest.mark.parametrize("make", LANGUAGES)
def test_only_a_new_configuration_is_timed(make, timings):
    for blocks, new in [((16, 32), 2), ((16, 32), 0), ((8, 32, 16), 1), ((32, 8), 0)]:
        make(blocks)(x := zeros())
        assert set(x) == {1} and timings() == new


@pytest.mark.parametrize("make", LANGUAGES)
def test_damage_or_a_request_costs_a_new_search(make, timings, tmp_path, monkeypatch):
    make((16, 32))(zeros())
    for entry in tmp_path.glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-1])
    make((16, 32))(zeros())
    monkeypatch.setenv("ANYTILE_RETUNE", "1")
    make((16, 32))(x := zeros())
    assert set(x) == {1} and timings() == 6


def tuned(kernel, blocks=(16, 32), **options):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    return triton.autotune(configs, [], restore_value=["x"], **options)(kernel)


def test_another_type_kernel_or_device_has_its_own_timings(timings, monkeypatch):
    launch(tuned(add_one), zeros())
    launch(tuned(add_one), np.zeros(64, np.int32))
    edited = triton.jit(add_one.fn)
    edited.src = edited.src.replace("+ 1", "+ 2")
    launch(tuned(edited), zeros())
    monkeypatch.setattr("anytile.cpu.threads.thread_count", lambda: 77)
    launch(tuned(add_one), zeros())
    assert timings() == 8


def test_a_saved_choice_still_resets_to_zero_and_a_cleared_cache_times_again(timings):
    for _ in range(2):
        kernel, total = tuned(add_one, reset_to_zero=["total"]), np.full(1, 9, np.int32)
        launch(kernel, zeros(), total)
        assert total == 64
    assert timings() == 2
    kernel.cache.clear()
    launch(kernel, zeros(), total)
    assert timings() == 2


def test_a_saved_choice_that_no_longer_compiles_is_replaced():
    @triton.jit
    def picky(x, flag, BLOCK: tl.constexpr):
        tl.static_assert((BLOCK == 16) == (flag is None))
        tl.store(x, BLOCK)

    for flag, block in [(None, 16), (5, 32), (None, 16)]:
        tuned(picky)[(1,)](x := zeros(), flag)
        assert x[0] == block


def test_tilelang_checks_a_saved_choice_against_its_reference():
    def wrong(x):
        x += 2

    in_tilelang((16, 32))(zeros())
    with pytest.raises(Exception, match="does not match `ref_prog`"):
        in_tilelang((16, 32), ref_prog=wrong, manual_check_prog=refuse)(zeros())


def refuse(*outputs):
    raise AssertionError("it differs")


@pytest.mark.parametrize(("asked", "calls"), [(False, 4), (True, 2)])
def test_a_timer_of_the_users_is_saved_only_if_asked(asked, calls):
    seen = []
    for _ in range(2):
        kernel = tuned(add_one, do_bench=lambda f, **_: seen.append(f()) or 1, cache_results=asked)
        launch(kernel, zeros())
    assert len(seen) == calls


def test_what_the_budget_left_out_stays_out(timings, monkeypatch):
    monkeypatch.setattr(autotune, "HOST_BUDGET_SECONDS", 0)
    for _ in range(2):
        launch(tuned(add_one, (8, 16, 32)), zeros())
    assert timings() == 1


def test_a_clear_loser_is_dropped_early():
    def time_of(seconds):
        return time_launch(lambda: time.sleep(seconds), False) if seconds else Timing([0.01], False)

    (_, loser) = Search("k", [0, 2e-4], HOST, time_of).run().timings[1]
    assert len(loser.samples) == 1


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_search_shows_a_bar_on_a_terminal(is_terminal, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setattr(screen, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    Search("[b]k", [1, 2], HOST, lambda x: Timing([x], False)).run()
    shown = screen.getvalue()
    assert ("Tuning [b]k: timing" in shown and "2/2" in shown) if is_terminal else not shown
