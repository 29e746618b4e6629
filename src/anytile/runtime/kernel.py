"""A kernel of any language: it is traced once for each set of facts about its arguments."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from anytile import check, forks, ir, passes
from anytile.errors import AnytileError, LaunchError
from anytile.runtime import launcher
from anytile.runtime.ahead import Precompiled, PrecompiledVariant
from anytile.runtime.arguments import (
    ALIGNMENT,
    ArrayValue,
    IntegerFacts,
    Kind,
    Overlaps,
    Slot,
    declared_integer_facts,
    layout_facts,
)
from anytile.runtime.arrays import Array, dtype_named, naming
from anytile.runtime.backends import Device, DeviceKind, backend_of
from anytile.runtime.collector import uncollected
from anytile.runtime.context import Context, Mode
from anytile.runtime.forms import Form, flatten, form_of, unflatten
from anytile.runtime.interpreted import is_interpreted
from anytile.runtime.signatures import Origin, Signature, bit_type_of, leaves_of
from anytile.runtime.traces import Fingerprint, traced_once
from anytile.runtime.variant import Guards, Variant

_SCALARS = {dtype.name: dtype for dtype in ir.DTYPES}


class Options(NamedTuple):
    """`language` is whatever else changes the trace, such as a debugging switch."""

    hints: passes.Hints = passes.Hints()
    language: Hashable = None
    fuses: bool = True  # `a * b + c` rounds once
    waits_for_asserts: bool = True  # if not, a failure stops a GPU with a fault


_DEFAULTS = Options()

_Key = tuple[Options, int, Context, Overlaps, *tuple[object, ...]]  # with the leaves' facts
_Maker = Callable[[Sequence[ir.Value]], object]

# Builds the function's body from a value for each slot, and gives the guards on what it read.
Tracer = Callable[[ir.Function, list[object], Options], Guards | None]
# Describes what the tracer would read, given values in which only the constants are real.
Fingerprinter = Callable[[list[object]], Fingerprint]


class Kernel:
    """`unwrap` turns the language's own argument objects into arrays, tuples or `Static`s.

    An object that it leaves alone is a constant. It is not asked about constant slots,
    nor about plain tuples. With a `fingerprint`, traces are kept on disk.
    """

    def __init__(
        self,
        name: str,
        slots: Sequence[Slot],
        trace: Tracer,
        unwrap: Callable[[object], object] = lambda value: value,
        fingerprint: Fingerprinter | None = None,
    ) -> None:
        self.name = name
        self.slots = tuple(slots)
        self._trace, self._fingerprint = trace, fingerprint
        self._unwrap = unwrap
        self._identity = object()  # a variant that held the kernel itself would form a cycle
        self._launchers: dict[Hashable, Callable[..., Variant]] = {}
        # The latest launcher takes this place, which spares the usual launch a call.
        self.launch: Callable[..., Variant] = self._dispatch
        # A launch that this suits is not traced. It must be for the options of every launch.
        self.precompiled: Precompiled | None = None
        self.origin = Origin()

    def _dispatch(
        self,
        grid: object,
        arguments: Sequence[object],
        options: Options = _DEFAULTS,
        stream: object = None,
    ) -> Variant:
        """An empty grid compiles the kernel and runs nothing. `stream` defaults to PyTorch's."""
        # The form of a leaf is its type, so most launches need not look into their arguments.
        if not (launch := self._launchers.get(tuple(map(type, arguments)))):
            try:
                launch = self._find_launcher(arguments)
            except AnytileError as error:
                raise self._named(error)  # noqa: B904
        self.launch = launch
        return launch(grid, arguments, options, stream)

    def _named(self, error: AnytileError) -> AnytileError:
        if isinstance(error, LaunchError) and not error.location:
            error.message = f"{self.name}: {error.message}"
        return error._for_user()

    @uncollected()
    def traced(
        self, examples: Sequence[object], options: Options, overlaps: Overlaps = None
    ) -> tuple[ir.Function, Guards | None]:
        """What a launch would trace for such arguments. It needs no device."""
        try:
            forms = self._forms(examples)
            leaves = list(chain.from_iterable(map(flatten, self.slots, forms, examples)))
            signature = _Signature(overlaps)
            makers = [signature.add_example(slot, leaf) for slot, leaf in leaves]
            function = ir.Function(self.name, signature.parameters)
            return function, self._build(function, forms, makers, options)
        except AnytileError as error:
            raise self._named(error)  # noqa: B904

    def _build(
        self,
        function: ir.Function,
        forms: Sequence[Form],
        makers: Sequence[_Maker],
        options: Options,
    ) -> Guards | None:
        with ir.building(function) as params:
            values: Iterator[object] = iter([make(params) for make in makers])
        return self._trace(function, [unflatten(form, values) for form in forms], options)

    def _forms(self, arguments: Sequence[object]) -> tuple[Form, ...]:
        if len(arguments) != len(self.slots):
            raise LaunchError(f"it takes {len(self.slots)} arguments, not {len(arguments)}")
        pairs = zip(self.slots, arguments, strict=True)
        return tuple([type(x) if slot.constant else form_of(x, self._unwrap) for slot, x in pairs])

    def _find_launcher(self, arguments: Sequence[object]) -> Callable[..., Variant]:
        forms = self._forms(arguments)
        if forms not in self._launchers:
            leaves = list(chain.from_iterable(map(flatten, self.slots, forms, arguments)))
            specialize = partial(self._specialize, forms, [slot for slot, _ in leaves])
            self._launchers[forms] = launcher.generate(
                forms, leaves, specialize, self._dispatch, self._named
            )
        return self._launchers[forms]

    @uncollected()
    def _specialize(
        self,
        forms: Sequence[Form],
        slots: Sequence[Slot],
        key: _Key,
        kinds: Sequence[Kind],
        leaves: Sequence[object],
    ) -> Variant:
        (options, ordinal, context, overlaps), facts = key[:4], key[4:]
        device, mode = Device.of(ordinal), context.mode
        if is_checked := mode is Mode.CHECKER:
            if device.kind is not DeviceKind.CPU:
                raise LaunchError("the checker runs on the CPU, but these arrays are on a GPU")
            # Arrays at one address may differ in their elements, so each keeps its own value.
            overlaps = overlaps and tuple((group, i) for i, (group, _) in enumerate(overlaps))
        signature = _Signature(overlaps)
        makers = [signature.add(*leaf) for leaf in zip(kinds, slots, facts, leaves, strict=True)]
        function = ir.Function(self.name, signature.parameters, is_checked)
        waits = options.waits_for_asserts
        if (precompiled := self.precompiled) and context == Context():

            def trace() -> ir.Function:
                self._build(traced := ir.Function(self.name, parameters), forms, makers, options)
                return traced

            native, parameters = backend_of(device), function.parameters
            if precompiled.suits(native.target, parameters, overlaps):
                hints = options.hints
                return PrecompiledVariant(function, trace, precompiled, native, hints, waits)
        traced: ir.Function | bytes = function
        is_plain = mode in (Mode.NATIVE, Mode.SIMULATOR) and not check.profile()
        # A reused trace has wider guards, and `export` tells a kernel's versions apart by them.
        if self._fingerprint and is_plain and not context.inspector:
            # No tracer reads the number of stages, so configurations that differ in it share one.
            seen = options._replace(hints=options.hints._replace(num_stages=None))
            known = [x for x, kind in zip(facts, kinds, strict=True) if kind is not Kind.CONSTANT]
            shown = (x if k is Kind.CONSTANT else None for x, k in zip(leaves, kinds, strict=True))
            traced, guards = traced_once(
                function,
                partial(self._build, function, forms, makers, seen),
                partial(self._fingerprint, [unflatten(form, shown) for form in forms]),
                (self.name, slots, kinds, known, overlaps, seen),
            )
        else:
            guards = self._build(function, forms, makers, options)
        given = zip(slots, kinds, leaves, strict=True)
        constants = [(slot.name, leaf) for slot, kind, leaf in given if kind is Kind.CONSTANT]
        make_variant = Variant
        if is_checked:
            with forks.delayed():
                from anytile.runtime.checked import CheckedVariant as make_variant
        backend = None if is_interpreted(function, device, mode) else backend_of(device, mode)
        hints = options.hints._replace(overrides=context.overrides)
        variant = make_variant(traced, backend, hints, guards, constants, context.watchers, waits)
        if context.inspector:
            meaning = options._replace(hints=passes.Hints(cooperative=hints.cooperative))
            assumed = leaves_of(slots, kinds, facts, leaves, overlaps)
            variant.signature = Signature(self._identity, meaning, tuple(assumed), self.origin)
        return variant


