"""Generates the Python function that launches a kernel with arguments of given types.

It is straight-line code, as a launch should cost only microseconds. It reads each argument, makes
a key of their facts, finds the variant for that key, and starts it. A launch that repeats a recent
one exactly, as in a training loop, goes straight from reading to starting.
"""

import itertools
import marshal
import math
import operator
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import TypeVar, cast

from anytile import cards, ir
from anytile.errors import AnytileError, LaunchError
from anytile.runtime import arguments, arrays, backends, cache, context, tensors
from anytile.runtime.arguments import Kind, Slot
from anytile.runtime.forms import Converted, Form, Items, Leaf
from anytile.runtime.keys import constant_key
from anytile.runtime.rehearsals import Launch, Rehearsal
from anytile.runtime.streams import start_in_order
from anytile.runtime.variant import Variant

_T = TypeVar("_T")

_REMEMBERED = 512  # launches, and variants: one that is needed again is traced again
_COMPARED_IN_PAIRS = 6  # arrays; more are quicker to sort
_SHORT_TUPLE = 30  # items; CPython builds a longer one by appending to a list
_WORTH_SAVING = 8000  # characters; a shorter launcher compiles as soon as the disk gives it
_NO_LAUNCH = None, None, None, None, None
_F32_OVERFLOW = 2.0**128 - 2.0**103


@dataclass
class _Code:
    """Python text, in which `#` stands for the leaf's number and `a#` is the leaf."""

    kind: Kind
    fact: str  # what the kernel is compiled for
    identity: str = "a#"  # all that a launch depends on
    reads: list[str] = field(default_factory=list)  # statements that `identity` needs
    rest: list[str] = field(default_factory=list)  # and those that the facts and words need too
    host_words: list[str] = field(default_factory=list)
    gpu_words: list[str] = field(default_factory=list)
    integers: list[str] = field(default_factory=list)


def _tensor_reads(slot: Slot, kind: type, is_first: bool) -> tuple[str, list[str], list[str]]:
    """Its `identity`, `reads` and `rest`. Each call into PyTorch is a fiftieth of a launch."""
    identity = "address#, dtype#, low#, size#, is_neg#"
    reads = ["check_tensor(a#)"] if tensors.is_fake(kind) else []  # its `data_ptr` would warn
    reads += [
        "address# = a#.data_ptr(); dtype# = a#.dtype; is_neg# = a#.is_neg()",
        "storage = a#.untyped_storage(); low# = storage.data_ptr(); size# = len(storage)",
    ]
    rest = ["high# = low# + size#; writable# = True"]
    # Two devices never have memory at one address at once, so the first tensor's device is enough.
    (reads if is_first else rest).append("device# = a#.get_device()")
    identity += ", device#" if is_first else ""
    if cards.check_places:  # A host tensor may get the address that one on the stand-in had.
        identity += ", place#"
        reads.append(f"place# = getattr(storage, {cards.PLACE!r}, None)")
    if slot.shaped:
        identity += ", shape#, strides#"
        reads.append("shape# = a#.shape; strides# = a#.stride()")
        fits = "address# + reach(shape#, strides#, dtype#) <= high#"
    else:
        identity += ", used#"  # as a storage may shrink under its views
        reads.append("used# = a#.nbytes")
        fits = "(address# + used# <= high# and a#.is_contiguous() or fits(a#, high# - address#))"
    is_aligned = f"not (address# % {arguments.ALIGNMENT} and address# % dtype#.itemsize)"
    is_real = "(low# or not (size# or a#.is_meta)) and (device# < 0 or a#.is_cuda)"
    rest.append(f"not is_neg# and {is_real} and {is_aligned} and {fits} or check_tensor(a#)")
    if slot.by_address and not tensors.is_fake(kind):
        return "address#", ["address# = a#.data_ptr()"], reads + rest
    return identity, reads, rest


