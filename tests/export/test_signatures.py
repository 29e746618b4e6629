"""`ct.compilation.export_kernel`, and `triton.compile` for a GPU that is not here."""

import ctypes
import io
import subprocess
from typing import Annotated

import numpy as np
import pytest

import anytile.cutile as ct
import anytile.triton.language as tl
from anytile import triton
from anytile.cutile.compilation import (
    ArrayConstraint,
    CallingConvention,
    KernelSignature,
    ScalarConstraint,
    export_kernel,
)
from anytile.errors import LaunchError
from anytile.export import target_named
from anytile.export.status import Status
from anytile.triton.backends.compiler import GPUTarget
from anytile.triton.compiler import ASTSource
from tests.export.harness import aligned, needs_gcc

pytestmark = needs_gcc
V1 = CallingConvention.cutile_python_v1()


@ct.kernel
def shift(x, out, by, TILE: ct.Constant[int]):
    ct.store(out, (ct.bid(0),), ct.load(x, (ct.bid(0),), (TILE,)) + by)


@ct.kernel
def fill(x: Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(0,))]):
    ct.store(x, (0,), ct.ones((64,), ct.float32))


def linked(kernel, signatures, folder):
    header = export_kernel(kernel, signatures, folder / "k.o")
    subprocess.run(["gcc", "-shared", "k.o", "-o", "k.so", "-lm"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "k.so"))

    def call(name, programs, *args):
        assert f"int {name}(" in header
        parts = ((x.ctypes.data, x.nbytes, len(x), 1) if np.ndim(x) else [x] for x in args)
        return library[name](*map(ctypes.c_int64, [programs, 1, 1, *(y for x in parts for y in x)]))

    return call


def test_each_signature_is_a_function_that_checks_what_it_was_promised(tmp_path):
    apart = ArrayConstraint(ct.float32, 1, stride_constant=[1], base_addr_divisible_by=16)
    shared, by = ArrayConstraint(ct.float32, 1, alias_groups=["a"]), ScalarConstraint(ct.int32)
    signatures = [
        KernelSignature([apart, apart, by, 16], V1, "strict"),
        KernelSignature([shared, shared, by, 16], V1).with_symbol("lenient"),
    ]
    call, x, out = linked(shift, signatures, tmp_path), aligned(37), aligned(37)
    assert call("strict", 3, x, out, 5) == 0 and set(out) == {5}
    assert call("strict", 3, x[1:], out, 5) == Status.MISALIGNED
    assert call("strict", 3, x, x, 5) == Status.OVERLAP
    assert call("lenient", 3, x[1:], x[1:], 2) == 0 and x.tolist() == [0] + [2] * 36


def test_a_static_size_must_be_the_one_that_was_compiled_in(tmp_path):
    signature = KernelSignature.from_kernel_args(fill, [aligned(32)], V1)
    call, x = linked(fill, [signature], tmp_path), aligned(64)
    assert call("cutile_fill", 1, x[:48]) == Status.BAD_SIZE
    assert call("cutile_fill", 1, x[:32]) == 0 and x.sum() == 32
    with pytest.raises(ValueError, match="static axis of `x`"):
        export_kernel(fill, [KernelSignature([ArrayConstraint(ct.float32, 1)], V1)], io.BytesIO())


def test_a_gpus_object_goes_to_a_stream_and_a_cubin_is_refused():
    signatures = [KernelSignature.from_kernel_args(shift, [aligned(64), aligned(64), 1.5, 64], V1)]
    header = export_kernel(shift, signatures, file := io.BytesIO(), gpu_code="sm_90")
    assert "CUstream" in header and b"cuLaunchKernelEx" in file.getvalue()
    with pytest.raises(ct.TileUnsupportedFeatureError, match='output_format="object"'):
        export_kernel(shift, signatures, file, gpu_code="sm_90", output_format="cubin")


def test_a_symbol_may_not_replace_a_function_of_the_c_library():
    signature = KernelSignature.from_kernel_args(fill, [aligned(64)], V1, symbol="tanh")
    with pytest.raises(ValueError, match="C library"):
        export_kernel(fill, [signature], io.BytesIO())


def test_a_target_may_be_spelt_as_other_tools_do():
    for name, usual in {"x86_64": "x86-64", "ARM64": "aarch64", "SM90": "sm_90"}.items():
        assert target_named(name).identity == target_named(usual).identity


def test_triton_compile_gives_a_named_targets_cubin():
    @triton.jit
    def clear(x):
        tl.store(x, 0)

    source = ASTSource(clear, {"x": "*fp32"})
    for arguments in [(clear,), ("clear.ttir",), (source, "sm_80")]:
        with pytest.raises(LaunchError, match=r"ASTSource|GPUTarget"):
            triton.compile(*arguments)
    compiled = triton.compile(source, GPUTarget("cuda", "sm_80", 32))
    assert ".target sm_80" in compiled.asm["ptx"] and compiled.asm["cubin"][:4] == b"\x7fELF"
