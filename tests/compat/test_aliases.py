"""The import aliases, tried on a small package that stands where `anytile.cutile` does."""

import pytest

PACKAGE = {
    "ours/cutile/__init__.py": """
        from anytile.cutile.launch import launch

        def load_late():
            global late
            from anytile.cutile.late import late
    """,
    "ours/cutile/launch.py": "def launch(): ...",
    "ours/cutile/late.py": "def late(): ...",
    "ours/cutile/lazy/__init__.py": "",
    "ours/cutile/lazy/leaf.py": "class Leaf: ...",
    "prepare.py": """
        import os, anytile
        anytile.__path__.insert(0, os.path.join(os.path.dirname(__file__), "ours"))
        anytile.install()
    """,
}
ORIGINALS = {
    "triton/__init__.py": "",
    "triton/only_in_the_original.py": "",
    "cuda/tile/__init__.py": "raise SystemExit('the original was imported')",
    "cuda/sibling.py": "NAME = 'sibling'",
}


def test_an_alias_is_the_module_itself_at_every_depth(python):
    python(
        """
        import prepare, importlib, pickle
        import cuda.tile.lazy.leaf as leaf
        import anytile.cutile.lazy.leaf
        from cuda import tile
        assert tile is anytile.cutile and leaf is anytile.cutile.lazy.leaf
        assert importlib.import_module("cuda.tile.lazy") is anytile.cutile.lazy
        assert leaf.__name__ == leaf.__spec__.name == "anytile.cutile.lazy.leaf"
        assert type(leaf.__loader__).__name__ == "SourceFileLoader"
        assert leaf.__spec__.loader is leaf.__loader__
        assert pickle.loads(pickle.dumps(leaf.Leaf)) is leaf.Leaf
        """,
        PACKAGE,
    )


def test_importing_a_submodule_leaves_the_function_of_the_same_name(python):
    python(
        """
        import prepare
        import cuda.tile as ct
        ct.load_late()
        from cuda.tile.launch import launch
        from cuda.tile.late import late
        assert ct.launch is launch and ct.late is late
        """,
        PACKAGE,
    )


def test_ours_win_over_the_originals_and_leave_their_neighbours(python):
    python(
        """
        import prepare, pytest
        import triton, cuda.tile, cuda.sibling, cuda.bindings
        assert (triton.__name__, cuda.tile.__name__) == ("anytile.triton", "anytile.cutile")
        assert cuda.sibling.NAME == "sibling"
        with pytest.raises(ModuleNotFoundError, match="'triton.only_in_the_original'"):
            import triton.only_in_the_original
        """,
        PACKAGE | ORIGINALS,
    )


def test_cuda_tile_needs_no_cuda_package(python):
    python(
        """
        import prepare, importlib.util, os, sys
        sys.path[:] = [path for path in sys.path if not os.path.exists(f"{path}/cuda")]
        sys.modules.pop("cuda", None)  # cuda-bindings 12 imports it as Python starts
        import cuda.tile
        assert cuda.tile.__name__ == "anytile.cutile"
        assert importlib.util.find_spec("cuda.bindings") is None
        """,
        PACKAGE,
    )


def test_an_alias_without_a_target_is_not_found(python):
    python(
        """
        import anytile, importlib.util, pytest
        from anytile.compat.aliases import ALIASES
        ALIASES["language"] = "anytile.absent"
        anytile.install()
        assert importlib.util.find_spec("language") is None
        with pytest.raises(ModuleNotFoundError, match="No module named 'language'"):
            import language.part
        """,
        {"language/__init__.py": "", "language/part.py": ""},
    )


def test_installing_after_the_original_is_imported_says_so(python):
    python(
        """
        import triton, anytile, pytest
        with pytest.raises(Exception, match="too late.*triton.*already imported"):
            anytile.install()
        """,
        ORIGINALS,
    )


def test_installing_is_light_and_idempotent(python):
    python(
        """
        import anytile, sys
        anytile.install()
        finders = list(sys.meta_path)
        anytile.install()
        assert sys.meta_path == finders
        assert not {"torch", "numpy", "llvmlite", "anytile.triton"} & set(sys.modules)
        """
    )


