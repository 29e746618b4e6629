"""Turns the operations of `ir.threads` into inline PTX, the last step before LLVM."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from anytile import ir, llvm
from anytile.gpu.thread_mapping import ThreadMapping
from anytile.gpu.words import WORD_BYTES
from anytile.ir.threads import TensorMap

Values = Sequence[ir.Value]

TENSOR_MAP = "anytile_tensor_map"

_SCOPES = {ir.Scope.BLOCK: "cta", ir.Scope.DEVICE: "gpu", ir.Scope.SYSTEM: "sys"}
_CACHE_OPERATORS = {
    ir.Cache.ALL_LEVELS: ".ca",
    ir.Cache.GLOBAL: ".cg",
    ir.Cache.STREAMING: ".cs",
    ir.Cache.WRITE_BACK: ".wb",
    ir.Cache.WRITE_THROUGH: ".wt",
}
_EVICTIONS = {ir.Cache.EVICT_FIRST: ".L1::evict_first", ir.Cache.EVICT_LAST: ".L1::evict_last"}
_SPACES = {"global": ".global", "shared": ".shared", "cluster": ".shared::cluster", "generic": ""}
_BARRIERS = {
    "warp": "bar.warp.sync -1;",
    "block": "bar.sync 0;",
    "cluster": "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;",
}
# `bar.sync` is only for threads that all come to the same instruction. By the memory model one
# barrier would do at an opening, but then racecheck reports the gates of a kernel's second loop.
_WITH_PRODUCER = {"opening": "barrier.sync 1; barrier.sync 3;", "closing": "barrier.sync 2;"}
_PLAIN = {
    "wgmma_commit": "wgmma.commit_group.sync.aligned;",
    "proxy_fence": "fence.proxy.async.shared::cta;",
    "commit_copies": "cp.async.commit_group;",
    "wait_copies": "cp.async.wait_group {pending};",
    "gate_open": "mbarrier.init.shared.b64 [$0], {arrivals};",
    "gate_expect": "mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;",
    "gate_close": "mbarrier.inval.shared.b64 [$0];",
    "give_registers": "setmaxnreg.dec.sync.aligned.u32 {keep};",
    "take_registers": "setmaxnreg.inc.sync.aligned.u32 {total};",
}
_MMA_TYPES = {ir.F16: "f16", ir.BF16: "bf16", ir.F32: "tf32", ir.I8: "s8", ir.U8: "u8"}
_MMA_TYPES |= {ir.F8E4M3: "e4m3", ir.F8E5M2: "e5m2"}
_BOOLEAN_KINDS = {"add": "or", "max": "or", "min": "and"}


def select_instructions(function: ir.Function, mapping: ThreadMapping, sm: int) -> ir.Function:
    return _Selection(function, mapping, sm).run()


def tensor_maps(function: ir.Function) -> tuple[TensorMap, ...]:
    """They are passed after the other parameters, by the name `TENSOR_MAP` and their number."""
    copies = (op for op in function.body.walk() if op.name == "copy_box")
    return tuple(dict.fromkeys(op.attrs["tensor_map"] for op in copies))


def _constraint(dtype: ir.DType) -> str:
    special = {ir.BOOL: "b", ir.F32: "f", ir.F64: "d"}
    return special.get(dtype) or {2: "h", 4: "r", 8: "l"}[dtype.size]


def _asm(
    text: str, inputs: Values = (), outputs: Sequence[ir.DType] = (), *, pure: bool = False,
    initial: Values = (),
) -> Values:  # fmt: skip
    """In `text`, the outputs are numbered first. `initial` is what they hold beforehand."""
    constraints = [f"={_constraint(dtype)}" for dtype in outputs]
    constraints += [*(_constraint(x.dtype) for x in inputs), *map(str, range(len(initial)))]
    attrs: dict[str, Any] = {
        "text": text,
        "constraints": ",".join(constraints),
        "volatile": not pure,
    }
    return ir.emit("asm", [*inputs, *initial], [(dtype, ()) for dtype in outputs], **attrs).results


def _special(name: str, dtype: ir.DType = ir.U32) -> ir.Value:
    return _asm(f"mov.u32 $0, {name};", (), [dtype], pure=True)[0]


def _listed(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


def _vector(count: int) -> str:
    return f".v{count}" if count > 1 else ""


def _in_register(x: ir.Value) -> ir.Value:
    """PTX has no 8-bit registers."""
    return ir.cast(x, ir.U16) if x.dtype is ir.U8 else x


def _access(
    text: str, address: ir.Value, live: ir.Value, values: Values, outputs: Sequence[ir.DType],
    initial: Values = (),
) -> Values:  # fmt: skip
    """`text` has a field for the address. The values are numbered straight after the outputs."""
    at = len(outputs) + len(values)
    text = text.replace("[]", f"[${at}]")
    if live is ir.TRUE:
        return _asm(text, [*values, address], outputs)
    return _asm(f"@${at + 1} {text}", [*values, address, live], outputs, initial=initial)


def _load(address: ir.Value, live: ir.Value, fills: Values, modifiers: str) -> Values:
    dtype, held = fills[0].dtype, [_in_register(x) for x in fills]
    text = f"ld{modifiers}{_vector(len(held))}.u{dtype.bits} {_listed(0, len(held))}, [];"
    loaded = _access(text, address, live, (), [x.dtype for x in held], held)
    return [ir.cast(x, dtype) for x in loaded]


class _Selection(ir.Rewriter):
    """A thread operation is turned into PTX by the method `select_` and its name."""

    def __init__(self, function: ir.Function, mapping: ThreadMapping, sm: int) -> None:
        super().__init__(function)
        self.mapping, self.sm = mapping, sm
        self.tensor_maps = tensor_maps(function)

    def rewrite(self, op: ir.Op, operands: Values) -> Values:
        if op.name in ir.ELEMENTWISE:
            return ir.emit(op.name, operands, [op.result.type], **op.attrs).results
        if op.name in _PLAIN:
            return _asm(_PLAIN[op.name].format(**op.attrs), operands)
        if method := getattr(self, f"select_{op.name}", None):
            return method(op, *operands) or ()
        return super().rewrite(op, operands)

    def select_program_id(self, op: ir.Op) -> Values:
        name = "clusterid" if self.mapping.blocks > 1 else "ctaid"
        return [_special(f"%{name}.{'xyz'[op.attrs['axis']]}", ir.I32)]

    def select_num_programs(self, op: ir.Op) -> Values:
        name = "nclusterid" if self.mapping.blocks > 1 else "nctaid"
        return [_special(f"%{name}.{'xyz'[op.attrs['axis']]}", ir.I32)]

    def select_thread_index(self, op: ir.Op) -> Values:
        if self.mapping.blocks == 1:
            return [_special("%tid.x")]
        return [_special("%cluster_ctarank") * self.mapping.block_threads + _special("%tid.x")]

    def select_shuffle_lanes(self, op: ir.Op, *operands: ir.Value) -> Values:
        mode = "bfly" if op.attrs["relative"] else "idx"
        return _asm(f"shfl.sync.{mode}.b32 $0, $1, $2, 31, -1;", operands, [ir.U32])

    def select_synchronize(self, op: ir.Op) -> None:
        if self.mapping.helpers and op.attrs["among"] == "block":
            own = f"bar.sync 0, {self.mapping.threads};"
            _asm(_WITH_PRODUCER.get(op.attrs["with_producer"], own))
        else:
            _asm(_BARRIERS[op.attrs["among"]])

    def select_same_in_warp(self, op: ir.Op, word: ir.Value) -> Values:
        return _asm("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", [word], [ir.U32], pure=True)

    def select_fence(self, op: ir.Op) -> None:
        kind = "sc" if op.attrs["order"] is ir.Order.SEQ_CST else "acq_rel"
        _asm(f"fence.{kind}.{_SCOPES[op.attrs['scope']]};")

    def select_phase(self, op: ir.Op, *buffer: ir.Value) -> None:
        """It has served to place the barriers."""

    def select_shared_buffer(self, op: ir.Op, slot: ir.Value) -> Values:
        return [_special(llvm.SHARED_ARRAY) + slot * op.attrs["stride"] + op.attrs["offset"]]

    def select_generic_address(self, op: ir.Op, address: ir.Value) -> Values:
        return _asm("cvta.shared.u64 $0, $1;", [ir.cast(address, ir.I64)], [ir.I64], pure=True)

    def select_join_halves(self, op: ir.Op, *halves: ir.Value) -> Values:
        return _asm("mov.b32 $0, {$1, $2};", halves, [ir.U32], pure=True)

    def select_thread_load(
        self, op: ir.Op, address: ir.Value, live: ir.Value, *fills: ir.Value
    ) -> Values:
        return _load(address, live, fills, _qualifiers(op))

    def select_thread_store(
        self, op: ir.Op, address: ir.Value, live: ir.Value, *values: ir.Value
    ) -> None:
        kind = f"{_qualifiers(op)}{_vector(len(values))}.u{values[0].dtype.bits}"
        text, held = f"st{kind} [], {_listed(0, len(values))};", [*map(_in_register, values)]
        addresses = [address]
        if op.attrs["space"] == "cluster":
            texts = (f"mapa.shared::cluster.u32 $0, $1, {i};" for i in range(self.mapping.blocks))
            addresses = [_asm(x, [address], [ir.U32], pure=True)[0] for x in texts]
        for address in addresses:
            _access(text, address, live, held, ())

    def select_load_matrices(self, op: ir.Op, address: ir.Value) -> Values:
        count = len(op.results)
        kind = f"m8n8.x{count}{'.trans' * op.attrs['transposed']}.shared.b16"
        text = f"ldmatrix.sync.aligned.{kind} {_listed(0, count)}, [${count}];"
        return _asm(text, [address], [ir.U32] * count)

    def select_mma(self, op: ir.Op, *operands: ir.Value) -> Values:
        a, b, dtype = op.attrs["a"], op.attrs["b"], op.results[0].dtype
        total, shape = "f32" if dtype.is_float else "s32", f"m16n8k{32 // a.size}"
        kind = f"{shape}.row.col.{total}.{_MMA_TYPES[a]}.{_MMA_TYPES[b]}.{total}"
        registers = ", ".join(_listed(*part) for part in ((0, 4), (4, 4), (8, 2), (10, 4)))
        return _asm(f"mma.sync.aligned.{kind} {registers};", operands, [dtype] * 4)

    def select_wgmma(self, op: ir.Op, *operands: ir.Value) -> Values:
        a, b, count = op.attrs["a"], op.attrs["b"], len(op.results)
        sums, inputs, dtype = operands[:count], operands[count:], op.results[0].dtype
        total, shape = "f32" if dtype.is_float else "s32", f"m64n{2 * count}k{32 // a.size}"
        name = f"wgmma.mma_async.sync.aligned.{shape}.{total}.{_MMA_TYPES[a]}.{_MMA_TYPES[b]}"
        in_registers = inputs[0].dtype is ir.U32
        transposed = op.attrs["transposed"][in_registers:] * (a.size == 2)
        options = ", 1, 1" * dtype.is_float + "".join(f", {x:d}" for x in transposed)
        is_fresh = all(ir.equals(x, 0) for x in sums)
        lines, width = ["wgmma.fence.sync.aligned;"] * op.attrs["fence"], 4 if in_registers else 1
        for at in range(count, len(operands), width + 1):
            factors = f"{_registers(at, width)}, ${at + width}"
            adds = int(at > count or not is_fresh)
            lines.append(f"{name} {_listed(0, count)}, {factors}, {adds}{options};")
        return _asm("\n".join(lines), inputs, [dtype] * count, initial=() if is_fresh else sums)

    def select_wgmma_wait(self, op: ir.Op, *sums: ir.Value) -> Values:
        text = f"wgmma.wait_group.sync.aligned {op.attrs['pending']};"
        return _asm(text, (), [x.dtype for x in sums], initial=sums)

    def select_copy_async(
        self, op: ir.Op, source: ir.Value, live: ir.Value, target: ir.Value, acts: ir.Value
    ) -> None:
        size = op.attrs["bytes"]
        text = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [], [$0], {size}, $1;"
        _access(text, target, acts, [source, ~live], ())

    def select_elect(self, op: ir.Op, is_chosen: ir.Value) -> Values:
        elect = partial(_asm, "elect.sync _|$0, -1;", (), [ir.BOOL])
        return ir.if_(is_chosen, elect, lambda: [ir.FALSE])

    def select_gate_arrive(self, op: ir.Op, gate: ir.Value, live: ir.Value) -> None:
        _asm(_BARRIERS["warp"])
        _access("mbarrier.arrive.shared.b64 _, [];", gate, live, (), ())

    def select_gate_wait(self, op: ir.Op, gate: ir.Value, is_odd: ir.Value) -> None:
        text = "again: mbarrier.try_wait.parity.shared.b64 p, [$0], $1; @!p bra again;"
        _asm(f"{{ .reg .pred p; {text} }}", [gate, ir.cast(is_odd, ir.U32)])

    def select_copy_box(
        self, op: ir.Op, target: ir.Value, gate: ir.Value, source: ir.Value
    ) -> None:
        number = self.tensor_maps.index(op.attrs["tensor_map"])
        text = f"{{ .reg .b64 a; mov.b64 a, {TENSOR_MAP}{number}; cvta.param.u64 $0, a; }}"
        (tensor_map,) = _asm(text, (), [ir.I64], pure=True)
        # After the box's own two axes, a map has one of 16 bytes and one of 2^32.
        low, high = ir.cast(source, ir.U32) >> 4, ir.cast(source >> 32, ir.U32)
        name = "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        _asm(f"{name} [$0], [$2, {{0, 0, $3, $4}}], [$1];", [target, gate, tensor_map, low, high])

    def select_thread_atomic(
        self, op: ir.Op, address: ir.Value, live: ir.Value, *values: ir.Value
    ) -> Values:
        kind, dtype = op.attrs["kind"], values[0].dtype
        instruction = self._atomic_instruction(kind, dtype)
        if instruction is None:
            old = ir.if_(
                live, lambda: [_by_swapping(op, address, values)], lambda: [ir.constant(0, dtype)]
            )
            return old[: len(op.results)]
        word = dtype if kind == "add" and dtype.bits > 16 else ir.integer_type(dtype.bits, False)
        words = [ir.bitcast(x, word) for x in values]
        count, modifiers = 1 if kind == "cas" else len(words), _qualifiers(op)
        name, _, type_name = instruction.rpartition(".")
        instruction = f"{modifiers}.{name}{_vector(count)}.{type_name}"
        if not op.results and kind not in ("cas", "exchange"):
            return _access(
                f"red{instruction} [], {_registers(0, count)};", address, live, words, ()
            )
        data = "$2, $1" if kind == "cas" else _registers(count, count)
        text = f"atom{instruction} {_registers(0, count)}, [], {data};"
        old = _access(text, address, live, words, [word] * count, [ir.constant(0, word)] * count)
        return [ir.bitcast(x, dtype) for x in old[: len(op.results)]]

    def _atomic_instruction(self, kind: str, dtype: ir.DType) -> str | None:
        if kind == "add" and dtype.is_float:
            has = dtype.bits > 16 or dtype is ir.F16 or (dtype is ir.BF16 and self.sm >= 90)
            return f"add{'.noftz' * (dtype.bits == 16)}.{dtype}" if has else None
        if dtype.size < WORD_BYTES or (dtype.is_float and kind in ("min", "max")):
            return None
        letter = {"add": "u", "min": "us"[dtype.is_signed], "max": "us"[dtype.is_signed]}.get(
            kind, "b"
        )
        return f"{kind.replace('exchange', 'exch')}.{letter}{dtype.bits}"


def _registers(first: int, count: int) -> str:
    return _listed(first, count) if count > 1 else f"${first}"


def _qualifiers(op: ir.Op) -> str:
    """Those of an `ld`, `st` or `atom`. Only a weak access to global memory has a cache policy."""
    space = _SPACES[op.attrs["space"]]
    if op.attrs["order"] is not ir.Order.WEAK:
        return f".{op.attrs['order']}.{_SCOPES[op.attrs['scope']]}{space}"
    if op.attrs.get("volatile"):
        return f".volatile{space}"
    if op.attrs["space"] in ("shared", "cluster"):
        return space
    cache, coherence = op.attrs["cache"], ".nc" if op.attrs.get("read_only") else ""
    return f"{space}{_CACHE_OPERATORS.get(cache, '')}{coherence}{_EVICTIONS.get(cache, '')}"


def _by_swapping(op: ir.Op, address: ir.Value, values: Values) -> ir.Value:
    """An atomic that the hardware lacks, as a compare-and-swap on the word around the element."""
    kind, dtype = op.attrs["kind"], values[0].dtype
    stored = ir.U8 if dtype is ir.BOOL else dtype
    bits = ir.integer_type(stored.bits, signed=False)
    word = ir.U64 if dtype.size == 8 else ir.U32
    shift = ir.cast(address & (word.size - dtype.size), word) * 8
    address &= -word.size
    kind = _BOOLEAN_KINDS.get(kind, kind) if dtype is ir.BOOL else kind
    operand, *expected = (ir.bitcast(ir.cast(x, stored), bits) for x in values)

    def element_of(whole: ir.Value) -> ir.Value:
        return ir.cast(whole >> shift, bits)

    def updated(whole: ir.Value) -> ir.Value:
        old, new = element_of(whole), operand
        if kind in ir.ELEMENTWISE:
            new = ir.bitcast(
                ir.elementwise(kind, *(ir.bitcast(x, stored) for x in (old, new))), bits
            )
        elif kind == "cas":
            new = ir.select(ir.equal(old, expected[0]), new, old)
        return whole ^ ir.cast(old ^ new, word) << shift

    def is_needed(whole: ir.Value) -> ir.Value:
        """A relaxed update that changes nothing is only a read, which spares a busy maximum."""
        return ir.not_equal(updated(whole), whole) | (op.attrs["order"] is not ir.Order.RELAXED)

    def attempt(carried: Values) -> Values:
        guess = carried[0]
        text = f"atom{_qualifiers(op)}.cas.b{word.bits} $0, [], $1, $2;"
        (seen,) = _access(text, address, ir.TRUE, [guess, updated(guess)], [word])
        return [seen, ir.not_equal(seen, guess) & is_needed(seen)]

    relaxed = f".relaxed.{_SCOPES[op.attrs['scope']]}{_SPACES[op.attrs['space']]}"
    (first,) = _load(address, ir.TRUE, [ir.constant(0, word)], relaxed)
    last = ir.while_([first, is_needed(first)], lambda carried: carried[1], attempt)[0]
    return ir.cast(ir.bitcast(element_of(last), stored), dtype)