def _array_code(slot: Slot, value: object, is_first_tensor: bool) -> _Code:
    if arrays.is_tensor(value):
        identity, reads, rest = _tensor_reads(slot, type(value), is_first_tensor)
    else:
        identity = "address#, dtype#, low#, high#, device#, writable#"
        identity += ", shape#, strides#" if slot.shaped else ""
        names = "address#, low#, high#, writable#, device#, dtype#, shape#, strides#, owner#"
        reads, rest = [f"{names} = array# = reader#(a#)"], []
    aligned = f"not address# % {arguments.ALIGNMENT}" if slot.specialize else "False"
    sizes = ["*shape#", "*strides#"] if slot.shaped else []
    size_facts = ", *layout_facts(shape#, strides#)" if slot.shaped else ""
    rest.append(f"fact# = dtype#, {aligned}{size_facts}")
    host_words = ["address#", "low#", "high#", "writable#", *sizes]
    return _Code(
        Kind.ARRAY, "fact#", identity, reads, rest, host_words, ["address#", *sizes], sizes
    )


def _number_code(slot: Slot, value: int | float) -> _Code:
    dtype = slot.dtype or {bool: ir.BOOL, float: ir.F32}.get(type(value))
    if dtype is None or dtype.is_integer:
        if isinstance(value, float):
            raise LaunchError(f"argument `{slot.name}` is declared as {dtype}, but is a float")
        is_plain = slot.specialize and not slot.dtype
        call = "integer_facts(a#)" if is_plain else "declared_integer_facts(a#, slot#)"
        return _Code(Kind.INTEGER, "fact#", "a#", [], [f"fact# = {call}"], ["a#"], ["a#"], ["a#"])
    word = "a# != 0" if dtype is ir.BOOL else "float(a#)"
    if dtype is ir.F32:
        word = f"{word} if {-_F32_OVERFLOW} < a# < {_F32_OVERFLOW} else a# * inf"
    identity = "a# or str(a#)"  # as 0.0 equals -0.0
    return _Code(
        Kind.SCALAR, repr(dtype.name), identity, [], [f"word# = {word}"], ["word#"], ["word#"]
    )


def _code_of(slot: Slot, value: object, is_first_tensor: bool) -> _Code:
    if not slot.constant and arrays.is_array(value):
        return _array_code(slot, value, is_first_tensor)
    if not slot.constant and isinstance(value, int | float):
        return _number_code(slot, value)
    if type(value) in arguments.EXACT_TYPES:
        return _Code(Kind.CONSTANT, "a#")
    return _Code(Kind.CONSTANT, "fact#", "fact#", ["fact# = constant_key(a#)"])


def _overlaps_text(at_arrays: Sequence[int]) -> str:
    spans = ", ".join(f"(low{i}, high{i}, address{i}, writable{i})" for i in at_arrays)
    if len(at_arrays) > _COMPARED_IN_PAIRS:
        return f"overlaps({spans})"
    pairs = itertools.combinations(at_arrays, 2)
    apart = " and ".join(f"(high{i} <= low{j} or high{j} <= low{i})" for i, j in pairs)
    return f"None if {apart} else overlaps({spans})" if apart else "None"


def _in_short_tuples(text: str) -> str:
    """Each item of `text` ends in a comma, and has no other."""
    items = text.split(",")[:-1]
    parts = [items[i : i + _SHORT_TUPLE] for i in range(0, len(items), _SHORT_TUPLE)]
    return ", ".join(f"({','.join(part)},)" for part in parts)


class _Unpacking:
    """`tests` name each leaf, and one of them holds if an argument has another form."""

    def __init__(self, forms: Sequence[Form]) -> None:
        self.tests: list[str] = []
        self.namespace: dict[str, object] = {}
        self._leaves, self._nodes = itertools.count(), itertools.count()
        self.arguments = "".join(self._visit(form, None) + ", " for form in forms)

    def _visit(self, form: Form, source: str | None) -> str:
        name = f"a{next(self._leaves)}" if isinstance(form, type) else f"node{next(self._nodes)}"
        self.namespace[f"type_{name}"] = form if isinstance(form, type) else form.kind
        value = f"{name} := {source}" if source else name
        self.tests.append(f"type({value}) is not type_{name}")
        if isinstance(form, Converted):
            self.namespace[f"convert_{name}"] = form.convert
            self._visit(form.result, f"convert_{name}({name})")
        elif isinstance(form, Items):
            self.tests.append(f"len({name}) != {len(form.items)}")
            for i, item in enumerate(form.items):
                self._visit(item, f"{name}[{i}]")
        return name


