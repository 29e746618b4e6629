"""Plans a cuTile launch as a node of a graph."""

from collections.abc import Sequence

from torch import SymInt, Tensor
from torch.utils import _pytree as pytree

from anytile import runtime
from anytile.compat.inductor.nodes import Launch, Refusal, check_stream
from anytile.compat.inductor.symbolic import ADDRESSES, example_of
from anytile.cutile._host import execution
from anytile.cutile._host.parameters import Parameter
from anytile.runtime.writes import uses_addresses, writes_of


def _settled(parameter: Parameter, value: object) -> object:
    """Guards on the integers that are compiled in, as they may decide what is written."""
    if not (parameter.constant or parameter.needs_packing):
        return value
    for tensor in (x for x in pytree.tree_leaves(value) if isinstance(x, Tensor)):
        for axis in parameter.array.static_shape_dims:
            int(tensor.shape[axis % tensor.ndim])
    return pytree.tree_map_only(SymInt, int, value)


def _example(value: Tensor | SymInt) -> object:
    if isinstance(value, SymInt):
        return max(example_of(value), 2)  # as 1 would be compiled in
    shape, strides = (tuple(map(example_of, x)) for x in (value.shape, value.stride()))
    return runtime.Array(0, 0, 0, True, runtime.HOST, value.dtype, shape, strides)


def plan(
    stream: object,
    grid: tuple[int, ...],
    kernel: execution.kernel,
    arguments: Sequence[object],
    /,
    *,
    programmatic_dependent_launch: bool = False,
) -> Launch:
    if not isinstance(kernel, execution.kernel) or len(arguments) != len(kernel._parameters):
        raise Refusal("it is not given a kernel with its arguments")
    check_stream(stream, arguments)
    arguments = tuple(map(_settled, kernel._parameters, arguments))
    examples = pytree.tree_map_only((Tensor, SymInt), _example, arguments)
    packed = [*map(Parameter.pack, kernel._parameters, examples)]
    function, guards = kernel._kernel.traced(packed, runtime.Options())
    if uses_addresses(function):
        raise Refusal(ADDRESSES)
    # An item of an argument is named as `x[0]`. All the items count as written if one is.
    names = {x.partition("[")[0] for x in writes_of(function).arrays}
    changed = [x for p, x in zip(kernel._parameters, arguments, strict=True) if p.name in names]
    written = [x for x in pytree.tree_leaves(changed) if isinstance(x, Tensor)]
    run = lambda grid, arguments: kernel._start(None, grid, arguments)  # noqa: E731
    return Launch(run, (grid, arguments), written, holds=guards.hold if guards else None)
