"""The reasons that `anytile explain` gives for an access that is not a view."""

import re
import runpy

import numpy as np
import pytest

from anytile import runtime
from anytile.compiler import Assumptions, Compiler
from anytile.explain.accesses import verdicts
from anytile.explain.targets import target_named

KERNEL = """
import anytile.triton as triton
import anytile.triton.language as tl

@triton.jit
def kernel(p, q, n):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    j = i
    for _ in range(n):
        j *= 2
        {}
"""


@pytest.fixture
def last_store(tmp_path):
    def explain(arguments, target="cpu", grid=4):
        (path := tmp_path / "kernel.py").write_text(KERNEL.format(f"tl.store({arguments})"))
        seen = []

        def note(found, sizes, make):
            seen.append((found, sizes))
            return lambda *words: lambda stream: None

        arrays = np.zeros(64, np.float32), np.zeros(64, np.int32)
        with runtime.watching(note):
            runpy.run_path(str(path))["kernel"][(grid,)](*arrays, 3)
        ((found, sizes),), chosen = seen, target_named(target)
        specialised = Compiler(found.function, chosen, found.hints).specialise(
            Assumptions.of_launch(found.function, sizes)
        )
        verdict = list(verdicts(specialised, chosen.tests_guards))[-1]
        stores = [op for op in specialised.function.body.walk() if op.name == "store"]
        assert len(stores) == 1 + any("run-time test" in x.text for x in verdict.notes)
        return verdict

    return explain


def marked(location):
    text, carets = location.excerpt()
    return text[carets.index("^") : len(carets)]


@pytest.mark.parametrize(
    ("arguments", "reason", "culprit"),
    [
        ("p + tl.load(q + i) * 2 + 1, 0", "address .* is read from memory", "tl.load(q + i)"),
        ("p + i * i, 0", "address .* multiplies two tiles", "i * i"),
        ("p + (i & 3), 0", "address .* masks bits out", "i & 3"),
        ("p + i // 2, 0", "address .* further apart than the divisor", "i // 2"),
        (
            "p + (i * 0.5).to(tl.int32), 0",
            "address .* converts f32 to i32",
            "(i * 0.5).to(tl.int32)",
        ),
        ("p + j, 0", "address .* a loop carries", "for _ in range(n):"),
        ("p + i, 0, (i < 3) | (i > n)", "mask .* is an `or`", "(i < 3) | (i > n)"),
        ("p + i, 0, i * n < 40", "mask .* stride is not a constant", "i * n < 40"),
        ("p + i, 0, tl.load(p + i) > 0", "mask .* is read from memory", "tl.load(p + i)"),
    ],
)
def test_a_gather_has_its_first_cause(last_store, arguments, reason, culprit):
    verdict = last_store(arguments)
    (note,) = verdict.notes
    assert verdict.kind == "gather" and re.search(reason, note.text)
    assert marked(note.location) == culprit


def test_a_view_has_its_strides_and_nothing_to_explain(last_store):
    verdict = last_store("p + i[:, None] * 3 + i[None, :] * n, 0, i[:, None] < n")
    assert (verdict.kind, verdict.axes, verdict.notes) == ("view", "stride 3 x run-time stride", ())


@pytest.mark.parametrize(
    ("arguments", "grid", "fault"),
    [("p + i % (n + 40), 0", 4, "wraps round"), ("p + (i + n), 0", 1 << 28, "overflows")],
)
def test_a_guard_is_tested_on_a_cpu_and_given_up_on_a_gpu(last_store, arguments, grid, fault):
    on_cpu, on_gpu = (last_store(arguments, target, grid) for target in ("cpu", "sm_90"))
    assert on_cpu.kind == "view" and re.search(f"run-time test .*{fault}", on_cpu.notes[0].text)
    assert on_gpu.kind == "gather" and re.search(f"rule out .*{fault}", on_gpu.notes[0].text)
