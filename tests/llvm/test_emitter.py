"""Control flow, vectors, memory and atomics."""

import ctypes
import itertools
import threading

import numpy as np
import pytest

from anytile import ir, llvm
from anytile.errors import CompileError
from tests.llvm import cases
from tests.llvm.harness import CPUS, Map, build_assembly, build_object, define, interpret, load
from tests.support import casts

HOST = llvm.host()


def digest(indices):
    total = 0
    for index in indices:
        total = ir.I64.wrap(total * 31 + index + 1000)
    return total


@pytest.fixture(params=["short", "long"])
def either_length(request, monkeypatch):
    """The loops of a long function are written differently."""
    if request.param == "long":
        monkeypatch.setattr("anytile.llvm.emitter._SHORT_FUNCTION", 0)


@pytest.mark.parametrize("dtype", [ir.I8, ir.U8], ids=str)
def test_for_with_constant_bounds_never_wraps(dtype, either_length):
    def looping(indices):
        bounds = [ir.constant(x, dtype) for x in (indices.start, indices.stop, indices.step)]
        return lambda seed: ir.for_(
            *bounds, [seed], lambda i, carried: [carried[0] * 31 + ir.cast(i, ir.I64) + 1000]
        )[0]

    low, high = dtype.lowest, dtype.highest
    ranges = [range(high - 9, high, step) for step in (1, 3, 4)] + [range(low, low + 64, 16)]
    ranges += [range(low + 9, low, -step) for step in (1, 3, 4) if dtype.is_signed]
    functions = load(HOST, [define(f"f{i}", 1, looping(x)) for i, x in enumerate(ranges)])
    assert [f(0) for f in functions] == [*map(digest, ranges)]


@pytest.mark.parametrize("dtype", [ir.I8, ir.U8, ir.I64], ids=str)
def test_for_follows_range_and_never_wraps(dtype, either_length):
    def looping(fixed_step):
        def body(*bounds):
            start, stop, step = (ir.cast(x, dtype) for x in bounds)
            return ir.for_(
                start,
                stop,
                step if fixed_step is None else fixed_step,
                [ir.constant(0, ir.I64)],
                lambda i, carried: [carried[0] * 31 + ir.cast(i, ir.I64) + 1000],
            )[0]

        return body

    low, high = dtype.lowest, dtype.highest
    steps = [step for step in (0, 1, 3, -1, -3, high, low) if step >= low]
    ends = [low, low + 1, low + 7, 0, 5, high - 7, high - 1, high]
    functions = [define(f"f{i}", 3, looping(step)) for i, step in enumerate([None, *steps])]
    dynamic, *fixed = load(HOST, functions)
    for start, stop, (step, special) in itertools.product(
        ends, ends, zip(steps, fixed, strict=True)
    ):
        indices = range(start, stop, step)[:300] if step else ()
        if len(indices) < 300:
            assert dynamic(start, stop, step) == special(start, stop, 0) == digest(indices)


def test_nested_control_flow_and_halt():
    def collatz(out, count):
        def step(carried):
            n, steps = carried

            def odd():
                ir.write(out, 0, ir.read(out, 0, ir.I64) + 1)
                return [n * 3 + 1]

            ir.if_(steps > 100, lambda: ir.emit("halt").results)
            return [*ir.if_(ir.equal(n & 1, 1), odd, lambda: [n >> 1]), steps + 1]

        def each(i, carried):
            steps = ir.while_([i, ir.constant(0, ir.I64)], lambda c: c[0] > 1, step)[1]
            ir.write(out, i * 8, steps + carried[0])
            return [carried[1], carried[0]]

        ir.for_(1, count, 1, [count, count * 2], each)

    function = define("collatz", 2, collatz)
    actual, wanted = np.zeros((2, 40), np.int64)
    load(HOST, [function])[0](actual, 40)
    interpret(function, wanted, 40)
    assert actual.tolist() == wanted.tolist()
    assert actual[26] and not actual[27:].any()


@pytest.mark.parametrize("target", CPUS)
@pytest.mark.parametrize("dtype", [ir.BOOL, ir.U8, ir.BF16, ir.F32, ir.I64], ids=str)
def test_vectors_and_memory(dtype, target):
    def moving(lanes):
        def body(out, source, places):
            offsets, size = ir.read(places, 0, ir.I64, (lanes,)), lanes * dtype.size
            ir.emit("prefetch", [source, ir.as_i64(1 << 60)])
            a = ir.read(source, 1, dtype, (lanes,), volatile=True)
            b = ir.read(source, offsets, dtype, (lanes,))
            results = [
                ir.shuffle(a, b, [(5 * i + 1) % (2 * lanes) for i in range(lanes)]),
                ir.pack([ir.extract(b, -i % lanes) for i in range(lanes)]),
                ir.broadcast(ir.extract(a, lanes - 1), (lanes,)),
                ir.select(ir.iota(lanes) < 2, b, ir.constant(1, dtype, (lanes,))),
            ]
            for i, result in enumerate(results):
                ir.write(out, 1 + i * size, result)
            ir.write(out + (1 + 4 * size), offsets, a)

        return define(f"move{lanes}", 3, body)

    rng, counts = np.random.default_rng(0), (1, 2, 5, 16, 67)
    functions = [moving(lanes) for lanes in counts]
    for lanes, function, native in zip(
        counts, functions, load(target.machine, functions), strict=True
    ):
        source = rng.integers(0, 4, (lanes + 1) * dtype.size, np.uint8)
        places = rng.integers(0, lanes, lanes) * dtype.size
        actual, wanted = np.zeros((2, 1 + 5 * lanes * dtype.size), np.uint8)
        native(actual, source, places)
        interpret(function, wanted, source, places)
        assert actual.tolist() == wanted.tolist()


