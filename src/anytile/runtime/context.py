"""The context of a launch: how it is run, and which tools watch it.

Tools such as the checker must see the launches of every thread, so a process has one context at a
time. A launch reads it once, and it is part of the key of the variant, which is handed it.
"""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from enum import StrEnum
from typing import NamedTuple, Protocol

from anytile import check, ir, passes

Start = Callable[[int], None]  # it takes a stream
Binder = Callable[..., Start]  # it takes (x, y, z, *words)
Sizes = tuple[int, ...]  # the grid's three, then the integer arguments


class Mode(StrEnum):
    """What runs kernels on host arrays. The values are those of ANYTILE_INTERPRET."""

    NATIVE = ""
    INTERPRETER = "1"
    SIMULATOR = "cuda"  # of a GPU's threads
    CHECKER = "check"  # the CPU target, with the checker on


class Traced(Protocol):
    """What a watcher sees of a variant."""

    hints: passes.Hints
    constants: list[tuple[str, object]]  # the arguments that are compiled in, by name
    target: object  # None for the interpreter

    @property
    def function(self) -> ir.Function: ...


# It sees each new size of launch. It is given the means to make the binder, and gives one.
Watcher = Callable[[Traced, Sizes, Callable[[], Binder]], Binder]

# It sees each launch with new arguments, before that starts: the variant, its sizes, its arrays,
# its words as a host takes them, and its binder. It gives the binder to use.
Inspector = Callable[..., Binder]


class Derivation(NamedTuple):
    """An argument that a heuristic has computed from the others."""

    choose: Callable[[dict[str, object]], object]
    arguments: dict[str, object]
    value: object


class Hook(NamedTuple):
    function: Callable[..., object]
    arguments: dict[str, object] | None = None  # if it takes them as one dictionary


# Those of the launch that this thread is making, for an inspector.
derivations = ContextVar[Sequence[Derivation]]("derivations", default=())
# And the user's hooks that have run just before it.
hooks = ContextVar[Sequence[Hook]]("hooks", default=())


@contextmanager
def after_hooks(*called: Hook) -> Iterator[None]:
    token = hooks.set([*hooks.get(), *called])
    try:
        yield
    finally:
        hooks.reset(token)


class Context(NamedTuple):
    mode: Mode = Mode.NATIVE
    watchers: tuple[Watcher, ...] = ()
    overrides: Hashable = None  # of the target's choices, such as the fields of a GPU's plan
    inspector: Inspector | None = None


def _mode_of_environment() -> Mode:
    if os.environ.get(check.JOURNAL):
        return Mode.CHECKER
    name = os.environ.get("ANYTILE_INTERPRET", "").strip().lower().removeprefix("0")
    return Mode(name) if name in list(Mode) else Mode.INTERPRETER


current = Context(_mode_of_environment())


@contextmanager
def _using(context: Context) -> Iterator[None]:
    global current
    outer, current = current, context
    try:
        yield
    finally:
        current = outer


def interpreting(mode: str = Mode.INTERPRETER) -> AbstractContextManager[None]:
    return _using(current._replace(mode=Mode(mode)))


def watching(watcher: Watcher) -> AbstractContextManager[None]:
    return _using(current._replace(watchers=(*current.watchers, watcher)))


def inspecting(inspector: Inspector) -> AbstractContextManager[None]:
    return _using(current._replace(inspector=inspector))


def uninspected() -> AbstractContextManager[None]:
    """For launches that are only trials, such as a tuner's."""
    return _using(current._replace(inspector=None)) if current.inspector else nullcontext()


def plainly() -> AbstractContextManager[None]:
    """For a tool's own launches, which are native and unseen."""
    return _using(Context())


def overriding(overrides: Hashable) -> AbstractContextManager[None]:
    return _using(current._replace(overrides=overrides))


@contextmanager
def checking(on_launch: check.LaunchWatcher | None = None) -> Iterator[check.Record]:
    """Checks launches, and gives what they were seen to do."""
    with interpreting(Mode.CHECKER), check.collecting(on_launch) as record:
        yield record
