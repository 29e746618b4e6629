"""Runs machine-level IR: natively for each processor that is here, or on a GPU."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pytest
from llvmlite import binding

from anytile import ir, llvm
from anytile.cuda import arch_of
from anytile.interpreter import Interpreter, Region
from anytile.llvm.build import locked

DTYPE_OF = {dtype.numpy: dtype for dtype in ir.DTYPES}
THREADS = 128


class Map(NamedTuple):
    """`build` is given one IR value for each of the arrays `inputs`."""

    build: Callable[..., ir.Value]
    inputs: Sequence[np.ndarray]


def define(name, count, body):
    """A function of `count` i64 parameters, which returns what `body` does."""
    function = ir.Function(name, [ir.Parameter(f"p{i}", ir.I64) for i in range(count)])
    with ir.building(function) as params:
        result = body(*params)
        function.body.results = [result] if isinstance(result, ir.Value) else []
    return ir.verify(function)


def build_object(machine, functions, extra=""):
    return llvm.build_object(machine, llvm.build_text(machine, functions), extra)


def build_assembly(machine, functions):
    return llvm.build_assembly(machine, llvm.build_text(machine, functions))


def load(machine, functions, imports=None, extra=""):
    """A callable for each function, which takes arrays and integers."""
    code = build_object(machine, functions, extra)
    library = llvm.load_object(code, [function.name for function in functions], imports)

    def wrap(function):
        types = [ctypes.c_int64] * len(function.parameters)
        native = ctypes.CFUNCTYPE(ctypes.c_int64, *types)(library[function.name])
        return lambda *xs: native(*(x.ctypes.data if hasattr(x, "ctypes") else x for x in xs))

    return [wrap(function) for function in functions]


def interpret(function, *arguments):
    """Arrays are passed by their addresses."""
    interpreter, numbers = Interpreter(), []
    for x in arguments:
        if isinstance(x, np.ndarray):
            x, size = x.ctypes.data, x.nbytes
            interpreter.memory.add(Region(x, x, x + size))
        numbers.append(x)
    interpreter.launch(function, (1,), numbers)


class Target:
    def functions(self, maps, shape):
        """For each map, a function of (groups, output, *inputs), and the output's type."""
        built, lanes = [], shape[0] if shape else 1

        for build, inputs in maps:
            dtypes, result = [DTYPE_OF[x.dtype] for x in inputs], []

            def body(groups, output, *addresses, build=build, dtypes=dtypes, result=result):
                def group(i):
                    places = zip(addresses, dtypes, strict=True)
                    y = build(*(ir.read(a, i * (lanes * d.size), d, shape) for a, d in places))
                    ir.write(output, i * (lanes * y.dtype.size), y)
                    result.append(y.dtype)

                self.for_each(groups, group)

            built.append((define(f"map{len(built)}", 2 + len(inputs), body), *result))
        return built

    def run(self, maps, shape):
        """Each map's results, computed on scalars or on vectors of `shape`."""
        built, lanes, outputs = self.functions(maps, shape), shape[0] if shape else 1, []
        callables = self.load([function for function, _ in built])
        for call, (_, dtype), (_, inputs) in zip(callables, built, maps, strict=True):
            groups = -(-inputs[0].size // lanes)
            output = np.zeros(groups * lanes, dtype.numpy)
            call(groups, output, *(np.pad(x, (0, output.size - x.size), "edge") for x in inputs))
            outputs.append(output[: inputs[0].size])
        return outputs


class Cpu(Target):
    is_gpu = False

    def __init__(self, machine):
        self.machine = machine
        self.shapes = [(), (machine.vector_bytes // 2,)]

    def for_each(self, groups, group):
        ir.for_(0, groups, 1, [], lambda i, carried: group(i))

    def load(self, functions):
        return load(self.machine, functions)


class Gpu(Target):
    is_gpu = True
    shapes = ((), (2,))

    def __init__(self, sm):
        self.sm = sm

    def for_each(self, groups, group):
        def special(name):
            text = f"mov.u32 $0, %{name}.x;"
            return ir.emit("asm", [], [(ir.I32, ())], text=text, constraints="=r").result

        index = ir.cast(special("ctaid") * THREADS + special("tid"), ir.I64)
        ir.if_(index < groups, lambda: group(index))

    def load(self, functions):
        return [lambda *arguments, f=f: self._launch(f, *arguments) for f in functions]

    def _launch(self, function, groups, *arrays):
        import torch
        from cuda.bindings import driver

        def checked(status, result=None):
            assert status == driver.CUresult.CUDA_SUCCESS, status
            return result

        copies = [torch.from_numpy(x.view(np.uint8)).cuda() for x in arrays]
        ptx = llvm.build_ptx(arch_of(self.sm).machine, function, THREADS)
        module = checked(*driver.cuModuleLoadData(ptx.encode() + b"\0"))
        kernel = checked(*driver.cuModuleGetFunction(module, function.name.encode()))
        words = (groups, *(copy.data_ptr() for copy in copies))
        arguments, blocks = (words, (ctypes.c_int64,) * len(words)), -(-groups // THREADS)
        checked(*driver.cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, 0, arguments, 0))
        arrays[0].view(np.uint8)[:] = copies[0].cpu().numpy()
        checked(*driver.cuModuleUnload(module))


CPUS = [
    pytest.param(Cpu(llvm.host()), id="host"),
    *(
        pytest.param(Cpu(machine), id=name)
        for name, machine in llvm.MACHINES.items()
        if llvm.runs_here(machine) and machine.vector_bytes < llvm.host().vector_bytes
    ),
]
GPUS = [pytest.param(Gpu(sm), id=f"sm_{sm}", marks=pytest.mark.gpu) for sm in (75, 80, 90)]
TARGETS = CPUS + GPUS


def undefined_symbols(data: bytes) -> set[str]:
    """What an ELF object needs from outside."""
    with locked(), binding.ObjectFileRef.from_data(data) as file:
        wanted = (b".symtab", b".strtab")
        tables = {part.name(): part.data() for part in file.sections() if part.name() in wanted}
    entries = struct.iter_unpack("<IxxH16x", tables[b".symtab"])
    starts = [start for start, section in entries if start and not section]
    return {tables[b".strtab"][start:].partition(b"\0")[0].decode() for start in starts}
