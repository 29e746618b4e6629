"""Works out what must hold for a precompiled kernel's launch on the CPU to be repeated natively."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from anytile import ir
from anytile.runtime import context, tensors
from anytile.runtime.ahead import Precompiled
from anytile.runtime.arrays import HOST, is_tensor
from anytile.runtime.rehearsals import Launch
from anytile.runtime.reports import raise_failure


class Caller(NamedTuple):
    """A function whose call with `args`, and with `keyword`, has just made a launch.

    It must make that launch whatever the tensors are, while each `watched` variable has its value.
    """

    function: Callable[..., object]
    args: Sequence[object]
    keyword: str
    watched: Sequence[tuple[Mapping[str, object], str, object]]


def _aliasing(precompiled: Precompiled) -> Iterator[tuple[int, int, bool]]:
    """The pairs of arrays that the code takes to be one, or else to be apart."""
    parameters = precompiled.artifact.assumptions.parameters
    arrays = [i for i, x in enumerate(parameters) if x.dtype is ir.MEMORY]
    twins = enumerate((precompiled.expected and precompiled.expected.overlaps) or ())
    yield from ((arrays[i], arrays[twin], True) for i, (_, twin) in twins if twin != i)
    written = precompiled.written_groups
    for i, j in itertools.combinations(arrays, 2):
        if len(groups := {parameters[i].group, parameters[j].group}) > 1 and groups & written:
            yield i, j, False


def _is_plain(x: object) -> bool:
    if is_tensor(x):
        return tensors.is_plain(type(x)) and x.get_device() == HOST
    return type(x) in (int, bool) or (type(x) is float and x != 0)  # as 0.0 equals -0.0


def repeater(
    precompiled: Precompiled, launch: Launch, given: Sequence[object], caller: Caller
) -> Callable[..., object] | None:
    """What can take the caller's place. Each of `given` is one parameter of the kernel."""
    from anytile.cpu import launch as on_cpu  # imported here, as LLVM takes long to load
    from anytile.cpu import repeats

    artifact, executable = precompiled.artifact, launch.variant.executable
    is_suited = (
        launch.variant.artifact is artifact
        and launch.variant.artifact_for(launch.sizes) is artifact
        and context.current == context.Context()
        and all(map(_is_plain, caller.args))
        and not any(report.render or report.error for report in artifact.reports)
    )
    positions = [i for i, x in enumerate(caller.args) if is_tensor(x)]
    arrays = [(i, x) for i, x in enumerate(given) if is_tensor(x)]
    is_in_order = [id(caller.args[i]) for i in positions] == [id(x) for _, x in arrays]
    if not (is_suited and is_in_order and isinstance(executable, on_cpu.Executable)):
        return None
    parameters = artifact.assumptions.parameters

    def read_log(log: memoryview) -> None:
        raise_failure(artifact.reports, np.frombuffer(log, np.uint8))

    watched = *caller.watched, (vars(context), "current", context.current)
    return repeats.repeater(
        executable,
        repeats.Call(caller.args, caller.keyword, watched, caller.function),
        launch.sizes[:3],
        launch.words,
        [
            repeats.TensorArgument(at, i, max(parameters[i].divisor, x.itemsize), x.itemsize)
            for at, (i, x) in zip(positions, arrays, strict=True)
        ],
        [repeats.Pair(*x) for x in _aliasing(precompiled)],
        read_log if artifact.reports else None,
    )
