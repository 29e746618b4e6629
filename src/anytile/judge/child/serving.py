"""Carries out each kind of request, on PyTorch tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from anytile import runtime
from anytile.judge import catalog
from anytile.judge.child import loading, speed
from anytile.judge.child.launches import count_reads
from anytile.judge.child.provenance import Provenance, address_of
from anytile.judge.messages import Call, Fault, Load, Measure, Outcome, Ready, Speed
from anytile.judge.trials import Strided


def _to_device(array: Strided) -> tuple[torch.Tensor, torch.Tensor]:
    """The whole storage, and the array in it."""
    storage = torch.from_numpy(array.bits).to("cuda", copy=True)
    typed = storage.view(getattr(torch, array.dtype))
    return storage, typed.as_strided(array.shape, array.strides, array.offset)


class Server:
    def __init__(self) -> None:
        self._on_gpu = bool(torch.cuda.device_count())  # Our code is told the truth.
        self._solve: Callable[..., Any] = print
        self._tensors: dict[str, torch.Tensor] = {}  # of the latest call
        self._arguments: list[Any] = []

    def ready(self) -> Ready:
        """A GPU that cannot be used is found out here, where no submission is blamed for it."""
        if not self._on_gpu:
            torch.zeros(1, device="cuda")  # This prints the mapping's notice, which is dropped.
            return Ready(None)
        try:
            runtime.backend_of(runtime.Device.of(torch.zeros(1, device="cuda").get_device()))
        except Exception as error:
            hint = "to judge on the CPU, set CUDA_VISIBLE_DEVICES to nothing"
            raise SystemExit(f"the GPU cannot be used: {error}\n{hint}") from None
        return Ready(torch.cuda.get_device_name())

    def answer(self, request: Load | Call | Measure) -> Outcome | Speed | Fault | None:
        try:
            match request:
                case Load():
                    self._solve = loading.load_solve(*request)
                    return None
                case Call():
                    return self._call(request)
                case Measure():
                    return self._measure(request)
        except BaseException as error:
            return loading.fault_of(error)

    def _call(self, request: Call) -> Outcome:
        placed = {name: _to_device(x) for name, x in (request.inputs | request.outputs).items()}
        self._tensors = {name: tensor for name, (_, tensor) in placed.items()}
        self._arguments = [*self._tensors.values(), *filter(None, [request.tile_size])]
        outcome = Outcome()
        provenance = Provenance((placed[x][0] for x in request.inputs), request.counts_reads)
        if request.checked:
            with runtime.checking(provenance.note_launch) as record, provenance:
                outcome.fault = self._attempt(outcome)
            launches = provenance.launches
            outcome.findings, outcome.launches = list(record.findings), len(launches)
            outcome.tilings = frozenset(launch.summary.tiling for launch in launches)
            outcome.gathers = [where for launch in launches for where in launch.gathers][:1]
            if request.counts_reads and not outcome.fault:
                outcome.reads = count_reads(launches)
        else:
            with provenance:
                outcome.fault = self._attempt(outcome)
        outcome.origins = {x: provenance[address_of(placed[x][0])] for x in request.outputs}
        if not outcome.fault:
            outcome.storages = {name: x.cpu().numpy() for name, (x, _) in placed.items()}
        return outcome

    def _attempt(self, outcome: Outcome) -> Fault | None:
        try:
            returned = self._solve(*self._arguments)
            if self._on_gpu:
                torch.cuda.synchronize()
        except BaseException as error:
            return loading.fault_of(error)
        outcome.returned_array = isinstance(returned, torch.Tensor | tuple)
        return None

    def _measure(self, request: Measure) -> Speed:
        problem, tensors = catalog.read(request.folder), [*self._tensors.values()]
        ours = loading.load_solve(problem.solution(problem.languages[0]), problem.parameters)
        calls = (
            partial(self._solve, *self._arguments),
            partial(problem.code.in_pytorch, torch, *tensors[: len(problem.inputs)]),
            partial(ours, *self._arguments),
        )
        submission, pytorch, solution = speed.milliseconds(calls, self._on_gpu)
        memory = speed.bytes_each_second(sum(x.nbytes for x in tensors), self._on_gpu)
        arithmetic = None
        if hasattr(problem.code, "operations"):
            arithmetic = speed.operations_each_second(tensors[0].dtype, self._on_gpu)
        return Speed(submission, pytorch, solution, memory, arithmetic)