def grid_sizes(grid: Sequence[int]) -> tuple[int, int, int]:
    try:
        x, y, z = map(operator.index, (*grid, 1, 1)[:3])
        has_no_more = len(grid) <= 3 or all(size == 1 for size in grid[3:])  # as Triton allows
        if has_no_more and 0 <= x | y | z <= 0x7FFFFFFF and x * y * z < 1 << 62:
            return x, y, z
    except (TypeError, ValueError):
        pass
    message = f"a grid is a tuple of 1 to 3 integers from 0 to 2**31 - 1, not {grid!r:.80}"
    raise LaunchError(message)


_TEMPLATE = """
def launch(grid, given, options, stream):
    global latest
    try:
        ({arguments}) = given
        is_other = {mistyped}
    except (ValueError, AnytileError):  # `dispatch` meets any real fault again, and words it
        is_other = True
    if is_other:
        return dispatch(grid, given, options, stream)
    try:
        if type(grid) is tuple and len(grid) == 1 and type(x := grid[0]) is int and not x >> 31:
            y = z = 1
        else:
            x, y, z = grid_sizes(grid)
        # Torch functions, the device mapping for one, must not see these reads. It takes a
        # twentieth of a launch to disable them, so that is done only where there are any.
        disabling = {has_torch_functions} and DisableTorchFunction()
        try:
            if disabling:
                disabling.__enter__()
            {reads}
            how = context.current
            identity = {identity}
            repeated, variant, device, start, calls = latest
            if identity != repeated:
                _, variant, device, start, calls = latest = recent.get(identity, NO_LAUNCH)
            is_new = variant is None or variant.is_current and not variant.is_current()
            if is_new:
                {rest}pass
        except (LaunchError, RuntimeError, BufferError, OverflowError) as error:
            refuse(names[at], ({leaves})[at], error)
        finally:
            if disabling:
                disabling.__exit__(None, None, None)
        if is_new:
            device = {device}
            {check_places}
            key = options, device, how, {overlaps}, {facts}
            variant = variants.get(key)
            if variant is None or variant.is_current and not variant.is_current():
                variant = remember(variants, key, specialize(key, kinds, ({leaves})))
            if type(grid) is Rehearsal:
                sizes = *grid_sizes(grid.grid), {integers}
                grid.launches.append(Launch(variant, sizes, ({gpu_words})))
                return variant
            sizes = x, y, z, {integers}
            bind = variant.binders.get(sizes) or variant.binder_for(sizes)
            if not (x and y and z):
                return variant
            if how.inspector:
                bind = how.inspector(variant, sizes, ({arrays}), ({host_words}), bind)
            if variant.is_checked:  # it needs more of each array than `identity` has
                variant.launch(bind, (x, y, z), ({arrays}), {host_words})
                return variant
            start = bind(x, y, z, {host_words}) if device < 0 else bind(x, y, z, {gpu_words})
            calls = getattr(start, "calls", ())
            if {is_identified}:
                latest = remember(recent, identity, (identity, variant, device, start, calls))
        if device < 0:
            start(0)
        else:
            {start_on_gpu}
        return variant
    except AnytileError as error:
        raise named(error)
"""
# Calling the driver from here spares a frame, which is a twentieth of a launch.
_START = """stream = backends.current_stream(device) if stream is None else stream_handle(stream)
            if stream not in calls or calls[stream]():
                start(stream)"""


def _remember(memory: OrderedDict[Hashable, _T], key: Hashable, value: _T) -> _T:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        memory.popitem(last=False)
    return value


@lru_cache(_REMEMBERED)  # many of Inductor's kernels take the same kinds of argument
def _compiled(text: str) -> CodeType:
    build = partial(compile, text, "<anytile launcher>", "exec")
    if len(text) < _WORTH_SAVING:
        return build()
    key = f"launcher {sys.version} {text}"
    return cast(CodeType, marshal.loads(cache.remembered(key, lambda: marshal.dumps(build()))))


