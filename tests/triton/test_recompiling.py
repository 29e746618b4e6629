"""A kernel never keeps a value from outside itself that has since changed."""

import enum
import gc
import sys
import threading
import tracemalloc
import weakref
from argparse import Namespace
from collections import ChainMap, UserDict, defaultdict, deque
from dataclasses import InitVar, asdict, dataclass, field
from decimal import Decimal
from functools import cache, cached_property, partial, singledispatch
from operator import attrgetter
from types import MappingProxyType, ModuleType, SimpleNamespace
from typing import NamedTuple
from unittest.mock import MagicMock

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile.errors import CompileError


def scale_of(settings):
    return settings.scale


def deep_scale_of(settings):
    return scale_of(settings.inner)


def logged(table):
    table["reads"] = table.get("reads", 0) + 1
    return table["scale"]


class Scaler:
    scale = 1

    def __call__(self):
        return self.scale


class Table:
    def __init__(self):
        self.entries = {"scale": 1}

    def __getitem__(self, name):
        return self.entries[name]

    def __getattr__(self, name):
        if name in self.entries:
            return self.entries[name]
        raise AttributeError(name)


class Sized:
    scale = 1

    def __len__(self):
        return self.scale

    def __iter__(self):
        return iter([self.scale])

    def __rmul__(self, other):
        return other * self.scale


def class_reading(items):
    class Made:
        offset = 0

        def __init__(self):
            self.scale = items[0] + self.offset

    Made.items = items
    return Made


def module_with(scale):
    module = ModuleType("settings")
    module.scale = scale
    return module


def first_by_default(items):
    @triton.jit
    def first(x=items):
        return x[0]

    return first


def nested():
    return SimpleNamespace(inner=Scaler())


def model(torch):
    outer = torch.nn.Module()
    outer.layers = torch.nn.ModuleList([torch.nn.LayerNorm(4, eps=1)])
    return outer


def module_with_helper():
    exec("def get(): return scale", vars(module := module_with(1)))
    return module


def module_that_loads():
    text = "made = None\ndef get():\n global made\n made = made or [1]\n return made[0]"
    exec(text, vars(module := module_with(1)))
    return module


def two_names():
    return SimpleNamespace(a=(shared := Scaler()), b=shared)


def local_with(scale):
    local = threading.local()
    local.scale = scale
    return local


class Derived(Scaler):
    fresh = property(lambda self: SimpleNamespace(scale=self.scale))
    cached = cached_property(lambda self: self.scale)
    loaded = property(lambda self: tl.full((), self.scale, tl.int32))

    def __call__(self):
        return super().__call__()

    @classmethod
    def of_class(cls):
        return cls.scale


def dispatcher():
    function, items = singledispatch(lambda x: 0), [1]
    function.register(int, lambda x: items[0])
    return SimpleNamespace(function=function, items=items)


def matched(x):
    match x:
        case Scaler(scale=1):
            return 1
    return 2


class Mode(enum.Enum):
    ONE, TWO = 1, 2


@dataclass
class Fields:
    scale: int = 1


def class_with_factory():
    @dataclass
    class Made:
        items = (1,)
        scale: int = field(default_factory=lambda: Made.items[0])

    return Made


def singleton():
    class Settings:
        made = None

        @classmethod
        def get(cls):
            cls.made = cls.made or Scaler()
            return cls.made

    return Settings


class Dotted(dict):
    __slots__ = ()
    __getattr__ = dict.__getitem__

    def __call__(self):
        return self.scale


class Counted(Scaler):
    step = 0

    def __repr__(self):
        return "#" * (1 + self.step)


HELPERS = {
    "are_one": lambda x: x.a is x.b,
    "first_of": lambda x: x.value[0],
    "made_by": lambda x: x().scale,
    "scale_at": lambda x, i: x[i].scale,
    "getter": attrgetter("scale"),
    "weights_of": lambda model: len([*model.parameters()]) // 2,
    "deep": deep_scale_of,
    "wrapped": triton.constexpr_function(scale_of),
    "logged": logged,
    "eps_of": lambda model: next(x.eps for x in model.layers),
    "named": lambda x, name: getattr(x, name),
    "probing": lambda x: getattr(x, "more", 1),
    "through": lambda module: module.get(),
    "calling": lambda function: function(),
    "fresh_of": lambda x: x.fresh.scale,
    "mode_of": lambda x: Mode[x.name.upper()].value,
    "asdict": asdict,
    "matched": matched,
    "cached_of": lambda x: x.cached,
    "by_getter": lambda x: attrgetter("scale")(x),
}

