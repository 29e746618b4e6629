"""Runs hand-built IR on the CUDA target, and compares the result with the interpreter's."""

from functools import cache

import numpy as np

from anytile import cuda, ir, llvm, passes
from anytile.cuda.target import _assemble
from anytile.interpreter import Interpreter, Region

DTYPE_OF = {dtype.numpy: dtype for dtype in ir.DTYPES}


def random_array(shape, dtype, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    low, high = (0, 2) if dtype is ir.BOOL else (0, 7) if dtype.kind == "unsigned" else (-3, 4)
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype.numpy)


def whole(base, shape, dtype):
    """The view of this program's tile, in an array of such tiles."""
    strides = [dtype.size * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    start = ir.cast(ir.program_id(0), ir.I64) * (dtype.size * int(np.prod(shape)))
    return ir.Access.view(base, shape, start, strides, [0] * len(shape), shape)


def build(body, arguments, groups=None):
    """An argument is an array or an integer. `body` gets the parameters."""
    parameters = [
        ir.Parameter(f"a{i}", ir.MEMORY, 16, groups[i] if groups else i)
        if isinstance(x, np.ndarray)
        else ir.Parameter(f"n{i}", ir.I32, 1 if x % 16 else 16)
        for i, x in enumerate(arguments)
    ]
    function = ir.Function("kernel", parameters)
    with ir.building(function) as params:
        body(*params)
    return ir.verify(passes.remove_dead_code(function))


def copies(arguments):
    """Aligned copies, with an array that is given twice copied once."""
    made = {}
    for x in arguments:
        if isinstance(x, np.ndarray) and id(x) not in made:
            room = np.empty(x.nbytes + 64, np.uint8)
            made[id(x)] = room[-room.ctypes.data % 64 :][: x.nbytes].view(x.dtype).reshape(x.shape)
            made[id(x)][...] = x
    return [made.get(id(x), x) for x in arguments]


def region(x):
    if not isinstance(x, np.ndarray):
        return x
    return Region(x.ctypes.data, x.ctypes.data, x.ctypes.data + x.nbytes)


def simulate(function, grid, arguments, overrides, hints, sm=90):
    regions = map(region, arguments)
    words = [word for x in regions for word in (x if isinstance(x, Region) else [x])]
    simulation = cuda.SimulatedTarget(cuda.arch_of(sm)).compile(
        function, hints._replace(overrides=overrides)
    )
    simulation.launch(*grid, *words)


@cache
def gpu():
    return cuda.Backend(0)


def run_on_gpu(function, grid, arguments, overrides, hints):
    import torch

    arrays = {id(x): x for x in arguments if isinstance(x, np.ndarray)}
    views = {key: torch.from_numpy(x.reshape(-1).view(np.uint8)) for key, x in arrays.items()}
    tensors = {key: x.cuda() for key, x in views.items()}
    words = [tensors[id(x)].data_ptr() if id(x) in arrays else x for x in arguments]
    binary = gpu().target.compile(function, hints._replace(overrides=overrides))
    gpu().load(binary).bind(*grid, *words)(0)
    for key, view in views.items():
        view.copy_(tensors[key])


def compile_for(arch, function, hints):
    return cuda.Target(arch).compile(function, hints)


def assemble(function, sm=90, overrides=cuda.Overrides(), hints=passes.Hints()):  # noqa: B008
    """Gives the binary, and what ptxas says of its resources."""
    binary = compile_for(arch := cuda.arch_of(sm), function, hints._replace(overrides=overrides))
    target = arch.ptx_target
    _, report = _assemble(llvm.toolkit_file("ptxas"), target, binary.text)
    # With fewer at the start, the consumer would wait for ever for the producer's registers.
    assert not binary.plan.moves_registers or "Used 168 registers" in report
    return binary, report


class Checker:
    def __init__(self, run):
        self.run = run

    def __call__(
        self, body, *arguments, programs=1, thread_mapping=None, groups=None, plan=None, **hints
    ):
        function, grid = build(body, arguments, groups), (programs, 1, 1)
        expected, found = copies(arguments), copies(arguments)
        interpreter = Interpreter()
        interpreter.launch(function, grid, [*map(region, expected)])
        assert not interpreter.out_of_bounds
        overrides = cuda.Overrides(thread_mapping, **(plan or {}))
        self.run(function, grid, found, overrides, passes.Hints(**hints))
        for got, want in zip(found, expected, strict=True):
            if isinstance(got, np.ndarray):
                wide = np.float64 if DTYPE_OF[got.dtype].is_float else got.dtype
                np.testing.assert_array_equal(got.astype(wide), want.astype(wide))

    def tiles(self, compute, *inputs, programs=3, thread_mapping=None):
        """`inputs` are (dtype, shape). Each program stores what `compute` makes of its tiles."""
        arrays = [random_array((programs, *x[1]), x[0], seed) for seed, x in enumerate(inputs)]
        with ir.building(ir.Function("types", [])):
            types = [x.type for x in compute(*(ir.Value(*x) for x in inputs))]
        arrays += [np.zeros((programs, *shape), dtype.numpy) for dtype, shape in types]

        def body(*bases):
            sources = zip(bases, inputs, strict=False)
            loaded = [ir.load(whole(base, shape, dtype), dtype) for base, (dtype, shape) in sources]
            for base, x in zip(bases[len(inputs) :], compute(*loaded), strict=True):
                ir.store(whole(base, x.shape, x.dtype), x)

        self(body, *arrays, programs=programs, thread_mapping=thread_mapping)
