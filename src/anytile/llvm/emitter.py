"""Writes legalised functions as the text of an LLVM module."""

from collections.abc import Sequence

from anytile import ir
from anytile.errors import CompileError, Location
from anytile.llvm.inline_ptx import check_inline_ptx
from anytile.llvm.instructions import select_instruction
from anytile.llvm.lines import LineInfo
from anytile.llvm.machines import Machine
from anytile.llvm.outlining import Part, parts_of
from anytile.llvm.symbols import symbol_name
from anytile.llvm.text import PURE, Writer, overload, quoted, shaped, splat, type_name, type_of

Names = Sequence[str]

# For success, and for a `cmpxchg` that fails.
_ORDERS = {
    ir.Order.RELAXED: ("monotonic", "monotonic"),
    ir.Order.ACQUIRE: ("acquire", "acquire"),
    ir.Order.RELEASE: ("release", "monotonic"),
    ir.Order.ACQ_REL: ("acq_rel", "acquire"),
    ir.Order.SEQ_CST: ("seq_cst", "seq_cst"),
}
_SHORT_FUNCTION = 600  # in operations
_OUTER_CACHES, _EVERY_CACHE = 1, 3  # the localities of a prefetch


def emit_module(
    machine: Machine, functions: Sequence[ir.Function], info: LineInfo | None = None
) -> str:
    module = {symbol_name(function.name): "" for function in functions}
    assert len(module) == len(functions), "two functions have one name"
    for function in functions:
        emitter = _Emitter(machine, module, info, _skips_strength_reduction(machine, function))
        module[symbol_name(function.name)] = emitter.function(function)
    attributes = 'attributes #0 = { nounwind "no-builtins" "prefer-vector-width"="512" }'
    return "\n".join([*module.values(), attributes, *([info.text()] if info else []), ""])


def _skips_strength_reduction(machine: Machine, function: ir.Function) -> bool:
    """That pass takes a quarter of LLVM's time. On x86 it only helps a short kernel's tight loops.

    LLVM has no switch for one function, so the loops' indices are hidden from it by `freeze`.
    """
    return machine.is_x86 and sum(1 for _ in function.body.walk()) > _SHORT_FUNCTION


def _indices(*bounds: ir.Value) -> range | None:
    """Those of a loop whose bounds are constants."""
    numbers = [x.value for x in bounds if isinstance(x, ir.Constant)]
    return range(*numbers) if len(numbers) == 3 and numbers[2] else None


def _ends_in_range(indices: range | None, step: ir.Value) -> bool:
    return bool(indices and step.dtype.lowest <= indices[-1] + indices.step <= step.dtype.highest)


