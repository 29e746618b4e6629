import numpy as np
import pytest

from anytile import cpu, ir
from tests.support.building import kernel, store


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path / "caché dir"))
    seen, compile_kernel = [], cpu.Target.compile
    monkeypatch.setattr(cpu.Target, "compile", lambda *xs: seen.append(1) or compile_kernel(*xs))
    return seen


def run_anew(value):
    out = np.zeros(1, np.int32)
    kernel(lambda out: store(out, ir.as_i64(0), ir.constant(value, ir.I32))).launch((1,), [out])
    assert out[0] == value


def test_only_a_changed_kernel_is_compiled_again(compilations):
    for value in (5, 5, 6, 5):
        run_anew(value)
    assert len(compilations) == 2


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:-9] + b"!" * 9])
def test_a_damaged_entry_costs_one_compilation(compilations, tmp_path, damage):
    run_anew(5)
    for entry in (tmp_path / "caché dir").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    run_anew(5)
    run_anew(5)
    assert len(compilations) == 2


def test_an_unwritable_cache_costs_only_compilations(compilations, tmp_path):
    (tmp_path / "caché dir").write_text("a file is in the way")
    run_anew(5)
    run_anew(5)
    assert len(compilations) == 2
