"""Records what a trace reads from outside the kernel, as guards.

The evaluator reports each attribute and item that it reads, and those paths are guarded exactly. A
value that is *used* in any other way, as by an operator or by host code, is guarded whole.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from operator import getitem
from types import CodeType, FunctionType, MethodType

from anytile.frontend.bytecode import uses_of
from anytile.frontend.guards import FAILED, Guards, Read, failing, has_items, holding, is_plain
from anytile.frontend.libraries import is_library, is_ours, is_program_code, package_of, wrapped_by
from anytile.frontend.paths import Paths
from anytile.frontend.reach import CONTAINERS, Reach, is_constexpr, items_of


def is_reader(function: object) -> bool:
    """Whether a call of it is a step of a path, which `Recorder.read` is told of."""
    return function is getattr or function is hasattr or function is len


class Recorder:
    def __init__(self) -> None:
        self.paths = Paths()
        self._reach = Reach(self.paths)
        self._arguments: dict[int, object] = {}  # the containers that a launch compares itself
        self._copies: dict[int, tuple[object, object]] = {}  # each with its original

    def is_from_outside(self, value: object) -> bool:
        return value in self.paths or id(value) in self._arguments

    def argument(self, value: object) -> None:
        """Starts paths at a constant argument. Its items are in the key of the launch."""
        if isinstance(value, CONTAINERS) and id(value) not in self._arguments:
            self._arguments[id(value)] = value
            for item in items_of(value):
                self.argument(item)
        if is_constexpr(value):
            self.argument(vars(value)["value"])
        if type(value) not in CONTAINERS and (wrapped_by(value) or not is_ours(value)):
            self.paths.start(value)

    def enter(self, function: FunctionType) -> None:
        """Notes a function of the kernel itself, and its defaults."""
        self._reach.packages.add(package_of(function))
        self._reach.use_held(
            [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        )
        self._reach.drain()

    def converted(self, seen: object, value: object) -> None:
        """Notes that the kernel sees `value` as `seen`, such as a list as a tuple."""
        if isinstance(value, tuple | list) and value in self.paths and value:
            self._copies[id(seen)] = seen, value
        else:
            self.use(value)

    def original(self, value: object) -> object:
        return self._copies[id(value)][1] if id(value) in self._copies else value

    def read(
        self, result: object, function: Callable[..., object], owner: object, *keys: object
    ) -> None:
        """Notes that `function(owner, *keys)` gave `result`."""
        steps = [(getattr, keys[0])] if function is getattr or function is hasattr else []
        if owner in self.paths and not is_ours(owner) and is_plain(keys):
            self.paths.found(self.paths.read(function, owner, *keys), result)
        elif owner in self.paths or id(owner) in self._copies:
            self._reach.walk(self.original(owner), steps if owner in self.paths else [])
        elif type(owner) in self.paths:  # the kernel made it
            self._reach.walk(type(owner), steps)
        if steps and owner not in self.paths and not is_ours(owner) and not is_plain(owner):
            self._reach.add_names({str(keys[0])})  # host code may have left it on some path
        self._reach.drain()

    def compared(self, left: object, right: object) -> None:
        """Notes the operands of `is`. A test for None does not read what an object holds."""
        for value, other in ((left, right), (right, left)):
            if other is None and value in self.paths:
                self.paths.expect(False, operator.is_, value, None)
            else:
                self.use(value)

    def use(self, value: object) -> None:
        if value in self.paths or id(value) in self._copies:
            self._reach.use(self.original(value))
            self._reach.drain()

    def callee(self, function: object) -> None:
        """Guards which function is called. The evaluator, or else `call`, notes what it reads."""
        if function not in self.paths:
            return
        if isinstance(function, MethodType) and is_program_code(function):
            self.paths.step(getattr, function, "__self__")
            self.callee(self.paths.step(getattr, function, "__func__"))
        elif isinstance(function, FunctionType) or is_ours(function):
            self._reach.pin(function)
        elif is_reader(function):
            self.paths.pin(function)
        else:
            self._reach.use(function)
        self._reach.drain()

    def call(self, function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        """Notes what Python may read when it runs `function`."""
        if is_reader(function):
            return
        if isinstance(function, MethodType) and is_program_code(function):
            args, function = [function.__self__, *args], function.__func__
        if is_ours(function):
            function = wrapped_by(function)
        if not kwargs:
            self._reach.note_call(function, args)
        others = [*args, *kwargs.values()]
        if isinstance(function, FunctionType) and not is_library(function):
            code = function.__code__
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            given = list(zip(names[: code.co_argcount], args, strict=False))
            others = [*args[len(given) :], *(x for k, x in kwargs.items() if k not in names)]
            for name, value in [*given, *(pair for pair in kwargs.items() if pair[0] in names)]:
                self.local(code, name, value)
        for value in (function, *others):
            self._reach.use(self.original(value))
        self._reach.drain()

    def local(self, code: CodeType, name: str, value: object) -> None:
        """Notes what `code` may read from `value`, which is its variable `name`."""
        uses, value = uses_of(code), self.original(value)
        for path in () if is_plain(value) else uses.paths:
            if path.variable == name:
                self._reach.walk(value, path.steps)
            elif path.variable in ("super", "locals"):
                self._reach.use(value)
        self._reach.add_names(uses.attributes, uses.probed)
        self._reach.drain()

    def finish(self) -> Guards:
        """A path that tracing itself changes, such as a counter or a log, is no input."""
        self._reach.finish()
        if not (changed := failing(self.paths.expected)):
            return Guards(self.paths.expected)
        for read, value in changed.items():
            self._guard_behind(read, value)
        self._reach.drain()
        return Guards(holding(self.paths.expected))

    def _guard_behind(self, read: Read, value: object) -> None:
        """Guards what it can of a path that does not give the same value twice."""
        # What was None or absent has been set on its first use, and is an input from now on.
        if self.paths.expected[read] is None and value is not FAILED:
            del self.paths.expected[read]
            self._reach.use(self.paths.found(read, value))
        elif read.function is operator.contains:
            self._reach.use(self.paths.step(getitem, *map(self.paths.end_of, read.operands)))
        link: object = read
        while isinstance(link, Read):
            owner = self.paths.end_of(link.operands[0])
            if link.function is getattr:
                self._reach.walk(owner, [(getattr, link.operands[1])])
            elif link.function is has_items or type(owner) not in CONTAINERS:
                self._reach.use_again(owner)
            link = link.operands[0]
