"""Builds kernels straight in the IR, for tests of what lies below the languages."""

import inspect

from anytile import ir, runtime


def kernel(build):
    """A kernel whose body `build` makes, given an `ArrayValue` or a scalar for each parameter."""

    def trace(function, values, options):
        with ir.building(function):
            build(*values)
        ir.verify(function)

    slots = [runtime.Slot(name) for name in inspect.signature(build).parameters]
    return runtime.Kernel(build.__name__, slots, trace)


def at(array, index, mask=ir.TRUE):
    """The access to the elements of `array` that a tile or a scalar numbers."""
    shape = ir.broadcast_shapes(index.shape, mask.shape)
    offsets = ir.broadcast(ir.as_i64(index) * array.dtype.size, shape)
    return ir.Access.gather(array.base, offsets, mask)


def load(array, index, mask=ir.TRUE):
    return ir.load(at(array, index, mask), array.dtype)


def store(array, index, value, mask=ir.TRUE):
    ir.store(at(array, index, mask), ir.cast(value, array.dtype))


def function(build, **parameters):
    """A function with a parameter of each given type. Arrays hold f32, and never overlap."""
    listed = [
        ir.Parameter(name, dtype, group=i) for i, (name, dtype) in enumerate(parameters.items())
    ]
    result = ir.Function(build.__name__, listed)
    with ir.building(result) as params:
        build(*[runtime.ArrayValue(x, ir.F32) if x.dtype is ir.MEMORY else x for x in params])
    return ir.verify(result)


def named(function, *names):
    return [op for op in function.body.walk() if op.name in names]
