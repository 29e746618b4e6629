"""Each refusal has cuTile's class, and points at the user's line."""

import numpy as np
import pytest

import anytile.cutile as ct
from anytile.errors import CompileError

ON_THE_HOST = np.zeros(4)
NAN, WEAK = ct.PaddingMode.NAN, ct.MemoryOrder.WEAK

# Each takes an int32 array `x` of rank 1, and a tile `t` of four of its elements.
REFUSALS = {
    ct.TileTypeError: [
        ("cast int64 to int32", lambda x, t: ct.store(x, 0, t.astype(ct.int64))),
        ("cast uint8 to int32", lambda x, t: ct.scatter(x, t, t.astype(ct.uint8))),
        ("cast 0.5 to int32", lambda x, t: x.tiled_view(4).store(0, 0.5)),
        ("cast float32 to int32", lambda x, t: x.tiled_view(4).atomic_store_add(0, t / 2)),
        ("exactly match", lambda x, t: x.tiled_view(4).atomic_store_or(0, t.astype(ct.int8))),
        ("exactly match", lambda x, t: ct.atomic_xor(x, t, t > 0)),
        ("not broadcastable", lambda x, t: x.tiled_view(8).store(0, t)),
        ("not broadcastable", lambda x, t: x.tiled_view(()).atomic_store_max(0, t)),
        ("not broadcastable", lambda x, t: ct.gather(x, 0, mask=t > 0)),
        ("do not broadcast", lambda x, t: t + ct.cat((t, t), 0)),
        ("array rank 1", lambda x, t: ct.store(x, 0, t[None])),
        ("tiled view rank 1", lambda x, t: x.tiled_view(4).load((0, 0))),
        ("signed integer", lambda x, t: x.tiled_view(4).load(0.0)),
        ("Expected a scalar", lambda x, t: ct.load(x, t, 4)),
        ("length to be 1", lambda x, t: x.tiled_view((4, 4))),
        ("not positive", lambda x, t: x.tiled_view(4, traversal_steps=0)),
        ("out of range for rank", lambda x, t: x.tiled_view(4).num_tiles(1)),
        ("boolean constant", lambda x, t: x.tiled_view(4).load(0, allow_tma=1)),
        ("integer constant", lambda x, t: x.tiled_view(4).store(0, t, latency=ct.bid(0))),
        ("int32 has no NAN", lambda x, t: ct.load(x, 0, 4, padding_mode=NAN)),
        ("memory order", lambda x, t: ct.atomic_add(x, 0, 1, memory_order=WEAK)),
        ("not directly subscriptable", lambda x, t: x[0]),
        ("as an argument", lambda x, t: ct.load(ON_THE_HOST, 0, 4)),
        ("Directly indexing", lambda x, t: t[0]),
        ("ct.Constant", lambda x, t: ct.zeros(x.shape, ct.int32)),
        ("past the limit", lambda x, t: ct.zeros((2**20, 2**20), ct.int32)),
        ("int32 and uint32", lambda x, t: t + t.astype(ct.uint32)),
        ("float16 and bfloat16", lambda x, t: ct.float16(1) * ct.bfloat16(1)),
        ("non-arithmetic", lambda x, t: t.astype(ct.tfloat32) * 2),
        ("non-arithmetic", lambda x, t: (t > 0) + (t < 0)),
        ("same data type", lambda x, t: t & t.astype(ct.int64)),
        ("Cannot reshape", lambda x, t: t.reshape((3, -1))),
        ("out of bounds", lambda x, t: t.extract(2, 2)),
        ("Unsupported input", lambda x, t: t @ t),
        ("scalar, not <tile", lambda x, t: 1 if t > 0 else 2),
        ("on one path and <tile", lambda x, t: t if ct.bid(0) else t / 2),
        ("not known at compile time", lambda x, t: (1, 2)[ct.bid(0)]),
        ("`is` cannot compare", lambda x, t: (ct.bid(0) == 0) is True),
        ("Expected a tile or a number", lambda x, t: t == np.array(3)),
        ("use it as a key", lambda x, t: ct.bid(0) in {0, 1}),
        ("incompatible", lambda x, t: print(f"{t:.2f}")),
        ("Not enough", lambda x, t: ct.printf("%d")),
        ("compile-time constant", lambda x, t: ct.static_assert(x.shape[0] == 8)),
        ("unexpected keyword", lambda x, t: ct.load(x, 0, 4, colour=1)),
    ],
    ct.TileValueError: [
        ("between 1 and 10", lambda x, t: x.tiled_view(4).load(0, latency=0)),
        ("between 1 and 10", lambda x, t: x.tiled_view(4).store(0, t, latency=11)),
        ("out of range of int8", lambda x, t: t.astype(ct.int8) + 128),
        ("out of range of int32", lambda x, t: ct.store(x, 0, 2**31)),
        ("64 bits", lambda x, t: ct.full(4, 2**64, ct.int64)),
        ("by zero", lambda x, t: ct.cdiv(4, 0)),
    ],
    ct.TileSyntaxError: [
        ("Undefined variable y", lambda x, t: y),  # noqa: F821
        ("only do arithmetic", lambda x, t: ct.reduce(t, 0, lambda a, b: ct.gather(x, a), 0)),
    ],
    ct.TileStaticAssertionError: [
        (r"failed: <tile\[int32, \(4,\)\]>", lambda x, t: ct.static_assert(t.ndim == 2, t)),
        ("not a compile-time constant", lambda x, t: ct.ensure_constant((1, ct.bid(0)))),
    ],
    ct.TileStaticEvalError: [
        ("cannot be called inside", lambda x, t: ct.static_eval(ct.sum(t))),
        ("past the limit", lambda x, t: ct.static_iter(iter(int, 1))),
    ],
    ct.StaticException: [
        ("ZeroDivisionError", lambda x, t: ct.static_eval(1 // 0)),
        ("KeyError: 'k'", lambda x, t: ct.static_exception(KeyError("k"))),
    ],
    ct.TileUnsupportedFeatureError: [("one device", lambda x, t: ct.multicast_store(x, 0, t))],
}


@ct.kernel
def attempt(function: ct.Constant, x):
    function(x, ct.load(x, 0, 4))


@pytest.mark.parametrize(
    ("kind", "message", "function"),
    [(kind, *case) for kind, cases in REFUSALS.items() for case in cases],
)
def test_refusal(kind, message, function):
    with pytest.raises(kind, match=message) as raised:
        ct.launch(None, (1,), attempt, (function, np.zeros(8, np.int32)))
    assert isinstance(raised.value, CompileError)
    assert raised.value.location[:2] == (__file__, function.__code__.co_firstlineno)


def forever(n):
    return forever(n + 1)


def catches():
    try:
        ct.bid(0)
    except ValueError:
        ct.bid(1)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda: forever(0), ct.TileRecursionError),
        (catches, ct.TileSyntaxError),
        (lambda: ct.bid(0), ct.TileTypeError),
    ],
)
def test_a_kernel_that_cannot_be_compiled(function, kind):
    with pytest.raises(kind, match=r"test_errors.py:\d+"):
        ct.launch(None, (1,), ct.kernel(function), ())
