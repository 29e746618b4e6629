"""A kernel is compiled from the text that Python ran, wherever that is by now."""

import importlib
import linecache
import sys
import textwrap

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile.errors import CompileError, KernelAssertionError

IMPORTS = """import numpy as np
import anytile.cutile as ct, anytile.tilelang as tilelang, anytile.tilelang.language as T
import anytile.triton as triton, anytile.triton.language as tl
"""
TRITON = """
@triton.jit
def kernel(x):
    tl.store(x, tl.load(x) + 1)
def launch(x): kernel[(1,)](x)
"""
CUTILE = """
def step(tile):
    return tile + 1 if ct.bid(0) == 0 else tile
@ct.kernel
def kernel(x):
    ct.store(x, (0,), step(ct.load(x, (0,), (1,))))
def launch(x): ct.launch(None, (1,), kernel, (x,))
"""
TILELANG = """
@tilelang.jit
def launch(x):
    x: T.Tensor[(1,), T.float32]
    with T.Kernel(1, threads=1):
        x[0] = x[0] + 1
"""
CELLS = [IMPORTS + "x = np.zeros(1, 'f4')\n"]
for _text in (TRITON, CUTILE, TILELANG):
    CELLS += [_text, "launch(x)\n"]
CELLS.append("print('total', x[0])\n")
PROGRAM = "".join(CELLS)


def launched(namespace):
    namespace["launch"](x := np.zeros(1, np.float32))
    return x[0]


@pytest.mark.parametrize("kernel", [TRITON, CUTILE, TILELANG], ids=["triton", "cutile", "tilelang"])
def test_exec_of_a_text_that_a_variable_holds(kernel):
    for step in (1, 2):
        text = IMPORTS + kernel.replace("+ 1", f"+ {step}")
        exec(text, plain := {})
        exec(compile(text, "<generated>", "exec"), named := {})
        del text
        assert launched(plain) == launched(named) == step


def test_exec_of_an_indented_text_or_of_its_code():
    text = textwrap.indent(IMPORTS + TRITON, "    ")
    code = compile(textwrap.dedent(text), "generated.py", "exec")
    exec(code, namespace := {})
    assert launched(namespace) == 1


def test_an_error_quotes_the_line():
    text = IMPORTS + TRITON.replace("+ 1", "+ missing")
    exec(text, namespace := {})
    with pytest.raises(CompileError, match=r":7: .*\n.*tl.load\(x\) \+ missing"):
        launched(namespace)


@pytest.mark.parametrize(
    ("kernel", "old", "new"),
    [(TRITON, "+ 1", "+ 2"), (CUTILE, "+ 1", "+ 2"), (TILELANG, "float32", "float16")],
    ids=["triton", "cutile", "only an annotation differs"],
)
def test_a_similar_text_is_never_taken_for_the_real_one(kernel, old, new):
    text = IMPORTS + kernel
    exec(text, {})
    exec(text.replace(old, new), namespace := {})
    with pytest.raises(CompileError, match=r"cannot read the source .* `exec`"):
        launched(namespace)


FACTORY = """
@tilelang.jit
def make(n):
    @T.prim_func
    def main(x: T.ptr):
        x: T.Tensor[(n,), T.float32]
        with T.Kernel(1, threads=1):
            x[0] = x[0] + 1
    return main
def launch(x): make(1)(x)
"""
KERNELS = {"triton": TRITON, "cutile": CUTILE, "tilelang": TILELANG, "factory": FACTORY}
each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports a text, as the module of `tmp_path / f"{name}.py"`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def load(text, name="edited", encoding="utf-8"):
        (tmp_path / f"{name}.py").write_bytes(text.encode(encoding))
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield load
    for name in names:
        sys.modules.pop(name, None)


@each_kernel
@pytest.mark.parametrize(
    ("old", "new"), [("+ 1", "+ 20"), ("import numpy", "\n\nimport numpy"), ("def ", "de ")]
)
def test_saving_a_file_changes_nothing(imported, tmp_path, kernel, old, new):
    module = imported(IMPORTS + kernel)
    (tmp_path / "edited.py").write_text((IMPORTS + kernel).replace(old, new))
    linecache.checkcache()
    assert launched(vars(module)) == 1


@each_kernel
def test_a_reload_is_seen(imported, tmp_path, kernel):
    module = imported(IMPORTS + kernel)
    assert launched(vars(module)) == 1
    (tmp_path / "edited.py").write_text(IMPORTS + kernel.replace("+ 1", "+ 20"))
    assert launched(vars(importlib.reload(module))) == 20


def test_a_reload_that_changes_only_an_annotation_is_seen(imported, tmp_path):
    module = imported(IMPORTS + TILELANG.replace("(1,)", "(100,)"))
    (tmp_path / "edited.py").write_text(IMPORTS + TILELANG)
    assert launched(vars(importlib.reload(module))) == 1


