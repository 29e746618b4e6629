"""Does one job, in a process of its own: `python -m benchmarks.worker JOB JOURNAL`.

The journal gets a line of JSON about the run, then two for each case: one before it starts,
which stands if the process dies, and one after.
"""

import dataclasses
import faulthandler
import importlib
import itertools
import json
import platform
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from anytile import compat
from benchmarks import measures
from benchmarks.case import Case
from benchmarks.results import WORKLOADS, Job, Result, Suite


def _machine(job: Job) -> str:
    pytorch = f"PyTorch {torch.__version__.partition('+')[0]}"
    if job.device == "cuda":
        return f"{torch.cuda.get_device_name()}, {pytorch}"
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    name = model[1] if model else platform.machine()
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{name} ({vectors}), {torch.get_num_threads()} threads, {pytorch}"


def _cases(job: Job, *suites: str) -> Iterator[tuple[Result, Callable[[], Case]]]:
    # Suites are imported only now, when `triton` means the job's compiler.
    for suite in suites:
        module = importlib.import_module(
            f"benchmarks.suites.{'workloads' if suite in WORKLOADS else suite}"
        )
        source = [job.workloads, suite] if suite in WORKLOADS else []
        for name, make in module.cases(job.device, job.shrink, *source):
            yield Result(suite, name), make


def _measure(job: Job, make: Callable[[], Case], result: Result) -> None:
    torch.manual_seed(0)
    case = make()
    result.bytes, result.flops = case.bytes, case.flops
    getattr(measures, job.measure)(case, job, result)


def main(job: Job, journal: Path) -> None:
    def note(entry: dict[str, Any]) -> None:
        with journal.open("a") as file:
            print(json.dumps(entry), file=file)

    faulthandler.enable()
    if job.compiler == "anytile":
        # Without the device mapping, which would slow PyTorch's side of each comparison.
        compat.install_aliases()
        note({"run": {"machine": _machine(job)}})
    elif (triton := importlib.import_module("triton")).__name__ == "triton":
        note({"run": {"triton_version": triton.__version__}})
    else:
        raise SystemExit("real Triton cannot be timed under `anytile run`")
    torch.manual_seed(0)
    for _, make in _cases(job, Suite.launch):
        make().kernel()  # This pays for the compiler's start-up in the cases' place.
    for result, make in itertools.islice(_cases(job, *job.suites), job.shard, None, job.shards):
        if result.key in job.done or job.filter.lower() not in result.name.lower():
            continue
        note(dataclasses.asdict(result) | {"errors": {job.compiler: "crashed, or ran out of time"}})
        faulthandler.dump_traceback_later(job.timeout, exit=True)
        try:
            _measure(job, make, result)
        except Exception as error:
            result.errors[job.compiler] = f"{type(error).__name__}: {error}"
        faulthandler.cancel_dump_traceback_later()
        note(dataclasses.asdict(result))
        if job.device == "cuda":
            torch.cuda.synchronize()  # A fault spoils the context: this raises, and we start again.


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])), Path(sys.argv[2]))
