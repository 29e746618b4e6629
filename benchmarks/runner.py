"""Plans a run as jobs, starts a worker for each, outlives their crashes and gathers the results."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.results import WORKLOADS, Job, Result, Run, Suite

# At this size a CPU kernel's own time, and its outputs' page faults, do not hide its first call.
_SMALL = 64
_COMPILING_WORKERS = {"anytile": 4, "triton": 10}
# glibc then writes to each block that it hands out, and gives large ones back when they are freed.
_RESIDENT_BLOCKS = {"MALLOC_PERTURB_": "1", "MALLOC_MMAP_THRESHOLD_": "65536"}
# glibc then keeps what is freed, which spares PyTorch's temporaries their page faults.
_KEPT_BLOCKS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}

Step = list[Job]  # jobs that run at once


def plan(timing: Job, compilers: list[str]) -> list[Step]:
    """All that is measured around anytile's timing job. First calls lead, to find empty caches."""

    def jobs(measure: str, among: tuple[str, ...], compiler: str = "anytile", **rest: Any) -> Step:
        foreign = (Suite.cutile, Suite.tilelang, Suite.serving) if compiler == "triton" else ()
        suites = tuple(x for x in timing.suites if x in among and x not in foreign)
        job = dataclasses.replace(timing, measure=measure, compiler=compiler, suites=suites, **rest)
        return [job] if suites else []

    if timing.device == "cuda":
        ahead = [
            job
            for who in compilers
            for shards in [_COMPILING_WORKERS[who]]
            for i in range(shards)
            for job in jobs("compilation", (Suite.dots, Suite.sweep), who, shard=i, shards=shards)
        ]
        steps = [
            *(jobs("cold_call", WORKLOADS, who) for who in compilers),
            ahead,
            *(jobs("speed", timing.suites, who) for who in compilers),
        ]
    else:
        small = max(timing.shrink, _SMALL)
        sizes = sorted({small, timing.shrink}) if sys.platform == "linux" else []
        steps = [
            jobs("cold_call", WORKLOADS, shrink=small),
            jobs("cached_call", WORKLOADS, shrink=small),
            jobs("speed", (Suite.launch, *WORKLOADS, Suite.dots)),
            jobs("speed", (Suite.serving, Suite.sweep), environment=_KEPT_BLOCKS),
            *(jobs("memory", WORKLOADS, shrink=x, environment=_RESIDENT_BLOCKS) for x in sizes),
        ]
    return [step for step in steps if step]


def _gather(job: Job, caches: str, run: Run) -> list[Result]:
    """Runs a job to its end, in a new worker after each one that dies."""
    environment = os.environ | {
        "ANYTILE_CACHE_DIR": f"{caches}/anytile",
        "TRITON_CACHE_DIR": f"{caches}/triton",
        "CUDA_CACHE_PATH": f"{caches}/driver",
        **job.environment,
    }
    results: dict[str, Result] = {}
    while True:
        job = dataclasses.replace(job, done=tuple(results))
        with tempfile.NamedTemporaryFile("r") as journal:
            request = json.dumps(dataclasses.asdict(job))
            command = [sys.executable, "-m", "benchmarks.worker", request, journal.name]
            status = subprocess.call(command, env=environment)
            entries = [json.loads(line) for line in journal]
        for entry in entries:
            if "run" in entry:
                vars(run).update(entry["run"])
            else:
                result = Result(**entry)
                results[result.key] = result
        if status == 0:
            return list(results.values())
        if len(results) == len(job.done):
            errors = {job.compiler: f"the worker stopped between cases, with status {status}"}
            return [*results.values(), Result(job.suites[0], "the remaining cases", errors=errors)]


def carry_out(steps: list[Step], run: Run, path: Path) -> None:
    """Saves the run after each step, so that one that is cut short leaves what it found."""
    with tempfile.TemporaryDirectory() as caches:
        for step in steps:
            start = time.perf_counter()
            with ThreadPoolExecutor(len(step)) as pool:
                gathered = list(pool.map(lambda job: _gather(job, caches, run), step))
            if step[0].measure != "compilation":  # The timing job meets its failures again.
                for result in gathered[0]:
                    run.add(result)
            run.save(path)
            who = " and ".join(dict.fromkeys(job.compiler for job in step))
            print(f"{step[0].measure}, {who}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
