"""Tries a range of seeds on several workers, and writes a script for each failure."""

import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fuzz import shrinking, trials
from fuzz.generator import generate
from fuzz.printers import source_of
from fuzz.script import script_of
from fuzz.worker import Failure, Worker


class Result(NamedTuple):
    """`outcome` is "agreed", or for a mutant "refused" or "compiled", unless it is a failure."""

    seed: int
    outcome: str | Failure
    script: Path | None = None


class Campaign(NamedTuple):
    output: Path
    device: str = "cpu"
    mutates: bool = False
    timeout: float = 60
    shrinking_seconds: float = 60

    def run(self, seeds: Sequence[int], workers: int = 1) -> Iterator[Result]:
        """In the order of the seeds."""
        team = [Worker(self.timeout) for _ in range(workers)]
        idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in team:
            idle.put(worker)

        def on_a_worker(seed: int) -> Result:
            worker = idle.get()
            try:
                return self._result(seed, worker)
            finally:
                idle.put(worker)

        try:
            with ThreadPoolExecutor(workers) as threads:
                yield from threads.map(on_a_worker, seeds)
        finally:
            for worker in team:
                worker.close()

    def _result(self, seed: int, worker: Worker) -> Result:
        if self.mutates:
            failure = worker.run(trials.try_mutant, seed)
        else:
            failure = worker.run(trials.try_seed, seed, self.device) or "agreed"
        if not isinstance(failure, Failure) or failure.way == "generator":
            return Result(seed, failure)
        if self.mutates:
            program, source = trials.mutant_of(seed)
            source, failure = shrinking.shrunk_mutant(
                program, source, failure, worker, self.shrinking_seconds
            )
        else:
            program, _ = generate(seed, self.device == "cuda")
            program, failure = shrinking.shrunk_program(
                program, failure, worker, self.shrinking_seconds
            )
            source = source_of(program, is_for_original=failure.way == "triton")
        self.output.mkdir(parents=True, exist_ok=True)
        script = self.output / f"{'mutant' if self.mutates else 'seed'}_{seed}.py"
        script.write_text(script_of(program, source, failure), "utf-8")
        return Result(seed, failure, script)