def generate(
    forms: Sequence[Form],
    leaves: Sequence[Leaf],
    specialize: Callable[..., Variant],
    dispatch: Callable[..., Variant],
    named: Callable[[AnytileError], AnytileError],
) -> Callable[..., Variant]:
    """The launcher gives the variant that it ran, and leaves other forms to `dispatch`.

    `specialize(key, kinds, leaves)` makes the variant for a key that is new.
    """
    arguments.check_given((slot.name, x) for slot, x in leaves)
    at_tensors = [i for i, (_, x) in enumerate(leaves) if arrays.is_tensor(x)]
    codes = [_code_of(slot, x, i in at_tensors[:1]) for i, (slot, x) in enumerate(leaves)]

    def listed(texts: Callable[[_Code], Sequence[str]], end: str = ", ") -> str:
        return "".join(
            text.replace("#", str(i)) + end for i, code in enumerate(codes) for text in texts(code)
        )

    at_arrays = [i for i, code in enumerate(codes) if code.kind is Kind.ARRAY]
    found = ", ".join(f"(names[{i}], device{i}, a{i}, high{i} - low{i})" for i in at_arrays)
    device = f"backends.common_device([{found}])"
    if at_arrays:
        devices = " == ".join(f"device{i}" for i in [*at_arrays, at_arrays[0]])
        device = f"device{at_arrays[0]} if {devices} else {device}"
    has_tensors, foreign = bool(at_tensors), [i for i in at_arrays if i not in at_tensors]
    has_subclasses = not all(tensors.is_plain(type(leaves[i][1])) for i in at_tensors)
    lent = ", ".join(f"(names[{i}], array{i})" for i in foreign)
    in_order = f"start_in_order(start, variant, device, stream, {has_tensors}, [{lent}])"
    is_identified = f"device == device{at_tensors[0]}" if at_tensors else "True"
    if any(leaves[i][0].by_address for i in at_tensors):
        is_identified += " >= 0"  # a CPU's launch holds each array's bounds too
    named_tensors = ", ".join(f"(names[{i}], a{i})" for i in at_tensors)
    unpacking = _Unpacking(forms)
    text = _TEMPLATE.format(
        arguments=unpacking.arguments,
        leaves=listed(lambda code: ["a#"]),
        mistyped=" or ".join(unpacking.tests) or False,
        has_torch_functions=has_tensors and (has_subclasses or "count_modes()"),
        reads=listed(lambda code: ["at = #", *code.reads] if code.reads else [], "; "),
        identity=_in_short_tuples("x, y, z, options, how, " + listed(lambda code: [code.identity])),
        rest=listed(lambda code: ["at = #", *code.rest] if code.rest else [], "; "),
        device=device,
        is_identified=is_identified,
        check_places=f"cards.check_places([{named_tensors}])" if cards.check_places else "",
        start_on_gpu=in_order if foreign else _START,
        overlaps=_overlaps_text(at_arrays),
        facts=listed(lambda code: [code.fact]),
        integers=listed(lambda code: code.integers),
        arrays=listed(lambda code: ["a#"] if code.kind is Kind.ARRAY else []),
        host_words=listed(lambda code: code.host_words),
        gpu_words=listed(lambda code: code.gpu_words),
    )
    namespace: dict[str, object] = {
        **vars(arguments),
        **{f"slot{i}": slot for i, (slot, _) in enumerate(leaves)},
        **unpacking.namespace,
        **{f"reader{i}": arrays.reader_of(leaves[i][1]) for i in at_arrays},
        "check_tensor": tensors.check,
        "fits": tensors.fits,
        "reach": tensors.reach,
        "refuse": arrays.refuse,
        "grid_sizes": grid_sizes,
        "inf": math.inf,
        "constant_key": constant_key,
        "kinds": [code.kind for code in codes],
        "names": [slot.name for slot, _ in leaves],
        "DisableTorchFunction": has_tensors and sys.modules["torch"]._C.DisableTorchFunction,
        "count_modes": has_tensors and sys.modules["torch"]._C._len_torch_function_stack,
        "AnytileError": AnytileError,
        "Launch": Launch,
        "Rehearsal": Rehearsal,
        "NO_LAUNCH": _NO_LAUNCH,
        "dispatch": dispatch,
        "latest": _NO_LAUNCH,
        "named": named,
        "recent": OrderedDict(),
        "remember": _remember,
        "specialize": specialize,
        "start_in_order": start_in_order,
        "stream_handle": backends.stream_handle,
        "backends": backends,
        "cards": cards,
        "context": context,
        "variants": OrderedDict(),
    }
    exec(_compiled(text), namespace)
    launch = cast(FunctionType, namespace["launch"])
    launch.__defaults__ = dispatch.__defaults__
    return launch