@pytest.mark.parametrize("target", CPUS)
@pytest.mark.parametrize("lanes", [1, 3, 16, 100])
def test_all_lanes(lanes, target):
    def body(mask):
        return ir.cast(ir.all_lanes(ir.read(mask, 0, ir.BOOL, (lanes,))), ir.I64)

    (call,) = load(target.machine, [define("every", 1, body)])
    assert [call(np.arange(lanes) != i) for i in range(lanes + 1)] == [0] * lanes + [1]


def test_a_streaming_write_bypasses_the_cache():
    def body(out, source):
        ir.emit("write", [out, ir.as_i64(0), ir.read(source, 0, ir.F32, (32,))], streaming=True)

    function = ir.Function("copy", [ir.Parameter(name, ir.I64) for name in "ab"])
    with ir.building(function) as params:
        body(*params)
    assert "vmovntps" in build_assembly(llvm.MACHINES["haswell"], [function])
    source, buffer = np.arange(32, dtype=np.float32), np.zeros(48, np.float32)
    out = buffer[-buffer.ctypes.data % 64 // 4 :][:32]
    load(HOST, [function])[0](out, source)
    assert out.tolist() == source.tolist()


def test_the_longest_vector():
    x, (host,) = np.arange(512, dtype=np.float32), CPUS[0].values
    (actual,) = host.run([Map(lambda x: ir.cast(x, ir.U8) + ir.iota(256, ir.U8), [x])], (256,))
    assert actual.tolist() == [(min(i, 255) + i) % 256 for i in range(512)]


def update(address, *data, **attrs):
    return ir.emit("update", [address, *data], [data[0].type], **attrs).result


@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
def test_each_update(dtype):
    kinds = [
        "add",
        "min",
        "max",
        "exchange",
        "cas",
        *([] if dtype.is_float else ["and", "or", "xor"]),
    ]
    orders = itertools.cycle(("relaxed", "acquire", "release", "acq_rel"))
    old, new = (x[::7].copy() for x in cases.operands(dtype, 2))
    expected = np.where(np.arange(old.size) % 2, old, new)

    def updating(kind):
        def body(memory, results, *sources):
            def each(i, carried):
                data = [ir.read(source, i, dtype) for source in sources[: 1 + (kind == "cas")]]
                ir.write(
                    results, i, update(memory + i, *data, kind=kind, order=ir.Order(next(orders)))
                )

            ir.for_(0, old.nbytes, dtype.size, [], each)

        return define(kind, 4, body)

    functions = [updating(kind) for kind in kinds]
    for function, native in zip(functions, load(HOST, functions), strict=True):
        actual, wanted, results = old.copy(), old.copy(), np.zeros_like(old)
        interpret(function, wanted, np.zeros_like(old), new, expected)
        native(actual, results, new, expected)
        if function.name in ("min", "max"):  # either zero may win
            with np.errstate(all="ignore"):
                actual = np.where((actual == 0) & (wanted == 0), wanted, actual)
        casts.assert_same(results, old, label=function.name)
        casts.assert_same(actual, wanted, old, new, label=function.name)


@pytest.mark.parametrize("dtype", [ir.I32, ir.F32], ids=str)
def test_no_update_is_lost_between_threads(dtype):
    def body(address):
        def each(i, carried):
            update(address, ir.constant(1, dtype), kind="add")

        ir.for_(0, 1_000_000, 1, [], each)

    (count,), total = load(HOST, [define("count", 1, body)]), np.zeros(1, dtype.numpy)
    threads = [threading.Thread(target=count, args=[total]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total[0] == 4_000_000


def test_calls_reach_siblings_imports_and_extra_text():
    seen = []
    record = ctypes.CFUNCTYPE(None, ctypes.c_int64)(seen.append)
    extra = """
        declare void @record(i64)
        define void @by_hand(i64 %x) {
          %y = add i64 %x, 100
          call void @record(i64 %y)
          ret void
        }"""
    outer = define("outer", 1, lambda x: [ir.call(name, x) for name in ("in ner", "by_hand")])
    inner = define("in ner", 1, lambda x: ir.call("record", x * 2))
    imports = {"record": ctypes.cast(record, ctypes.c_void_p).value}
    load(HOST, [outer, inner], imports, extra)[0](7)
    assert seen == [14, 107]


def test_scalar_parameters_follow_the_c_convention():
    dtypes = (ir.BOOL, ir.I8, ir.F32, ir.U16, ir.F64, ir.BF16)
    function = ir.Function("total", [ir.Parameter(str(dtype), dtype) for dtype in dtypes])
    with ir.building(function) as params:
        function.body.results = [sum(ir.cast(x, ir.F64) for x in params)]
    library = llvm.load_object(build_object(HOST, [function]), ["total"])
    c = ctypes
    types = (c.c_bool, c.c_int8, c.c_float, c.c_uint16, c.c_double, c.c_uint16)
    total = c.CFUNCTYPE(c.c_double, *types)(library["total"])
    assert total(True, -3, 0.5, 65535, 0.25, 0x4000) == 65535.75


@pytest.mark.skipif(not HOST.is_x86, reason="the text is x86's")
def test_inline_assembly_with_two_results():
    def body(a, b):
        text, types = 'xchg $0, $1 # "é\\\n', [a.type] * 2
        x, y = ir.emit("asm", [a, b], types, text=text, constraints="=r,=r,0,1").results
        return x - y

    assert load(HOST, [define("swap", 2, body)])[0](1, 10) == 9


def test_a_tile_operation_is_refused():
    function = define("f", 0, lambda: ir.emit("program_id", [], [(ir.I32, ())], axis=0).result)
    with pytest.raises(CompileError, match="program_id was not lowered"):
        build_object(HOST, [function])