class _Emitter(Writer, ir.Dispatcher[Names | None]):
    """Each operation that is not elementwise is written by its rule."""

    def __init__(
        self,
        machine: Machine,
        module_globals: dict[str, str],
        info: LineInfo | None,
        hides_indices: bool,
    ) -> None:
        super().__init__(machine, module_globals)
        self.checked: set[tuple[object, ...]] = set()
        self._info, self._scope, self._hides_indices = info, "", hides_indices
        self._pointers: dict[tuple[str, str], str] = {}  # by their basic block and address

    def _enter(self, symbol: str) -> str:
        """Starts a function's first block, and gives the end of its header."""
        self.begin(self.fresh())
        if not self._info:
            return "#0"
        self._scope = self._info.scope(symbol)
        self._locate(None)
        return f"#0 !dbg {self._scope}"

    def _locate(self, location: Location | None) -> None:
        if self._info:
            self.suffix = self._info.suffix(self._scope, location)

    def function(self, function: ir.Function) -> str:
        body = function.body
        self.returns = type_of(body.results[0]) if len(body.results) == 1 else "void"
        params = [f"{type_of(x)} {self.fresh()}" for x in body.params]
        attributes = self._enter(symbol_name(function.name))
        results = self.block(body, [param.split()[-1] for param in params])
        self.do("ret void" if self.returns == "void" else f"ret {self.returns} {results[0]}")
        prefix = "ptx_kernel " if self.machine.is_gpu else ""
        if self.returns in ("i1", "i8", "i16"):
            prefix = "signext " if body.results[0].dtype.is_signed else "zeroext "
        header = f"define {prefix}{self.returns} @{symbol_name(function.name)}({', '.join(params)})"
        return "\n".join([f"{header} {attributes} {{", *self.lines, "}"])

    def block(self, block: ir.Block, arguments: Names = ()) -> Names:
        self.names.update(zip(block.params, arguments, strict=True))
        if not self.machine.is_gpu and (parts := parts_of(block)):
            for part in parts:
                self._call_part(part)
        else:
            self._emit(block.ops)
        return [self[x] for x in block.results]

    def _emit(self, ops: Sequence[ir.Op]) -> None:
        names, outer, location = self.names, self.suffix, None
        for op in ops:
            if op.location is not location:
                self._locate(location := op.location)
            if op.name in ir.ELEMENTWISE:
                names[op.results[0]] = select_instruction(self, op)
            elif rule := self.rules.get(op.name):
                names.update(zip(op.results, rule(self, op, *op.operands) or (), strict=True))
            else:
                raise CompileError(f"internal error: {op.name} was not lowered", op.location)
        self.suffix = outer

    def _define_part(self, part: Part) -> str:
        """Gives its symbol. It returns whether it ran to its end, and then its outputs."""
        symbol = f"part.{len(self.globals)}"
        self.globals[symbol] = ""
        self.returns = f"{{{', '.join(['i1', *map(type_of, part.outputs)])}}}"
        self.names = {x: self.fresh() for x in part.inputs}
        attributes = self._enter(symbol)
        self._emit(part.ops)
        result = "poison"
        for i, field in enumerate(["i1 true", *map(self.typed, part.outputs)]):
            result = self.let(f"insertvalue {self.returns} {result}, {field}, {i}")
        self.do(f"ret {self.returns} {result}")
        header = (
            f"define internal {self.returns} @{symbol}({', '.join(map(self.typed, part.inputs))})"
        )
        self.globals[symbol] = "\n".join([f"{header} {attributes} {{", *self.lines, "}"])
        return symbol

    def _call_part(self, part: Part) -> None:
        inner, halted, rest = (
            _Emitter(self.machine, self.globals, self._info, self._hides_indices),
            self.fresh(),
            self.fresh(),
        )
        symbol = inner._define_part(part)
        result = self.call(inner.returns, symbol, [*map(self.typed, part.inputs)])
        fields = range(1 + len(part.outputs))
        ended, *outputs = [self.let(f"extractvalue {inner.returns} {result}, {i}") for i in fields]
        self.names.update(zip(part.outputs, outputs, strict=True))
        self.do(f"br i1 {ended}, label {rest}, label {halted}")
        self.begin(halted)
        self._leave(rest)

    def _leave(self, next_label: str) -> None:
        self.do("ret void" if self.returns == "void" else f"ret {self.returns} zeroinitializer")
        self.begin(next_label)

    # Control flow

    def _join(self, values: Sequence[ir.Value], *edges: tuple[Names, str]) -> Names:
        return [
            self.let(f"phi {type_of(x)} {', '.join(f'[{ns[i]}, {at}]' for ns, at in edges)}")
            for i, x in enumerate(values)
        ]

    def _close_loop(self, first_phi: int, carried: Names) -> None:
        for line, name in enumerate(carried, first_phi):
            head, _, suffix = self.lines[line].rpartition("]")
            self.lines[line] = f"{head}], [{name}, {self.label}]{suffix}"

    @ir.rule("if")
    def emit_if(self, op: ir.Op, condition: ir.Value) -> Names:
        then, otherwise, end = self.fresh(), self.fresh(), self.fresh()
        self.do(f"br {self.typed(condition)}, label {then}, label {otherwise}")
        edges = []
        for label, region in zip((then, otherwise), op.regions, strict=True):
            self.begin(label)
            edges.append((self.block(region), self.label))
            self.do(f"br label {end}")
        self.begin(end)
        return self._join(op.results, *edges)

    @ir.rule("while")
    def emit_while(self, op: ir.Op, *initial: ir.Value) -> Names:
        before, head, body, end = self.label, self.fresh(), self.fresh(), self.fresh()
        self.do(f"br label {head}")
        self.begin(head)
        first_phi = len(self.lines)
        carried = self._join(initial, ([self[x] for x in initial], before))
        self.do(f"br i1 {self.block(op.regions[0], carried)[0]}, label {body}, label {end}")
        self.begin(body)
        self._close_loop(first_phi, self.block(op.regions[1], carried))
        self.do(f"br label {head}")
        self.begin(end)
        return carried

    def _precedes(self, a: str, b: str, step: ir.Value) -> str:
        """Whether `a` comes before `b` in the direction of `step`; never, if that is zero."""
        kind, sign = type_of(step), "s" if step.dtype.is_signed else "u"
        if isinstance(step, ir.Constant) and step.value:
            return self.let(f"icmp {sign}{'lt' if step.value > 0 else 'gt'} {kind} {a}, {b}")
        up, down = (self.let(f"icmp {sign}{c} {self.typed(step)}, 0") for c in ("gt", "lt"))
        below, above = (self.let(f"icmp {sign}{c} {kind} {a}, {b}") for c in ("lt", "gt"))
        return self.let(f"select i1 {up}, i1 {below}, i1 {self.let(f'and i1 {down}, {above}')}")

    @ir.rule("for")
    def emit_for(
        self, op: ir.Op, start: ir.Value, stop: ir.Value, step: ir.Value, *initial: ir.Value
    ) -> Names:
        kind, sign = type_of(step), "s" if step.dtype.is_signed else "u"
        before, body, end = self.label, self.fresh(), self.fresh()
        entering, indices = [self[x] for x in (start, *initial)], _indices(start, stop, step)
        if ir.equals(step, 1) or (self._hides_indices and _ends_in_range(indices, step)):
            last = None
        else:  # testing the index against stop - step, saturated, keeps the test from wrapping
            bounds = [self.typed(stop), self.typed(step)]
            last = self.call(kind, f"llvm.{sign}sub.sat.{kind}", bounds)
        if indices:
            self.do(f"br label {body}")
        else:
            is_entered = self._precedes(self[start], self[stop], step)
            self.do(f"br i1 {is_entered}, label {body}, label {end}")
        self.begin(body)
        first_phi = len(self.lines)
        index, *carried = self._join([start, *initial], (entering, before))
        results = self.block(op.regions[0], [index, *carried])
        following = self.let(f"add n{sign}w {kind} {index}, {self[step]}")
        if self._hides_indices:
            following = self.let(f"freeze {kind} {following}")
        tested = (index, last) if last else (following, self[stop])
        self.do(f"br i1 {self._precedes(*tested, step)}, label {body}, label {end}")
        self._close_loop(first_phi, [following, *results])
        latch = self.label
        self.begin(end)
        return results if indices else self._join(initial, (entering[1:], before), (results, latch))

    @ir.rule("halt")
    def emit_halt(self, op: ir.Op) -> None:
        self._leave(self.fresh())

    @ir.rule("call")
    def emit_call(self, op: ir.Op, *arguments: ir.Value) -> Names:
        kind, symbol = type_of(op.result) if op.results else "void", symbol_name(op.attrs["symbol"])
        return [self.call(kind, symbol, [*map(self.typed, arguments)])] * len(op.results)

    @ir.rule("intrinsic")
    def emit_intrinsic(self, op: ir.Op, *operands: ir.Value) -> Names:
        return [self.call(type_of(op.result), op.attrs["symbol"], [*map(self.typed, operands)])]

    def _check_once(self, op: ir.Op) -> None:
        """A kernel repeats an instruction for each register."""
        kinds = [(type(x), x.dtype) for x in (*op.operands, *op.results)]
        if (key := (op.attrs["text"], op.attrs["constraints"], *kinds)) not in self.checked:
            check_inline_ptx(op)
            self.checked.add(key)

    @ir.rule("asm")
    def emit_asm(self, op: ir.Op, *operands: ir.Value) -> Names:
        if self.machine.is_gpu:
            self._check_once(op)
        constraints, effects, attributes = "".join(op.attrs["constraints"].split()), "", PURE
        if op.attrs["volatile"]:
            effects, attributes = "sideeffect ", "nounwind convergent"
        elif ".sync" in op.attrs["text"]:  # moved into a branch, it would wait for absent lanes
            attributes += " convergent"
        types = ", ".join(map(type_of, op.results))
        result = f"{{{types}}}" if len(op.results) > 1 else types or "void"
        code = f"asm {effects}{quoted(op.attrs['text'])}, {quoted(constraints)}"
        call = f"call {result} {code}({', '.join(map(self.typed, operands))}) {attributes}"
        if not op.results:
            self.do(call)
            return []
        name = self.let(call)
        if len(op.results) == 1:
            return [name]
        return [self.let(f"extractvalue {result} {name}, {i}") for i in range(len(op.results))]

    # Vectors

    @ir.rule("iota")
    def emit_iota(self, op: ir.Op) -> Names:
        dtype, count = op.result.dtype, op.result.count
        return [f"<{', '.join(f'{type_name(dtype)} {dtype.wrap(i)}' for i in range(count))}>"]

    def _vector(self, x: ir.Value) -> str:
        """`x` with its type, as a vector even if it has one lane."""
        if x.count > 1:
            return self.typed(x)
        kind = f"<1 x {type_of(x)}>"
        return f"{kind} {self.let(f'insertelement {kind} poison, {self.typed(x)}, i32 0')}"

    def _lane(self, x: ir.Value, lane: int) -> str:
        return self.let(f"extractelement {self.typed(x)}, i32 {lane}") if x.count > 1 else self[x]

    def _shuffle(self, a: ir.Value, b: ir.Value, lanes: Sequence[int]) -> str:
        if len(lanes) == 1:
            return self._lane(a if lanes[0] < a.count else b, lanes[0] % a.count)
        mask = f"<{len(lanes)} x i32> <{', '.join([f'i32 {lane}' for lane in lanes])}>"
        return self.let(f"shufflevector {self._vector(a)}, {self._vector(b)}, {mask}")

    @ir.rule("broadcast_in_dim")
    def emit_broadcast_in_dim(self, op: ir.Op, x: ir.Value) -> Names:
        assert x.count == 1, f"{op} is not a splat"
        if (count := op.result.count) == 1:
            return [self[x]]
        kind, zeros = type_of(op.result), f"<{count} x i32> zeroinitializer"
        first = self.let(f"insertelement {kind} poison, {self.typed(x)}, i32 0")
        return [self.let(f"shufflevector {kind} {first}, {kind} poison, {zeros}")]

    @ir.rule("shuffle")
    def emit_shuffle(self, op: ir.Op, a: ir.Value, b: ir.Value) -> Names:
        return [self._shuffle(a, b, op.attrs["lanes"])]

    @ir.rule("extract")
    def emit_extract(self, op: ir.Op, vector: ir.Value) -> Names:
        return [self._lane(vector, op.attrs["lane"])]

    @ir.rule("reinterpret")
    def emit_reinterpret(self, op: ir.Op, vector: ir.Value) -> Names:
        return [self.let(f"bitcast {self.typed(vector)} to {type_of(op.result)}")]

    @ir.rule("all")
    def emit_all(self, op: ir.Op, mask: ir.Value) -> Names:
        if self.machine.is_x86 or mask.count == 1:
            bits = self.let(f"bitcast {self.typed(mask)} to i{mask.count}")
            return [self.let(f"icmp eq i{mask.count} {bits}, -1")]
        return [self.call("i1", f"llvm.vector.reduce.and.v{mask.count}i1", [self.typed(mask)])]

    @ir.rule("pack")
    def emit_pack(self, op: ir.Op, *scalars: ir.Value) -> Names:
        if len(scalars) == 1:
            return [self[scalars[0]]]
        kind, vector = type_of(op.result), "poison"
        for lane, x in enumerate(scalars):
            vector = self.let(f"insertelement {kind} {vector}, {self.typed(x)}, i32 {lane}")
        return [vector]

    # Memory

    def _pointer(self, address: ir.Value, offset: ir.Value | None = None) -> str:
        if not (pointer := self._pointers.get(key := (self.label, self[address]))):
            pointer = f"ptr {self.let(f'inttoptr {self.typed(address)} to ptr')}"
            self._pointers[key] = pointer
        if offset is None or (ir.equals(offset, 0) and not offset.shape):
            return pointer
        moved = self.let(f"getelementptr i8, {pointer}, {self.typed(offset)}")
        return f"{shaped('ptr', offset.shape)} {moved}"

    def _alignment(self, data: ir.Value) -> int:
        return data.dtype.size if self.machine.is_gpu else 1

    def _each_lane(self, name: str, data: ir.Value) -> tuple[str, list[str]]:
        """The intrinsic for a gather or scatter, and its alignment and mask."""
        mask = f"{shaped('i1', data.shape)} {splat('i1', 1, data.shape)}"
        symbol = f"llvm.masked.{name}.{overload(*data.type)}.v{data.count}p0"
        return symbol, [f"i32 {data.dtype.size}", mask]

    @ir.rule("read")
    def emit_read(self, op: ir.Op, address: ir.Value, offset: ir.Value) -> Names:
        pointer, kind = self._pointer(address, offset), type_of(op.result)
        if offset.count > 1:
            symbol, rest = self._each_lane("gather", op.result)
            return [self.call(kind, symbol, [pointer, *rest, f"{kind} poison"])]
        load = "load volatile" if op.attrs["volatile"] else "load"
        return [self.let(f"{load} {kind}, {pointer}, align {self._alignment(op.result)}")]

    @ir.rule("write")
    def emit_write(self, op: ir.Op, address: ir.Value, offset: ir.Value, value: ir.Value) -> None:
        pointer = self._pointer(address, offset)
        if offset.count > 1:
            symbol, rest = self._each_lane("scatter", value)
            self.call("void", symbol, [self.typed(value), pointer, *rest])
        elif op.attrs["streaming"]:
            size = value.count * value.dtype.size
            alignment = min(size & -size, 64)
            self.do(
                f"store {self.typed(value)}, {pointer}, align {alignment}, !nontemporal !{{i32 1}}"
            )
        else:
            self.do(f"store {self.typed(value)}, {pointer}, align {self._alignment(value)}")

    @ir.rule("update")
    def emit_update(
        self, op: ir.Op, address: ir.Value, value: ir.Value, *expected: ir.Value
    ) -> Names:
        kind, (order, failure) = op.attrs["kind"], _ORDERS[op.attrs["order"]]
        pointer, new = self._pointer(address), self.typed(value)
        if kind == "cas":
            pair = self.let(f"cmpxchg {pointer}, {self.typed(*expected)}, {new} {order} {failure}")
            return [self.let(f"extractvalue {{{type_of(value)}, i1}} {pair}, 0")]
        if kind in ("min", "max") and not value.dtype.is_signed:
            kind = f"u{kind}"
        kind = "xchg" if kind == "exchange" else kind
        return [self.let(f"atomicrmw {kind} {pointer}, {new} {order}")]

    @ir.rule("fence")
    def emit_fence(self, op: ir.Op) -> None:
        self.do(f"fence {_ORDERS[op.attrs['order']][0]}")

    @ir.rule("prefetch")
    def emit_prefetch(self, op: ir.Op, address: ir.Value, offset: ir.Value) -> None:
        # Except on Zen, the first level has few slots for misses, and the current loads need them.
        is_near = op.attrs["imminent"] or self.machine.cpu.startswith("znver")
        locality = _EVERY_CACHE if is_near else _OUTER_CACHES
        for_reading_data = [self._pointer(address, offset), "i32 0", f"i32 {locality}", "i32 1"]
        self.call("void", "llvm.prefetch.p0", for_reading_data)