# What the kernel stores, what makes the global `x`, and a change from 1 to 2.
CASES = [
    ("deep(x)", nested, "x.inner.scale = 2"),
    ("wrapped(x)", Scaler, "x.scale = 2"),
    ("getattr(x, 'scale')", Scaler, "x.scale = 2"),
    ("1 + hasattr(x, 'more')", Scaler, "x.more = 0"),
    ("x()", Scaler, "x.scale = 2"),
    ("x()", lambda: partial(deep_scale_of, nested()), "x.args[0].inner.scale = 2"),
    ("x()", lambda: first_by_default([1]), "x.fn.__defaults__[0][0] = 2"),
    ("x.scale", lambda: module_with(1), "x = type(x)('other'); x.scale = 2"),
    ("x[0]", lambda: deque([1]), "x.appendleft(2)"),
    ("x['a']", lambda: UserDict(a=1), "x['a'] = 2"),
    ("x['a']", lambda: defaultdict(lambda: 1), "x['a'] = 2"),
    ("x['scale']", Table, "x.entries['scale'] = 2"),
    ("x.scale", Table, "x.entries['scale'] = 2"),
    ("len(x)", Sized, "x.scale = 2"),
    ("sum(x)", Sized, "x.scale = 2"),
    ("1 * x", Sized, "x.scale = 2"),
    ("x().scale", lambda: class_reading([1]), "x.items[0] = 2"),
    ("x().scale", lambda: class_reading([1]), "x.offset = 1"),
    ("logged(x)", lambda: {"scale": 1, "reads": 0}, "x['scale'] = 2"),
    ("x.get()", module_with_helper, "x.scale = 2"),
    ("through(x)", module_with_helper, "x.scale = 2"),
    ("x.get()", module_with_helper, "x.get.__code__ = (lambda: 2).__code__"),
    ("x.get()", module_that_loads, "x.made[0] = 2"),
    ("x.get()", module_that_loads, "x.made = [2]"),
    ("x()", lambda: lambda scale=1: scale, "x.__defaults__ = (2,)"),
    ("calling(x)", Derived, "x.scale = 2"),
    ("named(x, 'scale')", Scaler, "x.scale = 2"),
    ("probing(x)", Scaler, "x.more = 2"),
    ("matched(x)", Scaler, "x.scale = 2"),
    ("x.function(0)", dispatcher, "x.items[0] = 2"),
    ("by_getter(x)", Scaler, "x.scale = 2"),
    ("asdict(x)['scale']", Fields, "x.scale = 2"),
    ("vars(x)['scale']", Fields, "x.scale = 2"),
    ("x.fresh.scale", Derived, "x.scale = 2"),
    ("fresh_of(x)", Derived, "x.scale = 2"),
    ("x.cached", Derived, "x.scale = 2; del x.cached"),
    ("cached_of(x)", Derived, "x.cached = 2"),
    ("x.loaded", Derived, "x.scale = 2"),
    ("x.of_class()", lambda: type("Sub", (Derived,), {})(), "type(x).scale = 2"),
    ("x.a.scale * x.b.scale", two_names, "x.b = type(x)(scale=2)"),
    ("x.scale", lambda: local_with(1), "x.scale = 2"),
    ("x.value", lambda: Mode.ONE, "x = type(x).TWO"),
    ("1 + (x is not x.ONE)", lambda: Mode.ONE, "x = type(x).TWO"),
    ("mode_of(x)", lambda: SimpleNamespace(name="one"), "x.name = 'two'"),
    ("x.get('a')", lambda: ChainMap({}, {"a": 1}), "x['a'] = 2"),
    ("x.get('a', 1)", lambda: MappingProxyType({}), "x = type(x)({'a': 2})"),
    ("1 + (3 in x)", set, "x.add(3)"),
    ("max(x)", lambda: [1] * 100, "x[50] = 2"),
    ("x[1][0]", lambda: (0, [1]), "x[1][0] = 2"),
    ("x[1:][0]", lambda: [0, 1], "x[1] = 2"),
    ("x.max()", lambda: np.ones((300, 300))[:, ::2], "x[299, 149] = 2"),
    ("x.shape[0]", lambda: np.ones((1, 2)), "x = x.T"),
    ("1 + isinstance(x, float)", lambda: 1, "x = 1.0"),
    ("abs(1)", int, "abs = lambda x: 2"),
    ("1 + (x.a is x.b)", lambda: SimpleNamespace(a=[1], b=[1]), "x.b = x.a"),
    ("1 + are_one(x)", lambda: SimpleNamespace(a=[1], b=[1]), "x.b = x.a"),
    ("1 + are_one(x)", lambda: SimpleNamespace(a=Fields(), b=Fields()), "x.b = x.a"),
    ("1 + (x is None)", lambda: np.ones(1), "x = None"),
    ("2 - (x is tl.float16)", lambda: tl.float16, "x = tl.float32"),
    ("first_of(x)", lambda: enum.Enum("Sizes", {"A": [1]}).A, "x.value[0] = 2"),
    ("x().scale", class_with_factory, "x.items = (2,)"),
    ("x.get().scale", singleton, "x.get().scale = 2"),
    ("x('a').scale", lambda: cache(lambda name: Scaler()), "x('a').scale = 2"),
    ("made_by(x)", lambda: cache(lambda: Scaler()), "x().scale = 2"),
    ("type(x).scale", lambda: subclass(Scaler)(), "type(x).scale = 2"),
    ("x() * wrapped(x) // x.scale", lambda: Dotted(scale=1), "x['scale'] = 2"),
    ("getter(x)", Scaler, "x.scale = 2"),
    ("1 + ('more' in x)", Namespace, "x.more = 0"),
    ("len(str(x))", Counted, "x.step = 1"),
    ("scale_at(x, 0)", lambda: np.array([Scaler()]), "x[0].scale = 2"),
    ("float(x(1))", lambda: np.poly1d([1.0, 0.0]), "x[0] = 1"),
    ("int(x(0))", lambda: np.vectorize(lambda _, scale=1: scale), "x.pyfunc.__defaults__ = (2,)"),
]


