"""The disk cache of a tree's IR: it must see every difference, and spare the rest."""

import subprocess
import sys

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import runtime, tilelang


@pytest.fixture(autouse=True)
def built(monkeypatch, tmp_path):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path / "cache"))
    seen, build = [], runtime.Kernel._build
    monkeypatch.setattr(runtime.Kernel, "_build", lambda *xs: seen.append(1) or build(*xs))
    return seen


def factory(scale=2.0, step=1, swaps=False, function=T.floor, kind="float32", rows=2):
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            held = T.alloc_shared((n,), kind)
            T.copy(x, held)
            for i, j in T.Parallel(rows, 2):
                value = held[j * 2 + i if swaps else i * 2 + j]
                y[(i * 2 + j) * step] = function(value) * scale

    return main


def result(size=8, **settings):
    x, y = np.arange(size, dtype=np.float32) + np.float32(2049.5), np.ones(size, np.float32)
    tilelang.compile(factory(**settings))(x, y)
    return y.tobytes()


def test_each_difference_has_its_own_ir_and_a_repeat_builds_none(built):
    changes = [{"scale": x} for x in (3.0, 0.0, -0.0)] + [{"step": 2}, {"swaps": True}, {"size": 6}]
    changes += [{}, {"function": T.ceil}, {"kind": "float16", "scale": 4.0}, {"scale": 4.0}]
    changes += [{"rows": 3}]
    cold = [result(**x) for x in changes]
    assert len(built) == len(set(cold)) == len(changes)
    assert [result(**x) for x in changes] == cold and len(built) == len(changes)


def test_a_kernel_that_prints_is_built_each_time(built, capsys):
    for _ in range(2):

        @T.prim_func
        def main(x: T.Tensor((1,), "int32")):
            with T.Kernel(1, threads=1):
                T.print(x[0])

        tilelang.compile(main)(np.full(1, 77, np.int32))
        assert "77" in capsys.readouterr().out
    assert len(built) == 2


def test_another_process_builds_none():
    result(rows=3)
    text = f"from {__name__} import *; runtime.Kernel._build = abs; print(result(rows=3))"
    command = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}; {text}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.strip() == str(result(rows=3)), done.stderr