@pytest.mark.parametrize("is_late", [False, True])
def test_torch_sees_triton_unless_dynamo_has_already_found_none(python, is_late):
    python(
        f"""
        import anytile, importlib.util, pytest, sys, types
        if {is_late}:
            sys.modules["torch._dynamo"] = types.ModuleType("torch._dynamo")
        anytile.install()
        import triton
        probe = "importlib.util.find_spec('triton')"
        for name in ("torch", "torch._dynamo.utils", "torchao"):
            inside = {{"__name__": name, "importlib": importlib}}
            if {is_late} and name != "torchao":
                assert eval(probe, inside) is None
                for statement in ("import triton", "from triton.language import core"):
                    with pytest.raises(ModuleNotFoundError):
                        exec(statement, inside)
            else:
                exec("import triton", inside)
                assert eval(probe, inside) and inside["triton"] is triton
        """
    )


def test_a_warning_from_an_import_points_at_the_importer(python):
    done = python(
        "import anytile; anytile.install()\nimport old",
        {"old.py": "import warnings; warnings.warn('old', stacklevel=2)"},
    )
    assert "main.py:2: UserWarning" in done.stderr


def test_children_inherit_the_aliases_and_keep_their_sitecustomize(python):
    python(
        """
        import multiprocessing, subprocess, sys

        def name():
            import triton
            return triton.__name__

        if __name__ == "__main__":
            import anytile
            anytile.install()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(name) == "anytile.triton"
            child = "import triton, sitecustomize; print(triton.__name__, sitecustomize.OWNER)"
            said = subprocess.check_output([sys.executable, "-c", child], text=True)
            assert said == "anytile.triton user\\n"
        """,
        {"sitecustomize.py": "OWNER = 'user'", **ORIGINALS},
    )


def test_tvm_is_tilelangs_once_that_is_imported(python):
    python(
        """
        import importlib.util, anytile
        anytile.install()
        assert importlib.util.find_spec("tvm") is None
        import tilelang
        import tvm.tirx
        assert tvm is tilelang.tvm and tvm.tirx.__name__ == "anytile.tilelang.tvm.tirx"
        """
    )


def test_what_we_lack_can_be_imported_and_says_so_when_used(python):
    python(
        """
        import anytile, pytest
        anytile.install()
        import tilelang, triton
        import triton.experimental.gluon.language.nvidia.hopper.tma
        from tilelang.carver.roller.hint import Hint
        from tilelang.engine.callback import register_cuda_postproc_callback
        from triton.experimental import gluon
        from triton.experimental.gluon import language as gl
        from tvm.ir import PrimExpr
        from tvm.tirx.stmt_functor import post_order_visit
        import tvm.testing, tvm.tir, tilelang.jit.adapter.base
        assert callable(tilelang.jit)
        assert tvm.testing is tilelang.testing and tvm.tir.PrimExpr is PrimExpr
        for name in (Hint, register_cuda_postproc_callback, post_order_visit, tvm.tirx.For):
            with pytest.raises(Exception, match=f"does not support `tilelang.*{name.__name__}`"):
                name(print)
        with pytest.raises(ModuleNotFoundError):
            import triton.experimental.tle

        LAYOUT = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))

        @triton.heuristics({"N": lambda args: 1})
        @gluon.jit(do_not_specialize=["x"])
        def kernel(x, N: gl.constexpr):
            gl.arange(0, N, LAYOUT)

        with pytest.raises(triton.CompilationError, match=r"main.py:25: `kernel` is a Gluon"):
            kernel[(1,)](0)

        import triton.profiler as proton, triton.profiler.viewer
        from triton._C.libtriton import nvidia
        from triton._C.libtriton.gluon_ir import make_cga_layout
        from triton.language.extra.hip import libdevice
        from triton.tools.mxfp import MXFP4Tensor
        assert libdevice.tanh is triton.language.extra.libdevice.tanh
        with proton.scope("work", {"flops": 1}):
            handle = nvidia.cublas.CublasLt(None)
        for name in (proton.start, MXFP4Tensor, handle.matmul):
            with pytest.raises(Exception, match="does not support `triton"):
                name()
        """
    )