@pytest.mark.parametrize(("expression", "make", "change"), CASES)
def test_a_change_to_what_a_global_leads_to_recompiles(kernel_of, expression, make, change):
    kernel, out = kernel_of("out", f"tl.store(out, {expression})"), np.zeros(1)
    kernel.__globals__.update(HELPERS, x=make())
    assert kernel[(1,)](out) is kernel[(1,)](out) and out == 1
    exec(change, kernel.__globals__)
    assert kernel[(1,)](out) is kernel[(1,)](out) and out == 2


@pytest.mark.parametrize(
    ("expression", "make", "change"),
    [
        ("x.layers[0].eps", model, "x.layers[0].eps = 2"),
        ("x.layers[0].eps", model, "x.layers[0] = type(x.layers[0])(4, eps=2)"),
        ("eps_of(x)", model, "x.layers[0].eps = 2"),
        ("weights_of(x)", model, "x.more = type(x.layers[0])(4)"),
        ("[*x.modules()][2].eps", model, "x.layers[0].eps = 2"),
        ("x.size(0)", lambda torch: torch.ones(1), "x.resize_(2)"),
        ("x.item()", lambda torch: torch.ones(1), "x = x + 1"),
    ],
)
def test_a_change_to_a_module_or_a_tensor_recompiles(kernel_of, torch, expression, make, change):
    make = partial(make, torch)
    test_a_change_to_what_a_global_leads_to_recompiles(kernel_of, expression, make, change)


@pytest.mark.parametrize("parameter", ["xs", "xs: tl.constexpr"])
def test_a_change_to_an_object_in_a_tuple_argument_recompiles(kernel_of, parameter):
    kernel = kernel_of(f"out, {parameter}", "tl.store(out, xs[0] * xs[1].scale)")
    out, settings = np.zeros(1), Scaler()
    for settings.scale in (2, 5):
        kernel[(1,)](out, (3, settings))
        assert out == 3 * settings.scale


