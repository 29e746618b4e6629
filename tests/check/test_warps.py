"""Triton does not order the accesses that a program's threads make to global memory."""

import pytest

from anytile import check


@pytest.mark.parametrize(
    ("between", "warps", "mark"),
    [("pass", 4, "race"), ("tl.debug_barrier()", 4, ""), ("pass", 1, "")],
)
def test_a_scalar_that_several_warps_then_load_is_always_reported(verify, between, warps, mark):
    findings = verify(f"""
        @triton.jit
        def k(scores, out, banned):
            tl.store(scores + banned, 0.0)  # {mark}
            {between}
            tl.store(out, tl.argmax(tl.load(scores + tl.arange(0, 256)), 0))  # {mark}
        k[(1,)](np.ones(256, f32), np.ones(1, i32), 200, num_warps={warps})
    """)
    assert all(x.rule == "barrier" and "debug_barrier" in x.hint for x in findings)


@pytest.mark.parametrize(("profile", "mark"), [("triton", "race"), ("", "")])
def test_the_profile_reports_any_two_lanes(verify, monkeypatch, profile, mark):
    monkeypatch.setenv(check.PROFILE, profile)
    verify(f"""
        @triton.jit
        def k(x, count, out):
            i = tl.arange(0, 128)
            ahead = tl.load(x + i + 1)  # {mark}
            tl.store(x + i, ahead)  # {mark}
            n = tl.load(count)  # {mark}
            tl.store(out + i, n)
            tl.store(count, n + 1)  # {mark}
        k[(1,)](np.arange(129, dtype=i32), np.ones(1, i32), np.ones(128, i32))
    """)


def test_a_lane_may_keep_to_its_own_elements(verify, monkeypatch):
    monkeypatch.setenv(check.PROFILE, "triton")
    verify("""
        @triton.jit
        def k(x, count, n):
            row, i = x + tl.program_id(0) * n, tl.arange(0, 64)
            for start in range(0, n, 64):
                tl.store(row + start + i, tl.load(row + start + i) + 1)
                at = count + tl.program_id(0)
                tl.store(at, tl.load(at) + 1)
            first, total = tl.load(row), tl.sum(tl.load(row + i))
            tl.store(row + 63 - i, total)
        k[(2,)](np.ones(256, f32), np.ones(2, i32), 128)
    """)
