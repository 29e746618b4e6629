"""Turns the launches of a call into data."""

from collections.abc import Callable, Hashable, Sequence
from itertools import islice

import torch
from torch import Tensor

from anytile import ir, runtime
from anytile.passes.analysis.flow import Flow
from anytile.runtime import forms, launcher
from anytile.runtime.context import Binder, Sizes, Start
from benchmarks.case import Call
from benchmarks.libraries import storages
from benchmarks.libraries.launches import Array, Launch, dumps

_Launcher = Callable[..., runtime.Variant]


def _accessed(function: ir.Function, *names: str) -> list[int]:
    """The parameters that such operations may reach."""
    bases = [op.operands[0] for op in function.body.walk() if op.name in names]
    reached = Flow(function).upstream(bases, lambda x: x.dtype is ir.MEMORY)
    return [i for i, x in enumerate(function.body.params) if x in reached]


class Recorder:
    """Make it before any kernel is launched, and give `watch` to `runtime.watching`."""

    def __init__(self) -> None:
        self._launches: dict[Hashable, Launch] | None = None
        self._count = 0
        self._tensors: list[Tensor] = []
        generate = launcher.generate

        # A watcher sees only addresses, so the tensors are taken on their way into the launcher.
        def noting_tensors(shapes: Sequence[forms.Form], *rest: object) -> _Launcher:
            def noted(grid: object, given: Sequence[object], *more: object, **named: object):
                try:
                    if self._launches is not None:
                        self._note(shapes, given)
                    return launch(grid, given, *more, **named)
                finally:
                    self._tensors = []

            launch = generate(shapes, *rest)
            return noted

        launcher.generate = noting_tensors

    def _note(self, shapes: Sequence[forms.Form], given: Sequence[object]) -> None:
        """A launcher that was made for other forms passes the arguments on to the right one."""
        try:
            pairs = zip(shapes, given, strict=True)
            leaves = [x for pair in pairs for _, x in forms.flatten(runtime.Slot(""), *pair)]
        except (ValueError, TypeError, LookupError, AttributeError):
            return
        # An object with a `data_ptr` of its own may point anywhere into a tensor that it holds.
        held = [y for x in given if hasattr(x, "data_ptr") for y in vars(x).values()]
        self._tensors = [x for x in [*leaves, *held] if isinstance(x, Tensor)]

    def watch(self, variant: runtime.Variant, sizes: Sizes, make: Callable[[], Binder]) -> Binder:
        bind = make()

        def bind_and_record(*words: float) -> Start:
            start = bind(*words)

            def record_and_start(stream: int) -> None:
                if (launches := self._launches) is not None:
                    self._launches = None  # A library may run PyTorch's operators by its kernels.
                    with torch._C.DisableTorchFunction():
                        self._add(launches, variant, words)
                    self._launches = launches
                start(stream)

            return record_and_start

        return bind_and_record

    def launches_of(self, call: Call) -> bytes:
        """A pickled list of the distinct ones."""
        self._launches, self._count = {}, 0
        call()
        launches, self._launches = list(self._launches.values()), None
        return dumps(launches)

    def _add(
        self, launches: dict[Hashable, Launch], variant: runtime.Variant, words: Sequence[float]
    ) -> None:
        function, rest = variant.function, iter(words)
        assert variant.backend
        grid = tuple(islice(rest, 3))
        by_address = {x.data_ptr(): x for x in sorted(self._tensors, key=Tensor.numel)}
        owners: dict[int, Tensor] = {}  # a tensor of each storage, by the storage's address
        arguments: list[Array | float] = []
        for parameter in function.parameters:
            if parameter.dtype is not ir.MEMORY:
                arguments.append(next(rest))
                continue
            address, *_ = islice(rest, variant.backend.array_words)
            x = by_address[max(start for start in by_address if start <= address)]
            owners.setdefault(low := x.untyped_storage().data_ptr(), x)
            form = storages.dtype_name(x), tuple(x.shape), x.stride()
            arguments.append(Array(list(owners).index(low), address - low, *form))
        if (key := (variant, grid, *arguments)) not in launches:
            read, written = (
                frozenset(arguments[i].storage for i in _accessed(function, name, "atomic"))
                for name in ("load", "store")
            )
            memory = tuple(storages.describe(x, i in read) for i, x in enumerate(owners.values()))
            hints = variant.hints._asdict()
            launches[key] = Launch(function, hints, grid, (*arguments,), memory, read, written, ())
        launches[key] = launches[key]._replace(positions=(*launches[key].positions, self._count))
        self._count += 1