def test_a_constant_nan_keeps_its_sign(kernel_of):
    kernel = kernel_of("out, x: tl.constexpr", "tl.store(out, x)")
    out = np.zeros(1, np.float32)
    for x in (float("nan"), -float("nan")):
        kernel[(1,)](out, x)
        assert np.isnan(out) and np.signbit(out) == np.signbit(x)


@pytest.mark.parametrize(
    ("expression", "make", "change"),
    [
        ("x.scale", Fields, "x.step = 1"),
        ("wrapped(x)", Scaler, "x.step = 1"),
        ("probing(x)", Scaler, "x.step = 1"),
        ("x.scale", Scaler, "x = type(x)()"),
        ("x.scale / 1e9", lambda: Fields(1e9), "x.scale = float('1e9')"),
        ("abs(1)", int, "abs = tl = 5"),
        ("named(x, 'scale')", lambda: MagicMock(scale=1), "pass"),
        ("x[0]", lambda: [1, 1], "x[1] = 2"),
        ("calling(x)", Counted, "x.step = 1"),
        ("1 + (x is None)", lambda: np.ones(1), "x[0] = 2"),
        ("x[0]", lambda: np.ones(2), "x[1] = 2"),
        ("len(x)", lambda: np.ones(1), "x[0] = 2"),
        ("(lambda: x.shape[0])()", lambda: np.ones(1), "x[0] = 2"),
    ],
)
def test_a_change_to_what_was_not_read_recompiles_nothing(kernel_of, expression, make, change):
    kernel, out = kernel_of("out", f"tl.store(out, {expression})"), np.zeros(1)
    kernel.__globals__.update(HELPERS, x=make())
    first = kernel[(1,)](out)
    exec(change, kernel.__globals__)
    assert kernel[(1,)](out) is first and out == 1


