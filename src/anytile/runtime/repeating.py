"""Generates a short launcher for a generated kernel that runs again on the CPU, at the same sizes.

The usual launcher remembers launches by their addresses, which `malloc` seldom repeats. Between
two kernels Python's own code and data leave the cache, so each step then costs ten times as much.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import cast

from anytile import ir
from anytile.runtime import context, tensors
from anytile.runtime.ahead import Precompiled
from anytile.runtime.arrays import HOST, is_tensor
from anytile.runtime.variant import Variant

# It takes a grid and the arguments, and says whether it has launched.
Repeater = Callable[[Sequence[int], Sequence[object]], bool]

_TEMPLATE = """
def launch(grid, given):
    {arguments}, = given
    if grid != first_grid or context.current is not how or not ({is_alike}):
        return False
    with DisableTorchFunction():
        {reads}
        if not ({holds}):
            return False
    bind({grid}, {words})(0)
    return True
"""


def _tensor_code(i: int, tensor: object, divisor: int) -> tuple[str, str]:
    """What reads the address and the bounds, and what must hold of them."""
    assert is_tensor(tensor)
    read, holds = f"at{i} = a{i}.data_ptr()", f"at{i} and not at{i} % {divisor}"
    size = len(tensor.untyped_storage())
    # The kernel kept within this tensor, so it will keep within another of its size.
    if size == tensor.nbytes == tensors.reach(tensor.shape, tensor.stride(), tensor.dtype):
        bounds = f"low{i} = at{i}; high{i} = at{i} + {size}"
        return f"{read}; {bounds}", f"{holds} and a{i}.nbytes == {size}"
    bounds = f"low{i} = storage.data_ptr(); high{i} = low{i} + len(storage)"
    return f"{read}; storage = a{i}.untyped_storage(); {bounds}", holds


def _aliasing(precompiled: Precompiled) -> list[str]:
    """The tests that the arrays overlap as the code assumes."""
    parameters = precompiled.artifact.assumptions.parameters
    arrays = [i for i, x in enumerate(parameters) if x.dtype is ir.MEMORY]
    twins = enumerate((precompiled.expected and precompiled.expected.overlaps) or ())
    tests = [f"at{arrays[i]} == at{arrays[twin]}" for i, (_, twin) in twins if twin != i]
    written = precompiled.written_groups
    for i, j in itertools.combinations(arrays, 2):
        if len(groups := {parameters[i].group, parameters[j].group}) > 1 and groups & written:
            tests.append(f"(high{i} <= low{j} or high{j} <= low{i})")
    return tests


def repeater(
    precompiled: Precompiled, variant: Variant, grid: Sequence[int], given: Sequence[object]
) -> Repeater | None:
    """`variant` has just run with these, each of which is one parameter."""
    artifact, torch = precompiled.artifact, sys.modules.get("torch")
    is_plain = all(type(x) is int or tensors.is_plain(type(x)) for x in given) if torch else False
    if not (torch and is_plain and variant.artifact is artifact):
        return None
    sizes = (*grid, 1, 1)[:3]
    ranges = iter(artifact.assumptions.ranges[3:])
    alike, reads, holds, words = [], [], _aliasing(precompiled), []
    with torch._C.DisableTorchFunction():
        for i, (x, parameter) in enumerate(
            zip(given, artifact.assumptions.parameters, strict=True)
        ):
            if parameter.dtype.is_integer:
                least, most = next(ranges)
                alike.append(f"{least} <= a{i} <= {most} and not a{i} % {parameter.divisor}")
                words.append(f"a{i}")
            elif is_tensor(x) and x.get_device() == HOST:
                read, test = _tensor_code(i, x, max(parameter.divisor, x.itemsize))
                alike.append(f"type(a{i}) in plain")
                reads.append(read)
                holds.append(test)
                words.append(f"at{i}, low{i}, high{i}, True")
            else:
                return None
    text = _TEMPLATE.format(
        arguments=", ".join(f"a{i}" for i in range(len(given))),
        is_alike=" and ".join(alike),
        reads="; ".join(reads),
        holds=" and ".join(holds) or True,
        grid=", ".join(map(str, sizes)),
        words=", ".join(words),
    )
    namespace = {
        "DisableTorchFunction": torch._C.DisableTorchFunction,
        "bind": variant.binders[(*sizes, *(x for x in given if type(x) is int))],
        "context": context,
        "first_grid": grid,
        "how": context.current,
        "plain": (torch.Tensor, torch.nn.Parameter),
    }
    exec(compile(text, "<anytile launcher>", "exec"), namespace)
    return cast(Repeater, namespace["launch"])
