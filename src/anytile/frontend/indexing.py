"""Python's rule for an index that only the device knows."""

from anytile import ir


def position(index: ir.Value, length: int, sequence: str) -> ir.Value:
    """A negative index counts from the end. One past either end fails an assertion at its line."""
    index = ir.cast(index, ir.I32, saturate=True)
    if (is_inside := (index >= -length) & (index < length)) is not ir.TRUE:
        ir.emit("assert", [is_inside], message=f"this index is outside {sequence}")
    return ir.select(index < 0, index + length, index)