@pytest.mark.parametrize("expression", ["x.shape[0]", "x[3]", "x.max()", "wide(x)"])
def test_a_global_array_is_neither_copied_nor_kept(kernel_of, expression):
    kernel, out = kernel_of("out", f"tl.store(out, {expression})"), np.zeros(1)
    kernel.__globals__.update(x=np.zeros(1 << 20), wide=lambda x: x.shape[0])
    kernel[(1,)](out)
    tracemalloc.start()
    kernel[(1,)](out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    array = weakref.ref(kernel.__globals__.pop("x"))
    gc.collect()
    assert peak < 1 << 20 and array() is None


@pytest.mark.parametrize("make", [Scaler, Fields])
def test_a_global_object_that_is_used_whole_is_not_kept(kernel_of, make):
    kernel, out = kernel_of("out", "settings = x\ntl.store(out, settings.scale)"), np.zeros(1)
    kernel.__globals__["x"] = make()
    kernel[(1,)](out)
    held = weakref.ref(kernel.__globals__.pop("x"))
    gc.collect()
    assert out == 1 and held() is None


PACKAGE = """
scale = 1

class Internals:
    def __dir__(self):
        raise AssertionError("the package was searched")

internals = Internals()

class Base:
    def __str__(self):
        return str(internals)

    def get(self):
        return self.values[0] if internals else 0

def inner():
    return scale

def outer():
    return inner()
"""


def test_an_installed_package_is_followed_into_objects_but_not_searched(
    kernel_of, tmp_path, monkeypatch
):
    package = ModuleType("installed")
    package.__file__ = str(tmp_path / "site-packages" / "installed.py")
    monkeypatch.setitem(sys.modules, "installed", package)
    exec(PACKAGE, vars(package))
    kernel, out = kernel_of("out", "tl.store(out, x.get() * outer())"), np.zeros(1)
    x = subclass(package.Base)()
    kernel.__globals__.update(x=x, outer=package.outer)
    for first, package.scale in [(1, 1), (2, 1), (2, 3)]:
        x.values = [first]
        kernel[(1,)](out)
        assert out == first * package.scale


def test_a_long_chain_of_objects_is_followed(kernel_of):
    def last(link):
        while link.next:
            link = link.next
        return link.scale

    kernel, out = kernel_of("out", "tl.store(out, last(x))"), np.zeros(1)
    end = head = SimpleNamespace(next=None)
    for _ in range(sys.getrecursionlimit() + 1):
        head = SimpleNamespace(next=head)
    kernel.__globals__.update(x=head, last=last)
    for end.scale in (1, 2):
        kernel[(1,)](out)
        assert out == end.scale


def test_a_change_to_the_text_of_a_helper_recompiles(kernel_of):
    kernel, out = kernel_of("out", "tl.store(out, helper())"), np.zeros(1)
    helper = kernel.__globals__["helper"] = kernel_of("", "return 1")
    kernel[(1,)](out)
    helper.src = helper.src.replace("1", "2")
    kernel[(1,)](out)
    assert out == 2


@dataclass(frozen=True)
class Undeclared:
    given: InitVar[int]

    def __post_init__(self, given):
        vars(self).update(scale=given, itself=self, table=np.zeros(1) if given else None)


@dataclass
class Named:
    name: str = ""


@dataclass(slots=True)
class Slotted:
    name: str = ""


class MoreSlots(Slotted):
    __slots__ = ("scale",)


class Equal:
    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


class Pair(NamedTuple):
    first: int = 0


def having(kind, *args):
    def make(scale):
        value = kind(*args)
        value.scale = scale
        return value

    return make


def subclass(kind):
    return type("Subclass", (kind,), {})


# What the kernel stores, and what makes an argument for which that is a given number.
CONSTANTS = [
    ("x.scale", Undeclared),
    ("x.scale", having(MoreSlots)),
    ("x.scale", having(Equal)),
    ("x.scale", having(SimpleNamespace)),
    ("x.scale", having(subclass(int), 7)),
    ("x.scale", having(subclass(float), 7)),
    ("x.scale", having(subclass(str), "a")),
    ("x.scale", having(subclass(dict))),
    ("x.scale", lambda scale: type("Subclass", (Pair,), {"scale": scale})()),
    ("x['a'].scale", lambda scale: {"a": having(Equal)(scale)}),
    ("x.default_factory()", lambda scale: defaultdict(lambda: scale)),
    ("x()", lambda scale: lambda: scale),
    ("x()", lambda scale: partial(int, scale)),
    ("x()", lambda scale: having(Scaler)(scale).__call__),
    ("x.step", lambda scale: range(0, 1, scale)),
    ("len(str(x))", lambda scale: Decimal(["0", "-0"][scale - 1])),
    ("1 + isinstance(x.scale, float)", lambda scale: Fields([1, 1.0][scale - 1])),
]


@pytest.mark.parametrize(("expression", "make"), CONSTANTS)
def test_a_constant_is_keyed_by_all_that_can_be_read_of_it(kernel_of, expression, make):
    kernel, out = kernel_of("out, x: tl.constexpr", f"tl.store(out, {expression})"), np.zeros(1)
    for scale, x in [(1, make(1)), (2, make(2))] * 2:
        assert kernel[(1,)](out, x) is kernel[(1,)](out, x) and out == scale


@pytest.mark.parametrize("make", [Fields, having(MoreSlots), having(Equal)])
def test_equal_constants_share_a_variant_until_one_changes(kernel_of, make):
    kernel, out = kernel_of("out, x: tl.constexpr", "tl.store(out, x.scale)"), np.zeros(1)
    first, second = make(1), make(1)
    assert kernel[(1,)](out, first) is kernel[(1,)](out, second)
    first.scale = 2
    for x in (second, first, second):
        kernel[(1,)](out, x)
        assert out == x.scale


@pytest.mark.parametrize("kind", [Named, Equal])
def test_a_branch_cannot_choose_between_undeclared_attributes(kernel_of, kind):
    kernel = kernel_of("out, n, a, b", "tl.store(out, (a if n > 2 else b).scale)")
    a, b = having(kind)(1), having(kind)(2)
    with pytest.raises(CompileError, match="this expression"):
        kernel[(1,)](np.zeros(1), 2, a, b)


def test_a_dataclass_without_equality_is_told_apart_by_identity():
    @dataclass(eq=False)
    class Tag:
        size: int = 1

    rows, columns = Tag(), Tag()

    @triton.jit
    def name(out, tag: tl.constexpr):
        tl.store(out, tag.size * (1 if tag == rows else 2))

    out, found = np.zeros(1, np.int32), []
    for tag, size in ((rows, 1), (columns, 1), (columns, 5)):
        tag.size = size
        name[(1,)](out, tag)
        found.append(out[0])
    assert found == [1, 2, 10]