def test_a_helper_whose_file_was_saved_before_it_was_read(imported, tmp_path):
    helper, kernel = CUTILE.split("@ct.kernel")
    imported(IMPORTS + helper, "helpers")
    module = imported(f"{IMPORTS}from helpers import step\n@ct.kernel{kernel}")
    (tmp_path / "helpers.py").write_text(IMPORTS + helper.replace("+ 1", "+ 20"))
    with pytest.raises(CompileError, match=r"(?s)source of step: its file has changed.*reload"):
        launched(vars(module))
    other = imported(f"{IMPORTS}from helpers import step\n@ct.kernel{kernel}", "other")
    importlib.reload(sys.modules["helpers"])
    other.step = sys.modules["helpers"].step
    (tmp_path / "helpers.py").write_text("# A note.\n" + IMPORTS + helper.replace("+ 1", "+ 20"))
    assert launched(vars(other)) == 20


@pytest.mark.parametrize(
    ("head", "newline", "encoding"),
    [("", "\r\n", "utf-8-sig"), ("# coding: latin-1\n# \xe9\n\f\n", "\n", "latin-1")],
)
def test_encodings_and_line_ends(imported, head, newline, encoding):
    module = imported((head + IMPORTS + TRITON).replace("\n", newline), encoding=encoding)
    assert launched(vars(module)) == 1
    assert module.kernel.src == "def kernel(x):\n    tl.store(x, tl.load(x) + 1)\n"


@pytest.mark.filterwarnings("error")
def test_a_text_is_not_warned_about_twice(imported):
    with pytest.warns(SyntaxWarning):
        module = imported(IMPORTS + TRITON.replace("+ 1", "+ 1 if x is not 1 else 0"))
    assert launched(vars(module)) == 1


def test_an_entry_of_linecache_counts_only_if_it_is_the_real_text(monkeypatch):
    entry = 0, None, (IMPORTS + TRITON).splitlines(keepends=True), "<cell>"
    monkeypatch.setitem(linecache.cache, "<cell>", entry)
    exec(compile(IMPORTS + TRITON, "<cell>", "exec"), real := {})
    exec(compile(IMPORTS + TRITON.replace("+ 1", "+ 2"), "<cell>", "exec"), other := {})
    assert launched(real) == 1
    with pytest.raises(CompileError, match="does not compile to its code"):
        launched(other)


def test_an_assertion_that_pytest_has_rewritten():
    @triton.jit(debug=True)
    def kernel(x):
        assert tl.load(x) > -1 and tl.load(x) < 1, "too large"

    with pytest.raises(KernelAssertionError, match="too large"):
        kernel[(1,)](np.ones(1))


def test_a_loader_that_rewrites_what_it_imports(tmp_path):
    class Loader(importlib.machinery.SourceFileLoader):
        def source_to_code(self, data, *args):
            return super().source_to_code(data.replace(b"(x):\n    ", b"(x):\n    id(x);"), *args)

    (path := tmp_path / "hooked.py").write_text(IMPORTS + TRITON)
    spec = importlib.util.spec_from_loader("hooked", Loader("hooked", str(path)))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert launched(vars(module)) == 1


def test_an_edited_source_that_is_no_definition():
    kernel = triton.jit(lambda: None)
    for text, message in [("def kernel(:", "invalid syntax"), ("x = 1", "defines no function")]:
        with pytest.raises(CompileError, match=message):
            kernel.src = text


@pytest.mark.parametrize("head", ["", "from __future__ import annotations\n"])
def test_a_variable_that_only_annotations_name(imported, head):
    text = """
def make(size, kind):
    @tilelang.jit
    def launch(x, out: T.Tensor((1,), kind)):
        x: T.Tensor((size,), "float32")
        with T.Kernel(1, threads=1):
            out[0] = x.shape[0]
    return launch
size = 2
"""
    launch = imported(head + IMPORTS + text).make(8, "int32")
    launch(np.zeros(8, np.float32), out := np.zeros(1, np.int32))
    assert out == 8


def test_python_c(python):
    assert "total 3.0" in python("-c", PROGRAM)


def test_stdin_from_a_file(python, tmp_path):
    (tmp_path / "text").write_text(PROGRAM)
    with open(tmp_path / "text") as file:
        assert "total 3.0" in python("-", stdin=file)


def test_stdin_from_a_pipe(python):
    assert "total 3.0" in python("-m", "anytile", "run", "-", input=PROGRAM)
    assert "Python keeps no text from a pipe" in python("-", input=PROGRAM, status=1)


@pytest.mark.long
def test_ipython_and_a_cell_magic(python, tmp_path):
    script = f"""if True:
        from IPython.core.interactiveshell import InteractiveShell
        for cell in {[*CELLS, "%%time" + TRITON.replace("+ 1", "+ 4"), *CELLS[-2:]]!r}:
            InteractiveShell.instance().run_cell(cell).raise_error()
    """
    said = python("-c", script, IPYTHONDIR=str(tmp_path))
    assert "total 3.0" in said
    assert "total 7.0" in said


@pytest.mark.long
def test_a_jupyter_kernel(python, tmp_path):
    aliased = "import anytile\nanytile.install()\nimport triton, tilelang, cuda.tile as ct"
    script = f"""if True:
        from jupyter_client.manager import start_new_kernel
        manager, client = start_new_kernel(startup_timeout=300)
        try:
            for cell in {[CELLS[0], aliased, *CELLS[1:]]!r}:
                assert client.execute_interactive(cell)["content"]["status"] == "ok"
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
    """
    folders = dict.fromkeys(["IPYTHONDIR", "JUPYTER_DATA_DIR"], str(tmp_path))
    assert "total 3.0" in python("-c", script, **folders)
