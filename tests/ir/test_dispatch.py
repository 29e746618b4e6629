from anytile import ir


class Base(ir.Dispatcher[str]):
    @ir.rule("for", "while")
    def loop(self):
        return "a loop"


class Derived(Base):
    def loop(self):
        return "another loop"

    @ir.rule("if")
    def branch(self):
        return "a branch"


def test_a_subclass_overrides_and_adds_rules_without_changing_its_base():
    assert Derived.rules == {"for": Derived.loop, "while": Derived.loop, "if": Derived.branch}
    assert Base.rules == {"for": Base.loop, "while": Base.loop}
