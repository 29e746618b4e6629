import dataclasses
import pickle
import subprocess
import sys
from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pytest

import anytile.cutile as ct
from anytile.errors import LaunchError


@ct.kernel(num_ctas=ct.ByTarget(sm_90=2, default=1), occupancy=2)
def fill(x, value, TILE: ct.Constant[int]):
    ct.store(x, ct.bid(0), ct.full(TILE, value, x.dtype))


def test_importing_leaves_pytorch_alone():
    code = "import sys, anytile.cutile; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def undecorated_fill(x, value, TILE: ct.Constant[int]):
    ct.store(x, 0, ct.full(TILE, value, x.dtype))


@pytest.mark.parametrize(
    "kernel", [fill, fill.replace_hints(occupancy=4), ct.kernel(undecorated_fill)]
)
def test_a_kernel_pickles_after_a_launch(kernel):
    x = np.zeros(4, np.int32)
    ct.launch(None, (1,), kernel, (x, 2, 4))
    ct.launch(None, (1,), pickle.loads(pickle.dumps(kernel)), (x, 3, 2))
    assert x.tolist() == [3, 3, 2, 2]


SCALE, SETTINGS = 1, SimpleNamespace(shift=0)


def current_scale():
    return SCALE


def test_what_a_static_expression_read_recompiles_when_rebound(monkeypatch):
    @ct.kernel
    def kernel(x):
        ct.scatter(x, 0, ct.static_eval(current_scale() + SETTINGS.shift))

    def result():
        ct.launch(None, (1,), kernel, (x := np.zeros(1, np.int32),))
        return x[0]

    assert result() == 1
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert result() == 2
    monkeypatch.setattr(SETTINGS, "shift", 10)
    assert result() == 12


def shift_of(settings):
    return settings.shift


NESTED = SimpleNamespace(layers=[SETTINGS])


@pytest.mark.parametrize(
    "read",
    [
        lambda: getattr(SETTINGS, "shift", -1),
        lambda: ct.static_eval(NESTED.layers[0].shift),
        lambda: ct.static_eval(getattr(SETTINGS, "shift", -1)),
        lambda: ct.static_eval(shift_of(SETTINGS)),
    ],
)
def test_what_host_code_reaches_through_a_global_recompiles(monkeypatch, read):
    kernel, x = ct.kernel(lambda x: ct.scatter(x, 0, read())), np.zeros(1, np.int32)
    for shift in (1, 2):
        monkeypatch.setattr(SETTINGS, "shift", shift)
        ct.launch(None, (1,), kernel, (x,))
        assert x == shift


@pytest.mark.parametrize("annotation", [None, ct.Constant])
def test_an_attribute_that_a_dataclass_does_not_declare(annotation):
    @dataclasses.dataclass
    class Settings:
        name: str = "a"
        scale = 0

    @ct.kernel
    def kernel(x, settings: annotation):
        ct.scatter(x, 0, settings.scale)

    for scale in (2, 3):
        (settings := Settings()).scale = scale
        ct.launch(None, (1,), kernel, (x := np.zeros(1, np.int32), settings))
        assert x == scale


def test_tensors_and_their_dtypes(torch):
    @ct.kernel
    def kernel(scales, out, dtype: ct.Constant):
        ct.static_assert(scales.dtype == ct.float8_e8m0fnu)
        ct.store(out, 0, ct.load(scales, 0, 2).astype(dtype) + ct.ones(2, torch.bfloat16))

    out = torch.zeros(2, dtype=torch.bfloat16)
    scales = torch.tensor([0.25, 8]).to(torch.float8_e8m0fnu)
    ct.launch(None, (1,), kernel, (scales, out, torch.bfloat16))
    assert out.tolist() == [1.25, 9]


def test_annotations(run):
    traced = []
    Fixed = Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(-1,))]

    @ct.kernel
    def kernel(pair: tuple[Fixed, ct.Constant[int]], big: ct.ScalarInt64, out: ct.IndexedWithInt64):
        x, factor = pair
        ct.static_eval(traced.append((int(x.shape[0]), factor)))
        ct.static_assert(big.dtype == out.shape[0].dtype == ct.int64)
        ct.store(out, 0, ct.sum(ct.load(x, 0, x.shape)) * factor + (big << 32))

    out = np.zeros(1, np.int64)
    for size, factor in [(3, 2), (5, 2), (3, 2), (3, 4)]:
        run(kernel, (np.ones(size, np.int32), factor), 7, out)
        assert out[0] == size * factor + (7 << 32)
    assert traced == [(3, 2), (5, 2), (3, 4)]


@pytest.mark.parametrize(
    ("grid", "kernel", "arguments", "message"),
    [
        ((1,), fill, (np.zeros(4), 1), "takes 3 arguments"),
        ((1,), fill, np.zeros(4), "tuple of its arguments"),
        ((1,), print, (), "@ct.kernel"),
        ((-1,), fill, (np.zeros(4), 1, 4), "grid"),
        ((1,), fill, (np.zeros(4, complex), 1, 4), "complex128"),
        ((1,), fill, ([np.zeros(4), np.zeros(4, int)], 1, 4), "one dtype"),
    ],
)
def test_a_bad_launch(grid, kernel, arguments, message):
    with pytest.raises(LaunchError, match=message):
        ct.launch(None, grid, kernel, arguments)


@pytest.mark.parametrize(
    "hints",
    [
        {"num_ctas": 3},
        {"occupancy": ct.ByTarget(sm_90=33)},
        {"opt_level": 4},
        {"num_worker_warps": 0},
    ],
)
def test_hints_are_checked(hints):
    with pytest.raises(ValueError, match=next(iter(hints))):
        fill.replace_hints(**hints)


def test_where_a_function_may_be_called():
    on_host = ct.function(host=True, tile=False)(lambda n: n + 1)
    assert (on_host(1), ct.cdiv(9, 4)) == (2, 3)
    for call in (ct.function(lambda n: n), ct.bid, ct.exp):
        with pytest.raises(RuntimeError, match="only be called from device code"):
            call(0)
    with pytest.raises(TypeError, match="cannot be called directly"):
        fill(np.zeros(4), 1, 4)
    with pytest.raises(ct.TileTypeError, match="cannot be called from a kernel"):
        ct.launch(None, (1,), ct.kernel(lambda: on_host(1)), ())


def test_the_search_times_what_compiles(capsys):
    x = np.zeros(1 << 12, np.float32)
    result = ct.tune.exhaustive_search(
        [16, 0, 256, 8192], None, lambda n: (len(x) // (n or 1),), fill, lambda n: (x, 2.0, n)
    )
    assert [each.config for each in result.successes] == [16, 256]
    assert 0 < result.best.mean_us == min(each.mean_us for each in result.successes)
    assert [failure[:2] for failure in result.failures] == [
        (0, ct.TileTypeError),
        (8192, ValueError),
    ]
    assert capsys.readouterr().out.startswith("2 succeeded, 2 failed")
    assert (x == 2).all()
