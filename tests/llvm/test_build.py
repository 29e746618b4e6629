"""Building for each machine, and loading."""

import os
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from anytile import ir, llvm
from anytile.cuda import arch_of
from anytile.errors import CompileError, DeviceError, Location
from tests.llvm import cases
from tests.llvm.harness import (
    THREADS,
    Cpu,
    Gpu,
    Map,
    build_assembly,
    build_object,
    define,
    load,
    undefined_symbols,
)

HOST = llvm.host()
QUICK = (ir.I8, ir.U64, ir.F8E4M3, ir.F16, ir.BF16, ir.F32, ir.F64)
DTYPES = [
    pytest.param(dtype, id=str(dtype), marks=() if dtype in QUICK else pytest.mark.long)
    for dtype in ir.DTYPES
]
NAMES = ["größe", 'a"b\\\n', "<lambda>", "expf", "memset", "llvm.trap", "1", "_", "", "add", "sin"]


def everything(dtype, shape):
    """One function that does every operation and cast of `dtype`."""
    maps = [case[-1] for case in (*cases.operations(dtype), *cases.conversions(dtype))]
    if dtype.is_narrow_float:  # the rest of the library is that of f32
        maps = [m for m in maps if not set(m.build.args) & {*ir.LIBRARY_FUNCTIONS} - {"exp", "tan"}]

    def body(address):
        for build, inputs in maps:
            dtypes = [ir.BOOL if x.dtype == bool else dtype for x in inputs]
            operands = [ir.read(address, 0, d, shape, volatile=True) for d in dtypes]
            ir.write(address, 0, build(*operands))

    return define(f"all{len(shape)}", 1, body)


@pytest.mark.parametrize("name", llvm.MACHINES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_code_needs_only_the_c_library(dtype, name):
    functions = [everything(dtype, shape) for shape in ((), (8,))]
    code = build_object(llvm.MACHINES[name], functions)
    assert undefined_symbols(code) <= llvm.C_LIBRARY


def test_undefined_symbols_are_listed_and_loading_them_raises():
    code = build_object(HOST, [define("f", 0, lambda: ir.call("not_anywhere"))])
    assert undefined_symbols(code) == {"not_anywhere"}
    with pytest.raises(RuntimeError):
        llvm.load_object(code, ["f"])
    assert load(HOST, [define("f", 1, lambda x: x + 1)])[0](1) == 2


@pytest.mark.parametrize("name", ["haswell", "avx512", "aarch64"])
def test_inner_loops_stay_in_vectors(name):
    machine = llvm.MACHINES[name]
    (wide,) = cases.operands(ir.F32, 1)
    maps = [Map(partial(ir.elementwise, f), [wide]) for f in ("exp", "exp2", "log", "tanh", "erf")]
    maps += [Map(partial(ir.maximum, propagate_nan=p), [wide] * 2) for p in (False, True)]
    for dtype in (*ir.FLOATS[:4], ir.I8, ir.I32):
        maps += [Map(partial(ir.cast, to=dtype), [wide])]
        maps += [Map(partial(ir.cast, to=ir.F32), cases.operands(dtype, 1))]
    built = Cpu(machine).functions(maps, (machine.vector_bytes,))
    assembly = build_assembly(machine, [function for function, _ in built])
    assert not re.findall(
        r"\t(call\w*|bl|vp?insr\w|vp?extr[bwd]|v\w+[a-df-z]ss)\t",
        assembly.replace("broadcast", " "),
    )


def test_a_product_and_a_sum_are_not_contracted():
    def body(address):
        a, b, c = (ir.read(address, 4 * i, ir.F32) for i in range(3))
        ir.write(address, 0, a * b + c)

    function = define("f", 1, body)
    for machine in llvm.MACHINES.values():
        assert "fmadd" not in build_assembly(machine, [function])
    assert "mul.rn.f32" in llvm.build_ptx(
        arch_of(90).machine, function, 32
    )  # ptxas would fuse a plain `mul`


def test_any_name_is_a_symbol():
    def body(x):
        return ir.cast(ir.elementwise("sin", ir.cast(x, ir.F64)) * 100.0, ir.I64)

    for call in load(HOST, [define(name, 1, body) for name in NAMES]):
        assert call(1) == 84


def add_natively(number):
    return load(HOST, [define("add", 1, lambda x: x + number)])[0](1)


def test_threads_build_at_once():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(add_natively, range(32))) == list(range(1, 33))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.posix
def test_a_child_builds_though_it_was_forked_during_a_build():
    done = threading.Event()

    def keep_building():
        while not done.wait(0.001):
            add_natively(1)

    builder = threading.Thread(target=keep_building)
    builder.start()
    try:
        for number in range(5):
            if not (child := os.fork()):
                try:
                    signal.alarm(20)
                    os._exit(add_natively(number))
                finally:
                    os._exit(99)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == number + 1
    finally:
        done.set()
        builder.join()


