"""Tiles too large for registers. The limits are lowered, to keep the tiles of these tests small."""

from dataclasses import replace

import numpy as np
import pytest

from anytile import ir, passes
from anytile.cuda import arch_of, compiler
from anytile.errors import CompileError, Location
from anytile.gpu.tiles import strips
from tests.cuda.harness import build, compile_for, random_array, whole
from tests.cuda.test_pipelining import matmul


def _normalise(x, axis):
    kept = [i for i in range(len(x.shape)) if i != axis]
    centred = x - ir.broadcast_in_dim(ir.reduce_with("max", x, axis), x.shape, kept)
    return [centred * ir.broadcast_in_dim(ir.reduce_with("add", centred, axis), x.shape, kept)]


COMPUTATIONS = {
    "normalise": _normalise,
    "argmax": lambda x, axis: ir.arg_extreme("max", x * ir.coordinates(x.shape, axis), axis),
    "cumsum": lambda x, axis: [ir.scan_with("add", x, axis)],
    "reversed": lambda x, axis: [ir.scan_with("add", x, axis, reverse=True) + x],
    "transposed": lambda x, axis: [ir.permute(x, range(len(x.shape))[::-1])],
}


@pytest.mark.parametrize("name", COMPUTATIONS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((2048,), 0), ((3, 500), 1), ((3, 500), 0), ((32, 32), 0)], ids=str
)
def test_strips_give_the_same_result(check, monkeypatch, name, shape, axis):
    monkeypatch.setattr(strips, "LARGEST_WHOLE_TILE", 512)
    monkeypatch.setattr(strips, "STRIP_ELEMENTS", 256)
    check.tiles(lambda x: COMPUTATIONS[name](x, axis), (ir.I32, shape), programs=2)


def _kernel(size, compute, groups=None):
    def body(source, target):
        ir.set_location(Location("kernel.py", 7))
        (result,) = compute(ir.load(whole(source, (size,), ir.I32), ir.I32))
        ir.store(whole(target, result.shape, ir.I32), result)

    return build(body, [np.zeros(1)] * 2, groups)


@pytest.mark.parametrize("name", ["normalise", "cumsum", "reversed"])
def test_code_does_not_grow_with_the_tile(name):
    kernels = (_kernel(size, lambda x: COMPUTATIONS[name](x, 0)) for size in (2**21, 2**24))
    small, large = (len(compile_for(arch_of(90), x, passes.Hints()).text) for x in kernels)
    assert large < 1.1 * small < 200_000


def test_the_sum_of_a_huge_matrix_is_cut_into_strips(check):
    check.tiles(lambda x: [ir.reduce_all("add", x)], (ir.I32, (1024, 1024)), programs=1)


def test_a_huge_tile_that_cannot_be_read_again_is_refused():
    with pytest.raises(CompileError, match=r"kernel.py:7: .*\[4194304\] is too large"):
        compile_for(arch_of(90), _kernel(2**22, lambda x: [x + 1], groups=[0, 0]), passes.Hints())


def test_too_much_shared_memory_is_refused():
    kernel = _kernel(2**16, lambda x: [ir.take(x, [x])])
    with pytest.raises(CompileError, match=r"kernel.py:7: .*262,144 bytes.* has 232,448"):
        compile_for(arch_of(90), kernel, passes.Hints())


@pytest.fixture
def cuts(monkeypatch):
    """Shared memory shrinks to 16 KB. Gives what `split_dots_along_k` made."""
    made = []
    plan_and_lower = compiler.plan_and_lower

    def with_little_memory(function, hints, arch, given):
        return plan_and_lower(function, hints, replace(arch, shared_bytes=16 << 10), given)

    monkeypatch.setattr("anytile.cuda.compiler.plan_and_lower", with_little_memory)
    monkeypatch.setattr(
        compiler,
        "split_dots_along_k",
        lambda *given: made.append(it := strips.split_dots_along_k(*given)) or it,
    )
    return made


@pytest.mark.parametrize("depth", [0, 40, 256, 272])
@pytest.mark.parametrize(
    ("dtype", "fastest"), [(ir.F16, (1, 1)), (ir.F32, (0, 0)), (ir.I8, (1, 0))], ids=str
)
def test_operands_too_large_for_shared_memory_are_cut_along_k(check, cuts, dtype, fastest, depth):
    check(*matmul(dtype, 64, 32, 256, fastest, depth, fill=1))
    assert cuts and all(cuts)


def test_a_cut_product_of_a_tile_with_itself_rounds_its_narrow_sum_once(check, cuts):
    def body(source, target):
        x = ir.absolute(ir.load(whole(source, (2, 16, 500), ir.F16), ir.F16)) * 3
        total = ir.dot(x, ir.permute(x, (0, 2, 1)), ir.constant(1, ir.F16, (2, 16, 16)))
        ir.store(whole(target, total.shape, ir.F16), total)

    check(body, random_array((2, 16, 500), ir.F16), np.zeros((2, 16, 16), np.float16))
    assert cuts and all(cuts)


def test_operands_that_cannot_be_read_again_are_refused():
    body, *arguments = matmul(ir.F16, 64, 64, 1024, depth=256)
    assert (
        compile_for(arch_of(90), build(body, arguments), passes.Hints()).shared_bytes <= 227 << 10
    )
    with pytest.raises(CompileError, match="262,144 bytes of shared memory"):
        compile_for(arch_of(90), build(body, arguments, groups=[0] * 5), passes.Hints())
