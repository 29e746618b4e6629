"""What an editor shows of the three languages, and the errors that name their functions."""

import ast
import importlib
import inspect
import math
import subprocess
import sys

import numpy as np
import pytest

import anytile.cutile as ct
import anytile.tilelang as tilelang
import anytile.tilelang.language as T
import anytile.triton as triton
import anytile.triton.language as tl
from anytile.errors import CompileError
from docs import stubs

MODULES = [
    *stubs.MODULES,
    *("anytile.triton", "anytile.tilelang", "anytile.triton.testing"),
    *(f"anytile.triton.language.{x}" for x in ("math", "extra.cuda", "extra.cann.extension")),
]


@pytest.mark.parametrize("module", MODULES)
def test_every_public_function_has_typed_parameters_and_a_docstring(module):
    names = vars(importlib.import_module(module)).items()
    functions = {k: x for k, x in names if inspect.isfunction(x) and not k.startswith("_")}
    assert functions
    assert [name for name, x in functions.items() if not x.__doc__] == []
    for name, function in functions.items():
        for parameter in inspect.signature(function).parameters.values():
            assert parameter.annotation is not parameter.empty, name


@pytest.mark.parametrize("module", stubs.MODULES)
def test_the_stubs_are_current(module):
    def outline(text):  # Pythons differ in how they spell a type
        functions = [x for x in ast.parse(text).body if isinstance(x, ast.FunctionDef)]
        return [
            (x.name, [y.arg for y in ast.walk(x) if isinstance(y, ast.arg)], ast.get_docstring(x))
            for x in functions
        ]

    written = stubs.path_of(module).read_text()
    assert outline(written) == outline(stubs.stubs_of(module)), "run `python -m docs.stubs`"


def test_a_function_takes_the_operands_that_it_shows():
    libdevice = tl.extra.libdevice
    on_integers = {"brev", "byte_perm", "clz", "ffs", "hadd", "hiloint2double", "mul24", "mulhi"}
    on_integers |= {"popc", "rhadd", "sad", "umulhi"}

    def call_each(real, whole):
        for name in set(libdevice.__all__) - {"fdiv"}:
            function = getattr(libdevice, name)
            count = len(inspect.signature(function).parameters)
            rest = whole if name in (*on_integers, "ldexp", "scalbn") else real
            function(whole if name in on_integers else real, *[rest] * (count - 1))
            called.append(name)

    @triton.jit
    def kernel(real, whole):
        call_each(real, whole)

    called = []
    kernel.warmup(0.5, 3, grid=(1,))
    assert len(called) > 190


@pytest.mark.long
def test_a_type_checker_sees_a_kernels_parameters(tmp_path):
    (tmp_path / "user.py").write_text("""
import anytile.tilelang as tilelang
import anytile.tilelang.language as T
import anytile.triton as triton

@triton.autotune([], key=[])
@triton.heuristics({})
@triton.jit
def scale(pointer, factor: float): ...

@tilelang.jit(out_idx=[0])
def factory(rows: int): ...

reveal_type(scale[(1,)])
reveal_type(factory.__call__)
reveal_type(T.atan2)
scale[(1,)](None, 2.0, num_warps=4)
""")
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "user.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    launch, factory, function = said.stdout.splitlines()[:3]
    assert "factor: " in launch and "rows: " in factory and "Expr" in function
    assert said.returncode == 0, said.stdout


def _in_triton(function):
    @triton.jit
    def kernel(x):
        function(tl.load(x + tl.arange(0, 4)))

    kernel[(1,)](np.ones(4, np.float32))


def _in_cutile(function):
    @ct.kernel
    def kernel(x):
        function(ct.load(x, (0,), (4,)))

    ct.launch(None, (1,), kernel, (np.ones(4, np.float32),))


def _in_tilelang(function):
    @T.prim_func
    def kernel(x: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            x[0] = function(x[1]) if function.__name__ == "exp" else function(x)

    tilelang.compile(kernel)


LANGUAGES = [
    (_in_triton, "tl.sum", "tl.exp"),
    (_in_cutile, "ct.sum", "ct.exp"),
    (_in_tilelang, "T.reduce_sum", "T.exp"),
]


@pytest.mark.parametrize(("run", "total", "exp"), LANGUAGES)
def test_an_error_names_the_languages_own_function(run, total, exp):
    for function, spelling, own in (
        (sum, "sum", total),
        (math.exp, "math.exp", exp),
    ):
        with pytest.raises(CompileError, match=f"`{spelling}` runs on the host") as caught:
            run(function)
        assert caught.value.hint == f"use {own}"
        assert "function(" in caught.value.location.excerpt()[0]


@pytest.mark.parametrize(("run", "total", "exp"), LANGUAGES)
def test_an_error_names_the_equivalent_of_a_pytorch_function(torch, run, total, exp):
    with pytest.raises(CompileError, match=r"`torch\.sum` runs on the host") as caught:
        run(torch.sum)
    assert caught.value.hint == f"use {total}"
