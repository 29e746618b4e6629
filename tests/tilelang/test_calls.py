import importlib
import subprocess
import sys

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import runtime, tilelang
from anytile.errors import KernelAssertionError, LaunchError
from anytile.tilelang.autotuner import AutoTuner, set_autotune_inputs


@tilelang.jit(out_idx=[-1])
def factory(columns, block=8):
    rows = T.dynamic("rows")

    @T.prim_func
    def add(
        a: T.Tensor((rows, columns), "float32"),
        b: T.Tensor((rows,), "float32"),
        scale: T.float32,
        out: T.Tensor((rows, columns), "float32"),
    ):
        with T.Kernel(T.ceildiv(rows, block)) as at:
            for i, j in T.Parallel(block, columns):
                out[at * block + i, j] = a[at * block + i, j] * scale + b[at * block + i]

    return add


@tilelang.jit
def eager(x, shift: T.int32, block=4):
    rows, stride = T.const("rows, stride")
    columns = T.dynamic("columns")
    x: T.StridedTensor[(rows, columns), (stride, 1), T.int32]
    out, sums = T.empty(columns, rows, dtype=T.int32), T.empty((columns,), T.int32)
    with T.Kernel(T.ceildiv(columns, block)) as at:
        tile = T.alloc_fragment((rows, block), T.int32)
        T.copy(x[0, at * block], tile)
        T.reduce_sum(tile, sums[at * block : (at + 1) * block], dim=0)
        for i, j in T.Parallel(rows, block):
            out[at * block + j, i] = tile[i, j] + shift
    return sums, out


@pytest.mark.parametrize("name", ["numpy", pytest.param("torch", marks=pytest.mark.torch)])
@pytest.mark.parametrize("rows", [0, 1, 21])
def test_a_factory_with_a_dynamic_size(name, rows):
    library = importlib.import_module(name)
    a, b = (
        library.ones((rows, 5), dtype=library.float32),
        library.arange(rows, dtype=library.float32),
    )
    got = factory(5)(a, b, 2.5)
    assert type(got) is type(a)
    np.testing.assert_array_equal(got, a * 2.5 + b[:, None])


def test_a_size_is_read_from_the_array_that_has_it_bare():
    @tilelang.jit
    def count(scales, x):
        n = T.const("n")
        scales: T.Tensor[(T.ceildiv(n, 4),), T.int32]
        x: T.Tensor[(n,), T.int32]
        with T.Kernel(1):
            scales[0] = n

    count(scales := np.zeros(3, np.int32), np.zeros(10, np.int32))
    assert scales[0] == 10


def test_a_kernel_is_made_once():
    assert factory(5) is factory(columns=5, block=8) is not factory(5, 4)


@pytest.mark.parametrize("rows, columns", [(3, 9), (1, 2), (5, 1)])
def test_the_eager_style(rows, columns, torch):
    x = torch.arange(100, dtype=torch.int32).view(10, 10)[:rows, 1 : columns + 1]
    sums, out = eager(x, shift=7)
    assert torch.equal(out, x.T + 7)
    assert sums.tolist() == x.sum(0).tolist()


def test_compiling_the_eager_style_without_tensors():
    assert eager.compile(rows=2, stride=3)(np.ones((2, 3), np.int32), 1)[0].tolist() == [2, 2, 2]
    with pytest.raises(LaunchError, match="value of `rows`"):
        eager.compile(stride=3)


A, B = np.ones((4, 5), np.float32), np.ones(4, np.float32)
ON_A_GPU = runtime.as_array(B)._replace(device=0)


@pytest.mark.parametrize(
    "arguments, words",
    [
        ((A[:, :3], B, 1), r"`a` must have shape \(rows = 4, 5\), but has \(4, 3\)"),
        ((A, B[:3], 1), r"`b` must have shape \(rows = 4\), but has \(3\)"),
        ((B, B, 1), r"`a` must have shape \(rows, 5\), but has \(4\)"),
        ((A, B.astype(np.float16), 1), "`b` must have dtype float32, but has float16"),
        ((np.asfortranarray(A), B, 1), r"`a` must have strides \(5, 1\), but has \(1, 4\)"),
        ((A[::-1], B, 1), r"(?s)`a` must have strides .*no negative stride"),
        ((A, ON_A_GPU, 1), "`a` on cpu and `b` on cuda:0"),
        ((A, None, 1), "`b` must be an array, not NoneType"),
        ((A, B, "1"), "`scale` must be a number of float32, not str"),
        ((A, B), r"takes 3 arguments \(a, b, scale\), not 2"),
    ],
)
def test_a_bad_call_names_the_parameter(arguments, words):
    factory(5)(A, B, 1.0)
    with pytest.raises(LaunchError, match=words):
        factory(5)(*arguments)


def test_a_bad_eager_call():
    x = np.ones((2, 2), np.int32)
    for arguments, words in [
        ((x,), "`shift` is missing"),
        ((x, 1.5), "`shift`"),
        ((x, 2**40), "`shift`"),
    ]:
        with pytest.raises(LaunchError, match=words):
            eager(*arguments)
    with pytest.raises(LaunchError, match="`x` must have dtype int32, but has int64"):
        eager(x.astype(np.int64), 1)
    with pytest.raises(LaunchError, match="no parameter `blocks`"):
        eager(x, 1, blocks=2)


