"""Carries out each kind of request, on PyTorch tensors."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch

from anytile import check, runtime
from anytile.judge import catalog
from anytile.judge.child import endless, loading, speed
from anytile.judge.child.launches import Launch, count_reads, storages_of
from anytile.judge.child.provenance import Provenance, address_of
from anytile.judge.messages import (
    Call,
    Draw,
    Fault,
    KernelPage,
    Load,
    Measure,
    Outcome,
    Patience,
    Profile,
    Ready,
    Request,
    Speed,
)
from anytile.judge.trials import Strided

_REFUSAL = "portability"  # the kind of such a finding


def _to_device(array: Strided) -> tuple[torch.Tensor, torch.Tensor]:
    """The whole storage, and the array in it."""
    storage = torch.from_numpy(array.bits).to("cuda", copy=True)
    typed = storage.view(getattr(torch, array.dtype))
    return storage, typed.as_strided(array.shape, array.strides, array.offset)


class Server:
    def __init__(self) -> None:
        self._on_gpu = bool(torch.cuda.device_count())  # Our code is told the truth.
        self._solve: Callable[..., object] = print
        self._tensors: dict[str, torch.Tensor] = {}  # of the latest call
        self._arguments: list[torch.Tensor | int] = []
        self._path = Path()
        self._refusals = check.Findings()  # A kernel is traced once, so they are kept.
        os.environ[check.PROFILE] = check.ORIGINALS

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

    def answer(self, request: Request) -> Outcome | Speed | Fault | list[KernelPage] | None:
        try:
            match request:
                case Load():
                    self._load(request)
                    return None
                case Call():
                    return self._call(request)
                case Measure():
                    return self._measure(request)
                case Draw():
                    from anytile.judge.child import drawing

                    self._place(request.call)
                    return drawing.pictures(partial(self._solve, *self._arguments))
                case Profile():
                    from anytile.judge.child import drawing

                    return drawing.lines(partial(self._solve, *self._arguments))
        except BaseException as error:
            return loading.fault_of(error)

    def _load(self, request: Load) -> None:
        self._path, self._refusals = request.path, check.Findings()
        with check.collecting() as record:  # TileLang may trace a kernel where it is defined.
            self._solve = loading.load_solve(*request)
        self._keep_refusals(record)

    def _keep_refusals(self, record: check.Record) -> list[check.Finding]:
        """Gives the other findings."""
        for finding in record.findings:
            if finding.kind == _REFUSAL:
                self._refusals.add(finding)
        return [x for x in record.findings if x.kind != _REFUSAL]

    def _place(self, request: Call) -> dict[str, torch.Tensor]:
        """Makes the arguments, and gives each tensor's whole storage."""
        placed = {name: _to_device(x) for name, x in (request.inputs | request.outputs).items()}
        self._tensors = {name: tensor for name, (_, tensor) in placed.items()}
        self._arguments = [*self._tensors.values(), *filter(None, [request.tile_size])]
        return {name: storage for name, (storage, _) in placed.items()}

    def _call(self, request: Call) -> Outcome:
        storages, outcome = self._place(request), Outcome()
        inputs = (storages[x] for x in request.inputs)
        provenance = Provenance(inputs, request.counts_reads, request.keeps_order)
        launches = provenance.launches
        watching = runtime.checking(provenance.note_launch) if request.checked else None
        with watching or check.collecting() as record, provenance:
            outcome.fault = self._attempt(outcome, request.patience, launches)
        outcome.findings, outcome.refusals = self._keep_refusals(record), list(self._refusals)
        if request.checked:
            self._describe_launches(outcome, launches, storages)
            if request.counts_reads and not outcome.fault:
                outcome.reads = count_reads(launches)
        outcome.origins = {x: provenance[address_of(storages[x])] for x in request.outputs}
        if not outcome.fault:
            outcome.storages = {name: x.cpu().numpy() for name, x in storages.items()}
        return outcome

    def _describe_launches(
        self, outcome: Outcome, launches: list[Launch], storages: dict[str, torch.Tensor]
    ) -> None:
        outcome.launches = len(launches)
        outcome.tilings = frozenset(launch.summary.tiling for launch in launches)
        outcome.gathers = [where for launch in launches for where in launch.gathers][:1]
        stores = {
            storages_of(x.arguments)[i]: at for x in launches for i, at in x.summary.written.items()
        }
        outcome.stores = {name: stores.get(address_of(x)) for name, x in storages.items()}
        kernels = {launch.summary.function.name for launch in launches}
        outcome.kernel_return = loading.kernel_return(str(self._path), lambda x: x.name in kernels)

    def _attempt(
        self, outcome: Outcome, patience: Patience | None, launches: list[Launch]
    ) -> Fault | None:
        try:
            with endless.watched(patience) if patience else nullcontext():
                returned = self._solve(*self._arguments)
            if self._on_gpu:
                torch.cuda.synchronize()
        except endless.Overdue as overdue:
            return endless.fault_of(overdue, launches)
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