def test_a_lesser_processor_can_be_chosen(monkeypatch):
    name = next(name for name, machine in llvm.MACHINES.items() if llvm.runs_here(machine))
    monkeypatch.setenv("ANYTILE_CPU", name)
    assert llvm.host() is llvm.MACHINES[name]
    monkeypatch.setenv("ANYTILE_CPU", "abacus")
    with pytest.raises(DeviceError, match=f"'abacus', but this processor runs {name}"):
        llvm.host()


def assemble(function, sm, tmp_path):
    ptx = llvm.build_ptx(arch_of(sm).machine, function, THREADS)
    (source := tmp_path / "kernel.ptx").write_text(ptx)
    target = re.search(r"\.target (\w+)", ptx)[1]
    command = [llvm.toolkit_file("ptxas"), "-O0", f"-arch={target}", source, "-o", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return ptx


@pytest.mark.parametrize(("sm", "shape"), [(75, (2,)), (80, ()), (89, (3,)), (90, (2,))], ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_ptx_assembles(dtype, sm, shape, tmp_path):
    ptx = assemble(everything(dtype, shape), sm, tmp_path)
    assert f".maxntid {THREADS}" in ptx
    assert ".extern .func" not in ptx


def test_any_name_is_a_kernel(tmp_path):
    for name in NAMES:
        ptx = assemble(define(name, 0, lambda: None), 90, tmp_path)
        assert f".entry {llvm.symbol_name(name)}(" in ptx


def test_inline_ptx_reaches_the_shared_array(tmp_path):
    def body(out):
        text = f"mov.u32 $0, {llvm.SHARED_ARRAY};"
        ir.write(out, 0, ir.emit("asm", [], [(ir.U32, ())], text=text, constraints="=r").result)
        ir.emit("asm", text="bar.sync 0;", constraints="")
        ir.emit("asm", [], [(ir.U32, ())], text="unused", constraints="=r", volatile=False)

    assert "bar.sync 0;" in assemble(define("k", 1, body), 80, tmp_path)


def test_a_pair_of_casts_is_one_instruction():
    maps = [Map(partial(ir.cast, to=ir.BF16), cases.operands(ir.F32, 1))]
    ((function, _),) = Gpu(90).functions(maps, (2,))
    assert re.findall(r"cvt\.rn\S+", llvm.build_ptx(arch_of(90).machine, function, 32)) == [
        "cvt.rn.bf16x2.f32"
    ]


@pytest.mark.parametrize(
    ("text", "constraints", "message"),
    [
        ("mov.b64 $0, $2;", "=l,l", r"names \$2"),
        ("mov.b64 $0, $x;", "=l,l", "without an operand's number"),
        ("mov.b64 $0, ${1:z};", "=l,l", "without an operand's number"),
        ("", "=l", "has 1 constraints"),
        ("", "l,l", "'l' for a result"),
        ("", "=x,l", "'=x' for a result"),
        ("", "=l,n", "'n' for an operand"),
        ("", "=r,0", "'0' for an operand"),
    ],
)
def test_faulty_inline_ptx_is_refused_at_its_line(text, constraints, message):
    def body(x):
        ir.set_location(Location("kernel.py", 7))
        ir.emit("asm", [x], [(ir.I32, ())], text=text, constraints=constraints)

    with pytest.raises(CompileError, match=f"kernel.py:7: .*{message}"):
        llvm.build_ptx(arch_of(90).machine, define("k", 1, body), 32)


def test_libdevice_is_needed_only_by_kernels_that_call_it(monkeypatch):
    def kernel(name):
        return define("k", 1, lambda p: ir.write(p, 0, ir.elementwise(name, ir.read(p, 0, ir.F32))))

    monkeypatch.setattr("pathlib.Path.is_file", lambda path: False)
    assert "ex2.approx" in llvm.build_ptx(arch_of(90).machine, kernel("exp"), 32)
    with pytest.raises(DeviceError, match="needs libdevice"):
        llvm.build_ptx(arch_of(90).machine, kernel("tan"), 32)
