"""An analysis: bounds on the elements of integer and boolean values, given those of the launch."""

from collections.abc import Callable, Sequence

from anytile import ir
from anytile.passes.divisors import Divisors

Range = tuple[int, int]  # both ends are included


def _corners(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    """For a function that is monotonic in each operand."""

    def rule(a: Range, b: Range) -> Range:
        values = [function(x, y) for x in a for y in b]
        return min(values), max(values)

    return rule


def _hull(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])


def _quotient(a: Range, b: Range) -> Range:
    if b[0] > 0:
        low, high = _corners(int.__floordiv__)(a, b)
        return low, high + (high < 0)  # as a negative quotient may be rounded towards zero
    largest = max(-a[0], a[1])
    return (0, largest) if a[0] >= 0 and b[0] >= 0 else (-largest, largest)


def _remainder(a: Range, b: Range) -> Range:
    below_divisor = max(-b[0], b[1]) - 1
    if a[0] >= 0 and b[0] >= 0:
        return 0, min(a[1], below_divisor) if b[0] else a[1]
    largest = below_divisor if b[0] > 0 else max(-a[0], a[1], below_divisor)
    return -largest, largest


def _shift(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range | None]:
    return lambda a, b: _corners(function)(a, b) if b[0] >= 0 and b[1] < 64 else None


def _and(a: Range, b: Range) -> Range | None:
    highs = [high for low, high in (a, b) if low >= 0]
    return (int(a == b == (1, 1)), min(highs)) if highs else None


def _or(a: Range, b: Range) -> Range | None:
    return (0, (1 << max(a[1], b[1]).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None


_RULES: dict[str, Callable[..., Range | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "neg": lambda a: (-a[1], -a[0]),
    "abs": lambda a: (0, max(-a[0], a[1])),
    "mul": _corners(int.__mul__),
    "min": _corners(min),
    "max": _corners(max),
    "shl": _shift(int.__lshift__),
    "shr": _shift(int.__rshift__),
    "idiv": _quotient,
    "rem": _remainder,
    "and": _and,
    "or": _or,
    "xor": _or,
    "lt": lambda a, b: (int(a[1] < b[0]), int(a[0] < b[1])),
    "le": lambda a, b: (int(a[1] <= b[0]), int(a[0] <= b[1])),
    "select": lambda c, a, b: a if c[0] else _hull(a, b) if c[1] else b,
    **dict.fromkeys(("cast", "broadcast_in_dim", "reshape", "guard"), lambda a: a),
}
_IDEMPOTENT = ("and", "min", "max")


def _is_counted(value: ir.Value) -> bool:
    return value.dtype.is_integer or value.dtype is ir.BOOL


class Ranges(dict[ir.Value, Range]):
    """`sizes` bounds the grid's three sizes and then the integer parameters; None knows nothing."""

    def __init__(self, function: ir.Function, divisors: Divisors, sizes: Sequence[Range] | None):
        self._divisors = divisors
        self._grid = sizes[:3] if sizes else [(1, ir.I32.highest)] * 3
        integers = [x for x in function.body.params if x.dtype.is_integer]
        for value, bounds in zip(integers, sizes[3:] if sizes else (), strict=bool(sizes)):
            self._set(value, bounds)
        self._visit(function.body)

    def __missing__(self, value: ir.Value) -> Range:
        if isinstance(value, ir.Constant):
            return value.value, value.value
        highest = value.dtype.highest
        return value.dtype.lowest, highest - highest % min(self._divisors[value], highest + 1)

    def _set(self, value: ir.Value, bounds: Range | None) -> None:
        if bounds and value.dtype.lowest <= bounds[0] and bounds[1] <= value.dtype.highest:
            self[value] = bounds

    def _visit(self, block: ir.Block) -> None:
        for op in block.ops:
            if op.name == "for":
                self._enter_loop(op)
            if op.name in ("for", "while", "if"):
                for region in op.regions:
                    self._visit(region)
            for i, result in enumerate(op.results):
                if _is_counted(result):
                    self._set(result, self._range_of(op, i))

    def _range_of(self, op: ir.Op, i: int) -> Range | None:
        if op.name == "if":
            return _hull(*(self[region.results[i]] for region in op.regions))
        if not all(map(_is_counted, op.operands)):
            return None
        if op.name in _RULES:
            return _RULES[op.name](*(self[x] for x in op.operands))
        if op.name == "iota":
            return 0, op.result.count - 1
        if op.name in ("program_id", "num_programs"):
            low, high = self._grid[op.attrs["axis"]]
            return (0, max(high - 1, 0)) if op.name == "program_id" else (low, high)
        if op.name == "reduce" and len(op.results) == 1:
            (region,) = op.regions
            combining = region.results[0].defined_by(*_IDEMPOTENT)
            is_order = combining and (combining.name != "and" or op.result.dtype is ir.BOOL)
            if combining and is_order and set(combining.operands) == set(region.params):
                return self[op.operands[0]]
        return None

    def _enter_loop(self, op: ir.Op) -> None:
        """Bounds the index, and each carried value that only grows by something from outside."""
        (body,) = op.regions
        start, stop, step = (self[x] for x in op.operands[:3])
        indices = _hull(start, stop)
        if step[0] >= 0:
            indices = start[0], max(start[0], stop[1] - 1)
        self._set(body.params[0], indices)
        trips = (indices[1] - indices[0]) // max(step[0], -step[1], 1)
        for initial, param, result in zip(
            op.operands[3:], body.params[1:], body.results, strict=True
        ):
            update = result.defined_by("add", "sub") if param.dtype.is_integer else None
            if update and update.operands[0] is param:
                change = self._invariant_range(update.operands[1])
                total = _RULES["mul"]((0, trips), change)
                self._set(param, _RULES[update.name](self[initial], total))

    def _invariant_range(self, value: ir.Value, depth: int = 4) -> Range:
        """For a value in a loop's body, before the body is visited."""
        op = value.op
        if value not in self and op and depth and op.name in _RULES:
            for x in filter(_is_counted, op.operands):
                self._invariant_range(x, depth - 1)
            self._set(value, self._range_of(op, 0))
        return self[value]
