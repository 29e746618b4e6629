"""Measures one job, in a process of its own: `python -m benchmarks.worker JOB JOURNAL`.

The journal gets a line of JSON for the machine, then two for each case: one before it starts,
which stands if the process dies, and one after.
"""

import dataclasses
import faulthandler
import importlib
import json
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from anytile import compat
from benchmarks import timing
from benchmarks.results import TINY_LAUNCH, Job, Result


def _machine(device: str) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    name = model[1] if model else platform.machine()
    return f"{name}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}"


def _tiny_launch(cases: Any, device: str) -> Any:
    add = importlib.import_module("triton_kernels").add
    x, y, out, ref = torch.randn(4, 32, device=device)

    def launch() -> torch.Tensor:
        add[(1,)](x, y, out, 32, 32)
        return out

    return cases.Case(TINY_LAUNCH, launch, lambda: torch.add(x, y, out=ref))


def _cases(job: Job, device: str) -> Iterator[Any]:
    sys.path.insert(0, job.workloads)
    cases = importlib.import_module("cases")
    # It comes first, and so pays for the compiler's start-up in the others' place.
    if job.language == "triton" and Path(job.workloads, "triton_kernels.py").exists():
        yield _tiny_launch(cases, device)
    yield from cases.LANGUAGES[job.language](device, job.shrink)


def _measure(case: Any, job: Job, device: str, result: Result) -> None:
    first_call = timing.host_seconds(case.kernel, device)
    if not case.agrees():
        result.error = "wrong result"
    elif job.timed:
        calls = {job.compiler: case.kernel}
        if job.compiler == "anytile":
            calls["torch"] = case.torch
            if case.bytes:
                source = torch.ones(case.bytes // 8, device=device)
                target = torch.empty_like(source)
                calls["copy"] = lambda: target.copy_(source)
        by_events = device == "cuda" and case.name != TINY_LAUNCH
        result.seconds = timing.medians(calls, device, by_events)
        result.first_call[job.compiler] = max(first_call - result.seconds[job.compiler], 0)


def main(job: Job, journal: Path) -> None:
    def note(entry: dict[str, Any]) -> None:
        with journal.open("a") as file:
            print(json.dumps(entry), file=file)

    if job.compiler == "anytile":
        # Without the device mapping, which would slow PyTorch's side of each comparison.
        compat.install_aliases()
    elif importlib.import_module("triton").__name__ != "triton":
        raise SystemExit("real Triton cannot be timed under `anytile run`")
    device = job.device or ("cuda" if torch.cuda.is_available() else "cpu")
    note({"device": device, "machine": _machine(device)})
    torch.manual_seed(0)
    faulthandler.enable()
    for case in _cases(job, device):
        if case.name in job.done or job.filter.lower() not in case.name.lower():
            continue
        print(f"{job.compiler}: {job.language} {case.name}", file=sys.stderr)
        result = Result(job.language, case.name, case.bytes, case.flops)
        note(dataclasses.asdict(result) | {"error": "crashed, or ran out of time"})
        faulthandler.dump_traceback_later(job.timeout, exit=True)
        try:
            _measure(case, job, device, result)
        except Exception as error:
            result.error = f"{type(error).__name__}: {error}"
        faulthandler.cancel_dump_traceback_later()
        note(dataclasses.asdict(result))
        if device == "cuda":
            torch.cuda.synchronize()  # A fault spoils the context: this raises, and we start again.


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])), Path(sys.argv[2]))
