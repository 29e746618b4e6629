"""The PTX of loads, stores and atomics, with their memory order, scope and cache policy."""

from anytile import ir
from anytile.cuda.arch import Arch
from anytile.cuda.ptx.asm import asm, in_block, listed, listed_if_many, predicated
from anytile.gpu.thread_ir import VECTOR_BYTES, WORD_BYTES, Space

SCOPES = {ir.Scope.BLOCK: "cta", ir.Scope.DEVICE: "gpu", ir.Scope.SYSTEM: "sys"}
_CACHE_OPERATORS = {
    ir.Cache.ALL_LEVELS: ".ca",
    ir.Cache.GLOBAL: ".cg",
    ir.Cache.STREAMING: ".cs",
    ir.Cache.WRITE_BACK: ".wb",
    ir.Cache.WRITE_THROUGH: ".wt",
}
_EVICTIONS = {ir.Cache.EVICT_FIRST: ".L1::evict_first", ir.Cache.EVICT_LAST: ".L1::evict_last"}
_SPACES = {
    Space.GLOBAL: ".global",
    Space.SHARED: ".shared",
    Space.CLUSTER: ".shared::cluster",
    Space.GENERIC: "",
}
_BOOLEAN_KINDS = {"add": "or", "max": "or", "min": "and"}


def _qualifiers(op: ir.Op) -> str:
    """Those of an `ld`, `st` or `atom`. Only a weak access to global memory has a cache policy."""
    space = _SPACES[op.attrs["space"]]
    if op.attrs["order"] is not ir.Order.WEAK:
        return f".{op.attrs['order']}.{SCOPES[op.attrs['scope']]}{space}"
    if op.attrs.get("volatile"):
        return f".volatile{space}"
    if op.attrs["space"].is_shared:
        return space
    cache, coherence = op.attrs["cache"], ".nc" if op.attrs.get("read_only") else ""
    return f"{space}{_CACHE_OPERATORS.get(cache, '')}{coherence}{_EVICTIONS.get(cache, '')}"


def _vector(count: int) -> str:
    return f".v{count}" if count > 1 else ""


def _in_register(x: ir.Value) -> ir.Value:
    """PTX has no 8-bit registers."""
    return ir.cast(x, ir.U16) if x.dtype is ir.U8 else x


def _load(
    address: ir.Value, live: ir.Value, fills: ir.Values, qualifiers: str, stays_in_l2: bool = False
) -> ir.Values:
    dtype, held = fills[0].dtype, [_in_register(x) for x in fills]
    operands, policies = f"{listed(0, len(held))}, []", list[ir.Value]()
    if stays_in_l2:  # L2 takes its priority as an operand
        policies += asm("createpolicy.fractional.L2::evict_last.b64 $0;", (), [ir.U64], pure=True)
        qualifiers, operands = f"{qualifiers}.L2::cache_hint", f"{operands}, ${len(held)}"
    text = f"ld{qualifiers}{_vector(len(held))}.u{dtype.bits} {operands};"
    loaded = predicated(text, address, live, policies, [x.dtype for x in held], held)
    return [ir.cast(x, dtype) for x in loaded]


def load(op: ir.Op, operands: ir.Values, arch: Arch) -> ir.Values:
    (address, live, *fills), qualifiers = operands, _qualifiers(op)
    stays_in_l2 = arch.has_l2_policies and qualifiers.endswith(_EVICTIONS[ir.Cache.EVICT_LAST])
    return _load(address, live, fills, qualifiers, stays_in_l2)


def copy_async(op: ir.Op, operands: ir.Values, arch: Arch) -> ir.Values:
    """Without `cp.async`, the copy passes through registers, and is over at once."""
    (source, live, target, acts), size = operands, op.attrs["bytes"]
    cache = "cg" if size == VECTOR_BYTES else "ca"
    if arch.has_cp_async:
        text = f"cp.async.{cache}.shared.global [], [$0], {size}, $1;"
        return predicated(text, target, acts, [source, ~live])
    count = size // WORD_BYTES
    words = _load(source, live & acts, [ir.constant(0, ir.U32)] * count, f".global.{cache}")
    return predicated(f"st.shared{_vector(count)}.u32 [], {listed(0, count)};", target, acts, words)


def store(op: ir.Op, operands: ir.Values, cluster_blocks: int) -> ir.Values:
    address, live, *values = operands
    kind = f"{_qualifiers(op)}{_vector(len(values))}.u{values[0].dtype.bits}"
    text, held = f"st{kind} [], {listed(0, len(values))};", [*map(_in_register, values)]
    addresses = [address]
    if op.attrs["space"] is Space.CLUSTER:
        addresses = [in_block(address, ir.constant(i, ir.U32)) for i in range(cluster_blocks)]
    for address in addresses:
        predicated(text, address, live, held)
    return ()


def atomic(op: ir.Op, operands: ir.Values, arch: Arch) -> ir.Values:
    address, live, *values = operands
    kind, dtype = op.attrs["kind"], values[0].dtype
    instruction = _atomic_instruction(kind, dtype, arch)
    if instruction is None:
        old = ir.if_(
            live, lambda: [_by_swapping(op, address, values)], lambda: [ir.constant(0, dtype)]
        )
        return old[: len(op.results)]
    word = dtype if kind == "add" and dtype.bits > 16 else ir.integer_type(dtype.bits, False)
    words, count = [ir.bitcast(x, word) for x in values], 1 if kind == "cas" else len(values)
    name, _, type_name = instruction.rpartition(".")
    instruction = f"{_qualifiers(op)}.{name}{_vector(count)}.{type_name}"
    if not op.results and kind not in ("cas", "exchange"):
        return predicated(f"red{instruction} [], {listed_if_many(0, count)};", address, live, words)
    data = "$2, $1" if kind == "cas" else listed_if_many(count, count)
    text = f"atom{instruction} {listed_if_many(0, count)}, [], {data};"
    old = predicated(text, address, live, words, [word] * count, [ir.constant(0, word)] * count)
    return [ir.bitcast(x, dtype) for x in old[: len(op.results)]]


def _atomic_instruction(kind: str, dtype: ir.DType, arch: Arch) -> str | None:
    if kind == "add" and dtype.is_float:
        if dtype is ir.F16 or (dtype is ir.BF16 and arch.has_vector_atomics):
            return f"add.noftz.{dtype}"
        return f"add.{dtype}" if dtype.bits > 16 else None
    if dtype.size < WORD_BYTES or (dtype.is_float and kind in ("min", "max")):
        return None
    if kind in ("min", "max"):
        return f"{kind}.{'s' if dtype.is_signed else 'u'}{dtype.bits}"
    return f"{kind.replace('exchange', 'exch')}.{'u' if kind == 'add' else 'b'}{dtype.bits}"


def _by_swapping(op: ir.Op, address: ir.Value, values: ir.Values) -> ir.Value:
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

    def attempt(carried: ir.Values) -> ir.Values:
        guess = carried[0]
        text = f"atom{_qualifiers(op)}.cas.b{word.bits} $0, [], $1, $2;"
        (seen,) = predicated(text, address, ir.TRUE, [guess, updated(guess)], [word])
        return [seen, ir.not_equal(seen, guess) & is_needed(seen)]

    relaxed = f".relaxed.{SCOPES[op.attrs['scope']]}{_SPACES[op.attrs['space']]}"
    (first,) = _load(address, ir.TRUE, [ir.constant(0, word)], relaxed)
    last = ir.while_([first, is_needed(first)], lambda carried: carried[1], attempt)[0]
    return ir.cast(ir.bitcast(element_of(last), stored), dtype)
