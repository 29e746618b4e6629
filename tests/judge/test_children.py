"""Which children the judge starts and ends, with stand-ins for them and for a GPU."""

import os

import pytest

from anytile.judge import Misuse, catalog, custom, judging
from anytile.judge.messages import Call, Fault, Load, Measure, Outcome, Ready, Reason
from anytile.judge.process import Child

ROW_SUM = catalog.find("row-sum")
FAULT = Fault(Reason.ERROR, "an illegal memory access")


@pytest.fixture
def machine(monkeypatch):
    class StandIn:
        gpu, answer, started = None, None, []

        def __init__(self, hides_gpu=False, cancelled=None):
            self.hides_gpu, self.is_alive = hides_gpu, True
            self.started.append(self)

        def ready(self):
            return Ready(None if self.hides_gpu else self.gpu)

        def ask(self, request, limits):
            self.limits = limits
            return self.answer

        def printed(self):
            return ""

        def close(self):
            self.is_alive = False

    monkeypatch.setattr(judging, "Child", StandIn)
    return StandIn


@pytest.mark.parametrize(("gpu", "hidden"), [(None, [False]), ("a card", [False, True])])
def test_only_a_gpu_needs_a_second_child(machine, gpu, hidden):
    machine.gpu, machine.answer = gpu, FAULT
    result = judging.Judge().run(ROW_SUM, ROW_SUM.solution("triton"), custom.examples(ROW_SUM)[0])
    assert result.faults == [FAULT] and [x.hides_gpu for x in machine.started] == hidden


@pytest.mark.parametrize("gpu", [None, "a card"])
@pytest.mark.parametrize(
    ("question", "answer", "is_fault"),
    [
        (Load(ROW_SUM.folder, []), None, False),
        (Load(ROW_SUM.folder, []), FAULT, True),
        (Call({}, {}, None, False), Outcome(), False),
        (Call({}, {}, None, False), Outcome(FAULT), True),
        (Measure(ROW_SUM.folder), FAULT, True),
    ],
)
def test_a_child_is_replaced_after_a_fault_on_its_gpu(machine, gpu, question, answer, is_fault):
    machine.gpu, machine.answer = gpu, answer
    judge = judging.Judge()
    assert judge._ask(first := judge._child(), question) == answer
    assert (judge._child() is not first) == bool(gpu and is_fault)


def test_measuring_has_room_for_the_judges_own_work(machine):
    judge = judging.Judge()
    judge._ask(child := judge._child(), Call({}, {}, None, False))
    assert child.limits == judge.limits
    judge._ask(child, Measure(ROW_SUM.folder))
    assert child.limits.memory > judge.limits.memory and child.limits.seconds > judge.limits.seconds


OLD_GPU = """
import torch
from anytile import runtime
from anytile.errors import DeviceError

def refuse(device):
    raise DeviceError("it is too old")

zeros = torch.zeros
torch.zeros = lambda size, device: zeros(size)
torch.cuda.device_count, runtime.backend_of = lambda: 1, refuse
"""


def test_a_gpu_that_cannot_be_used_is_no_verdict(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(OLD_GPU)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(Misuse, match=r"too old\n.*CUDA_VISIBLE_DEVICES"):
        Child().ready()
