import numpy as np
import pytest

from anytile import cpu, ir, passes
from anytile.errors import KernelAssertionError
from tests.support.building import kernel, load, store


@kernel
def show(x):
    row = load(x, ir.iota(3) + ir.program_id(0) * 3)
    for values in ([row], [ir.reduce_all("add", row), row > 1]):
        ir.emit("print", values, render=lambda at, xs: f"{at[0]} {[x.tolist() for x in xs]}\n")


def test_prints_come_in_order_and_only_once(every_target, capsys):
    lines = ["0 [[0, 1, 2]]", "0 [3, [False, False, True]]", "1 [[3, 4, 5]]"]
    lines.append("1 [12, [True, True, True]]")
    for programs in (2, 1, 2):
        show.launch((programs,), [np.arange(6, dtype=np.int16)])
        assert capsys.readouterr().out.splitlines() == lines[: 2 * programs]


def test_a_full_log_says_so(capsys):
    @kernel
    def flood(x):
        ir.emit("print", [load(x, ir.iota(1 << 18))], render=lambda at, xs: "row\n")

    flood.launch((20,), [np.zeros(1 << 18, np.float32)])
    *rows, last = capsys.readouterr().out.splitlines()
    assert rows == ["row"] * ((passes.Reports.LOG_BYTES >> 20) - 1)
    assert "the rest was dropped" in last


def test_a_failed_assertion_raises_and_stops_its_program(every_target):
    @kernel
    def positive(x, out):
        ir.emit("assert", [load(x, ir.iota(4)) > 0], message="x must be positive")
        store(out, ir.as_i64(0), ir.constant(1, ir.I32))

    out = np.zeros(1, np.int32)
    with pytest.raises(KernelAssertionError, match="x must be positive"):
        positive.launch((1,), [np.array([1, 2, 0, 4]), out])
    assert out[0] == 0
    positive.launch((1,), [np.array([1, 2, 3, 4]), out])
    assert out[0] == 1


def test_a_launch_that_proves_its_assertions_does_not_wait_for_the_log(monkeypatch):
    @kernel
    def few(out):
        ir.emit("assert", [ir.program_id(0) < 3], message="too many programs")
        store(out, ir.program_id(0), ir.constant(1, ir.I32))

    waits, out = [], np.zeros(4, np.int32)
    monkeypatch.setattr(cpu.Backend, "synchronize", lambda backend, stream: waits.append(stream))
    few.launch((3,), [out])
    assert (out.tolist(), waits) == ([1, 1, 1, 0], [])
    with pytest.raises(KernelAssertionError, match="too many programs"):
        few.launch((4,), [out])
    assert (out.tolist(), len(waits)) == ([1, 1, 1, 0], 1)