def test_several_launches_with_loops_and_branches_on_the_host():
    @tilelang.jit
    def powers(x, count: T.int32):
        x: T.Tensor[(4,), T.int32]
        assert count >= 0, "count is negative"
        doubled = T.alloc_global(4, T.int32)
        for step in range(count):
            with T.Kernel(4) as i:
                doubled[i] = x[3 - i] * 2
            if step % 2:
                with T.Kernel(4) as i:
                    x[i] = doubled[i] + step

    powers(x := np.arange(4, dtype=np.int32), 4)
    assert x.tolist() == [5, 9, 13, 17]
    with pytest.raises(KernelAssertionError, match="count is negative"):
        powers(x, -1)


@T.macro
def accumulate(total: T.Ref, value, limit=10):
    if value > limit:
        return -1
    total += value
    return value


def test_macros_take_values_and_references(run):
    @T.prim_func
    def kernel(x: T.Tensor(4, "int32")):
        with T.Kernel(1, threads=1):
            total = T.alloc_var("int32", 100)
            x[3] = (
                accumulate(x[0], x[0])
                + accumulate(total, x[1]) * 10
                + accumulate(total, x[2]) * 100
            )
            x[1], x[2] = total, x[1]

    assert run(kernel, np.array([3, 4, 50, 0], np.int32)).tolist() == [6, 104, 4, -57]


def test_persistent_kernels_visit_each_tile_once(run):
    @T.prim_func
    def kernel(x: T.Tensor((5, 11), "int32")):
        with T.Kernel(3) as worker:
            for i, j in T.Persistent([5, 11], 3, worker, group_size=4):
                T.atomic_add(x[i : i + 1, j], 1)
            tiles = T.PersistentTileScheduler(5, 11, num_workers=3, swizzle_size=4)
            tiles.init(worker)
            while tiles.valid():
                T.atomic_add(x[tiles.m_idx : tiles.m_idx + 1, tiles.n_idx], 10)
                tiles.next_tile()

    assert (run(kernel, np.zeros((5, 11), np.int32)) == 11).all()


def test_printing_and_assertions(run, capsys):
    @T.prim_func
    def kernel(x: T.Tensor(2, "int32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            T.print(x, "all")
            if t == 1:
                T.print(x[t] * 2)
                T.device_assert(x[t] > 0, "not positive")

    run(kernel, np.array([-5, 6], np.int32))
    assert [line.rpartition("=")[2] for line in capsys.readouterr().out.splitlines()] == [
        "-5",
        "6",
        "12",
    ]
    with pytest.raises(KernelAssertionError, match="not positive"):
        run(kernel, np.array([5, -6], np.int32))


@tilelang.autotune(configs=[{"block": 0}, {"block": 16}, {"block": 32}])
@tilelang.jit
def increment(x, block):
    n = T.const("n")
    x: T.Tensor[(n,), T.float32]
    assert block > 0
    with T.Kernel(T.ceildiv(n, block)) as at:
        for i in T.Parallel(block):
            x[at * block + i] += 1


def test_tuning_leaves_the_arguments_alone():
    x = np.zeros(100, np.float32)
    increment(x)
    increment(x, block=7)
    assert (x == 2).all()
    assert increment.compile(x).config["block"] in (16, 32)


def test_tuning_passes_over_a_wrong_configuration(torch):
    def make(scale):
        @T.prim_func
        def kernel(x: T.Tensor(8, "float32"), out: T.Tensor(8, "float32")):
            with T.Kernel(8) as i:
                out[i] = x[i] * scale

        return kernel

    tuner = AutoTuner.from_kernel(make, [{"scale": 1}, {"scale": 2}, {"scale": 3}])
    tuner.set_compile_args(out_idx=[1]).set_profile_args(ref_prog=lambda x: x * 2)
    with set_autotune_inputs(torch.arange(8.0)):
        assert tuner.run().config == {"scale": 2}
    profiler = tilelang.compile(make(2), -1).get_profiler()
    profiler.assert_allclose(lambda x: x + x)
    assert profiler.do_bench(warmup=1, rep=1) > 0
    with pytest.raises(AssertionError, match="elements differ"):
        profiler.assert_allclose(lambda x: x)


def test_importing_needs_no_torch():
    code = "import sys, anytile.tilelang; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize("name", ["uint8", "float8_e4m3fn", "bool", "float16"])
def test_a_parameter_describes_its_type_and_can_be_made_up(torch, name):
    from anytile.tilelang.utils.tensor import get_tensor_supply

    @T.prim_func
    def kernel(x: T.Tensor(4, name)):
        with T.Kernel(1):
            x[0] = x[1]

    (param,) = tilelang.compile(kernel).params
    kinds = param.is_unsigned(), param.is_float8(), param.is_boolean(), param.is_float4()
    assert kinds == (name == "uint8", name == "float8_e4m3fn", name == "bool", False)
    param.dtype = name
    assert get_tensor_supply()(param).dtype is getattr(torch, name)


def test_a_kernel_shows_its_function_and_its_source(capsys, tmp_path):
    @tilelang.jit
    def clear(x: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            x[0] = 0

    kernel, file = clear.compile(), tmp_path / "sources" / "clear.txt"
    kernel.print_source_code()
    kernel.print_source_code(file=str(file))
    assert clear.func.__name__ == "clear" and "store" in file.read_text()
    assert capsys.readouterr().out == file.read_text() + "\n"
