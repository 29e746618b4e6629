"""A tuned kernel's results must not depend on how often it has been run."""

import pytest

_PROGRAM = """
    configs = [triton.Config({{}}, num_warps=n, {hook}) for n in (2, 4)]
    @triton.autotune(configs, [], {option})
    @triton.jit
    def k(x, y):
        i = tl.arange(0, 8)
        {body}  # {mark}
    x = np.full(8, {start}, i32)
    k[(1,)](x, {y})  # {mark}
    assert (x == {end}).all()
"""


@pytest.mark.parametrize(
    ("body", "start", "y", "end", "hint"),
    [
        ("tl.atomic_add(x + i, 3)", 0, "None", 3, 'reset_to_zero=["x"]'),
        ("tl.store(x + i, tl.load(x + i) * 2)", 2, "None", 4, 'restore_value=["x"]'),
        ("tl.store(y + i, -tl.load(x + i))", 2, "x", -2, 'restore_value=["y"]'),
    ],
)
def test_an_update_is_reported_though_a_cpu_times_nothing(verify, body, start, y, end, hint):
    settings = {"body": body, "start": start, "y": y, "end": end}
    (finding,) = verify(_PROGRAM.format(hook="", option="", mark="autotune", **settings))
    assert hint in finding.hint
    verify(_PROGRAM.format(hook="", option=hint, mark="", **settings))


@pytest.mark.parametrize(
    ("body", "hook", "end"),
    [
        ("tl.atomic_max(x + i, 7)", "", 7),
        ("tl.store(x + i, 1); tl.store(x + i, tl.load(x + i) + 1)", "", 2),
        ("tl.atomic_add(x + i, 3)", "pre_hook=lambda named: named['x'].fill(0)", 3),
    ],
)
def test_one_that_may_be_repeated_is_not(verify, body, hook, end):
    verify(_PROGRAM.format(hook=hook, option="", mark="", body=body, start=5, y="None", end=end))


@pytest.mark.parametrize(
    ("given", "between", "mark"),
    [("total", "", "autotune"), ("total.copy()", "", ""), ("total", "total[:] = 0", "")],
)
def test_a_cutile_search_is_reported_if_what_it_left_is_then_read(verify, given, between, mark):
    verify(f"""
        from anytile.cutile.tune import exhaustive_search
        @ct.kernel
        def k(total, step: ct.Constant[int]):
            ct.atomic_add(total, 0, step)  # {mark}
        total = np.zeros(1, i32)
        for _ in range(2):
            exhaustive_search([1, 2], None, lambda c: (1,), k, lambda c: ({given}, c), quiet=True)
        {between}
        ct.launch(None, (1,), k, (total, 1))  # {mark}
    """)
