"""`python -m conformance SUITE CHECKOUT`: the command line, and the choice of cases."""

import itertools
import random
import signal
import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from anytile.errors import printable
from conformance import report
from conformance import suite as suites
from conformance.outcomes import Outcome, Verdict, Verdicts, file_of
from conformance.runner import CollectionError, Runner


def _suite_file(name: str) -> Path:
    file = Path(name) if name.endswith(".py") else suites.SUITES / f"{name.lower()}.py"
    if not file.is_file():
        known = ", ".join(sorted(file.stem for file in suites.SUITES.glob("*.py")))
        raise typer.BadParameter(f"there is no suite {name!r}; the suites are {known}")
    return file.resolve()


def _sample(found: Verdicts, size: int, seed: int, per_file: bool) -> Verdicts:
    """Of the cases that are not excluded."""
    groups = defaultdict(list)
    for case in sorted(case for case, it in found.items() if it.outcome is not Outcome.EXCLUDED):
        groups[file_of(case) if per_file else ""].append(case)
    draw = random.Random(seed).sample
    samples = (draw(cases, min(size, len(cases))) for cases in groups.values())
    chosen = set(itertools.chain(*samples))
    return {case: verdict for case, verdict in found.items() if case in chosen}


def _collect(runner: Runner, files: list[str], keyword: str) -> Verdicts:
    try:
        verdicts = runner.collect(files, keyword)
    except CollectionError as error:
        sys.exit(printable(f"pytest could not collect the suite: {error}"))
    if not verdicts:
        raise typer.BadParameter("no case matches")
    return verdicts


def _left_from(output: Path, files: list[str]) -> Verdicts:
    """The last run's verdicts, with the faults in `files` to be run again."""
    if not (output / "results.json").is_file():
        raise typer.BadParameter(f"{output} has no results to go on from")
    verdicts = report.read(output)
    for case, verdict in verdicts.items():
        if verdict.outcome in report.FAULTS and file_of(case) in files and case != file_of(case):
            verdicts[case] = Verdict(Outcome.PENDING)
    return verdicts


def main(
    name: Annotated[str, typer.Argument(metavar="SUITE", help="A suite's name, or its file.")],
    checkout: Annotated[Path, typer.Argument(exists=True, file_okay=False, resolve_path=True)],
    file: Annotated[
        list[str] | None, typer.Option("--file", "-f", help="Only files whose path contains this.")
    ] = None,
    keyword: Annotated[str, typer.Option("-k", help="Only cases that pytest's -k picks.")] = "",
    sample: Annotated[int | None, typer.Option(min=1, help="Only this many, at random.")] = None,
    per_file: Annotated[bool, typer.Option("--per-file", help="Sample each file.")] = False,
    seed: Annotated[int, typer.Option(help="The sample's seed.")] = 0,
    again: Annotated[
        bool, typer.Option("--again", help="Only what the last run failed or did not reach.")
    ] = False,
    workers: Annotated[int, typer.Option("--workers", "-n", min=1)] = 1,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds allowed for a case.")] = 120,
    output: Annotated[
        Path | None, typer.Option(file_okay=False, help="By default, build/conformance/SUITE.")
    ] = None,
) -> None:
    """Run an upstream suite from its checkout, unchanged. The status is 1 if any case fails."""
    suite_file = _suite_file(name)
    suite: suites.Suite = suites.load(suite_file).SUITE
    for glob in [*suite.tests, *suite.scripts]:
        if not suites.matching(checkout, [glob]):
            raise typer.BadParameter(f"{checkout} has no {glob}: is it {suite.source}?")
    files = [path for path in suite.files(checkout) if any(it in path for it in file or [""])]
    output = output or Path("build", "conformance", suite_file.stem)
    output.mkdir(parents=True, exist_ok=True)

    runner = Runner(suite, suite_file, checkout, timeout, workers)
    verdicts = _left_from(output, files) if again else _collect(runner, files, keyword)
    for case in verdicts:
        if reason := suite.exclusion(case):
            verdicts[case] = Verdict(Outcome.EXCLUDED, reason)
    if sample:
        excluded = sum(verdict.outcome is Outcome.EXCLUDED for verdict in verdicts.values())
        print(f"The sample is drawn from {len(verdicts)} cases, less {excluded} that are excluded.")
        verdicts = _sample(verdicts, sample, seed, per_file)

    cases = [case for case, verdict in verdicts.items() if verdict.outcome is Outcome.PENDING]
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=len(cases))
        verdicts |= runner.run(cases, lambda: progress.advance(task))
    for case, (outcome, reason) in verdicts.items():
        if outcome is Outcome.SKIPPED and suite.skips_upstream(reason):
            verdicts[case] = Verdict(Outcome.EXCLUDED, f"skips on an H100 too: {reason}")
        elif outcome in (Outcome.FAILED, Outcome.SKIPPED) and (
            need := suite.excluded_outcome(reason)
        ):
            verdicts[case] = Verdict(Outcome.EXCLUDED, need)
    report.show(suite, verdicts)
    report.write(verdicts, output)
    outcomes = {verdict.outcome for verdict in verdicts.values()}
    raise typer.Exit(1 if outcomes & {*report.FAULTS, Outcome.PENDING} else 0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    typer.run(main)