_ArrayFacts = tuple[object, bool, *tuple[IntegerFacts, ...]]  # dtype, alignment, sizes and strides


class _Signature:
    """Lists the parameters. Adding a leaf's gives what makes its value of them."""

    def __init__(self, overlaps: Overlaps) -> None:
        self.parameters: list[ir.Parameter] = []
        self._overlaps = overlaps
        self._arrays: list[int] = []

    def add(self, kind: Kind, slot: Slot, facts: object, leaf: object) -> _Maker:
        match kind, facts:
            case Kind.ARRAY, tuple(facts):
                return self._array(slot, facts)
            case Kind.INTEGER, IntegerFacts() as facts:
                return self._integer(slot, facts)
            case Kind.SCALAR, str(dtype_name):
                return self._scalar(slot, dtype_name)
        assert kind is Kind.CONSTANT
        return lambda params: leaf

    def add_example(self, slot: Slot, leaf: object) -> _Maker:
        """Finds the facts that a launcher's generated code would."""
        if slot.constant or not isinstance(leaf, Array | int | float):
            return lambda params: leaf
        if isinstance(leaf, Array):
            sizes = layout_facts(leaf.shape, leaf.strides) if slot.shaped else ()
            is_aligned = slot.specialize and not leaf.address % ALIGNMENT
            return self._array(slot, (leaf.dtype, is_aligned, *sizes))
        dtype = slot.dtype or {bool: ir.BOOL, float: ir.F32}.get(type(leaf))
        if dtype and not dtype.is_integer:
            return self._scalar(slot, dtype.name)
        return self._integer(slot, declared_integer_facts(int(leaf), slot))

    def _add(self, parameter: ir.Parameter) -> int:
        self.parameters.append(parameter)
        return len(self.parameters) - 1

    def _integer(self, slot: Slot, facts: IntegerFacts) -> Callable[[Sequence[ir.Value]], ir.Value]:
        at = self._add(ir.Parameter(slot.name, facts.dtype, facts.divisor))
        return lambda params: ir.constant(1, facts.dtype) if facts.is_one else params[at]

    def _scalar(self, slot: Slot, dtype_name: str) -> _Maker:
        dtype = _SCALARS[dtype_name]
        at = self._add(ir.Parameter(slot.name, ir.F64 if dtype.is_narrow_float else dtype))
        return lambda params: ir.cast(params[at], dtype)

    def _array(self, slot: Slot, facts: _ArrayFacts) -> _Maker:
        name, (foreign_dtype, is_aligned, *size_facts) = slot.name, facts
        bit_type = bit_type_of(slot, foreign_dtype)
        with naming(name):
            dtype = ir.U8 if bit_type else dtype_named(foreign_dtype)
        number = len(self._arrays)
        group, twin = self._overlaps[number] if self._overlaps else (number, number)
        parameter = ir.Parameter(name, ir.MEMORY, ALIGNMENT if is_aligned else 1, group)
        self._arrays.append(self._add(parameter))
        # An array that is passed twice is one value, which lets its loads fuse with its stores.
        at, rank = self._arrays[twin], len(size_facts) // 2
        names = [f"{name}.{part}{axis}" for part in ("size", "stride") for axis in range(rank)]
        sizes = [self._integer(Slot(x), fact) for x, fact in zip(names, size_facts, strict=True)]

        def make(params: Sequence[ir.Value]) -> ArrayValue:
            values = tuple([size(params) for size in sizes])
            return ArrayValue(params[at], dtype, values[:rank], values[rank:], bit_type)

        return make
