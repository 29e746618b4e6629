"""Runs the program in this process, notes its launches, and explains them when it has ended."""

import os
import runpy
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import chdir
from fnmatch import fnmatchcase
from types import ModuleType, TracebackType

import anytile
from anytile import ir
from anytile.compat import tracebacks
from anytile.errors import say
from anytile.explain.listing import Span, definition_of
from anytile.explain.page import Page
from anytile.explain.report import Request, write_report
from anytile.explain.targets import target_that_ran
from anytile.runtime import watching
from anytile.runtime.collector import uncollected
from anytile.runtime.context import Binder, Sizes, Traced

Status = int | str | None  # what `sys.exit` takes


class Launches:
    """Only notes them, so that what an autotuner times is not disturbed."""

    def __init__(self) -> None:
        self.sizes: dict[Traced, Sizes] = {}  # of each one's latest launch
        self.order: dict[Traced, int] = {}
        self._count = 0

    def watch(self, variant: Traced, sizes: Sizes, make: Callable[[], Binder]) -> Binder:
        self._note(variant, sizes)  # first, as one target may refuse what another compiles
        bind = make()

        def noting_bind(*words: ir.Number) -> Callable[[int], None]:
            start = bind(*words)

            def noting_start(stream: int) -> None:
                self._note(variant, sizes)
                start(stream)

            return noting_start

        return noting_bind

    def _note(self, variant: Traced, sizes: Sizes) -> None:
        self._count += 1
        self.sizes[variant], self.order[variant] = sizes, self._count


def run(argv: list[str], is_module: bool, request: Request) -> Status:
    """Gives the program's status, or 1 if something went unexplained."""
    launches, out, owner = Launches(), sys.stdout, os.getpid()
    # Pages name files from here, wherever the program went.
    with watching(launches.watch), chdir("."):
        status = run_program(argv, is_module)
    if os.getpid() != owner:  # a fork of the program
        return status
    with uncollected():
        is_complete = _explain(launches, request, Page(out))
    return status or int(not is_complete)


def run_program(argv: list[str], is_module: bool) -> Status:
    """In this process, until its threads have ended too."""
    try:
        status = _run_main(argv, is_module)
        if sum(not x.daemon for x in threading.enumerate()) > 1:
            # As Python does at its exit. A plain `join` would wait for ever on an idle pool.
            threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt:  # the way to stop a long training loop, and still be told
        return 130
    return status


def _run_main(argv: list[str], is_module: bool) -> Status:
    anytile.install()
    tracebacks.install()
    sys.argv = argv
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(argv[0]))
    try:
        if is_module:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        elif argv[0] == "-":
            main = sys.modules["__main__"] = ModuleType("__main__")
            exec(compile(sys.stdin.buffer.read(), "<stdin>", "exec"), vars(main))
        else:
            runpy.run_path(os.path.abspath(argv[0]), run_name="__main__")
    except SystemExit as exit:
        return exit.code
    except Exception as error:
        frames: TracebackType | None = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _explain(launches: Launches, request: Request, page: Page) -> bool:
    def matching(pattern: str) -> list[Traced]:
        return [x for x in launches.sizes if fnmatchcase(x.function.name, pattern)]

    patterns, kernels = request.kernels or ["*"], dict[tuple[str, Span | None], list[Traced]]()
    for x in dict.fromkeys(x for pattern in patterns for x in matching(pattern)):
        kernels.setdefault((x.function.name, definition_of(x.function)), []).append(x)
    is_complete = True
    for variants in kernels.values():
        shown = (
            variants if request.every_variant else [max(variants, key=launches.order.__getitem__)]
        )
        for x in shown:
            for target in request.targets or [target_that_ran(x.target)]:
                others = len(variants) - len(shown)
                is_complete &= write_report(page, x, launches.sizes[x], target, others, request)
    names = list(dict.fromkeys(x.function.name for x in launches.sizes))
    return say_unmatched(request.kernels, names) and is_complete


def say_unmatched(patterns: Sequence[str], names: Sequence[str]) -> bool:
    """Gives whether kernels were launched, and each pattern names one of them."""
    if not names:
        say("the program launched no kernel in its own process")
        return False
    unmatched = [x for x in patterns if not any(fnmatchcase(name, x) for name in names)]
    for pattern in unmatched:
        say(f"no kernel is named {pattern}; the program launched {', '.join(names)}")
    return not unmatched
