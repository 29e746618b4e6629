"""Applies a profile's rules to a kernel, as it is traced and as it is launched."""

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from anytile import ir
from anytile.check import journal
from anytile.check.findings import Finding
from anytile.check.portability.launch_rules import Launch
from anytile.check.portability.profile import Profile, Rule, profile_named
from anytile.check.portability.steps import Join, Step, is_ours
from anytile.errors import Location


def _finding(
    profile: Profile, rule: Rule, refused: str, location: Location | None, **details: Any
) -> Finding:
    message = f"{profile.title} refuses {refused}"
    return Finding("portability", message, location, rule.hint, rule=rule.name, **details)


class Watcher:
    """Follows the frontend through one kernel."""

    def __init__(self, profile: Profile, kernel: str) -> None:
        self._profile = profile
        self._kernel = kernel or None
        self._current: Step | None = None
        self._notes: dict[Any, Any] = {}
        self._reported: set[tuple[str, Location]] = set()  # as a loop may be traced several times

    def evaluate(
        self, scope: Any, node: ast.AST, location: Location, visitor: Callable[[Any], Any]
    ) -> Any:
        """Gives `visitor(node)`."""
        parent = self._current
        step = self._current = Step(node, location, scope, parent, self._notes)
        try:
            step.value = visitor(node)
        finally:
            self._current = parent
        if parent:
            (parent.statements if isinstance(node, ast.stmt) else parent.parts)[node] = step
        self._apply_rules(step)
        return step.value

    def join(self, variable: str, a: Any, b: Any, result: Any = None) -> None:
        """The current loop or branch gives `variable` the values `a` and `b`."""
        if at := self._current:
            join = Join(variable, (a, b), result)
            self._apply_rules(Step(join, at.location, at.scope, at, self._notes))

    def _apply_rules(self, step: Step) -> None:
        if is_ours(step.scope.source.function):
            return
        for rule in self._profile.step_rules:
            if (refused := rule.test(step)) and (rule.name, step.location) not in self._reported:
                self._reported.add((rule.name, step.location))
                journal.record(
                    _finding(self._profile, rule, refused, step.location, kernel=self._kernel)
                )


def watcher_for(language: str, kernel: str) -> Watcher | None:
    """There is one while a profile of that language is being checked."""
    name = language if journal.profile() == journal.ORIGINALS else journal.profile()
    profile = profile_named(name) if name else None
    return Watcher(profile, kernel) if profile and profile.language == language else None


def check_launch(name: str, function: ir.Function, sizes: Sequence[int]) -> Iterator[Finding]:
    """`function` is as it was traced. `sizes` are the grid's three, then the integer arguments."""
    profile, launch = profile_named(name), Launch(function, tuple(sizes[:3]), tuple(sizes[3:]))
    for rule in profile.launch_rules:
        for refused, location, related, remark in rule.test(launch):
            details = {"kernel": function.name, "related": related, "related_message": remark}
            yield _finding(profile, rule, refused, location, **details)
