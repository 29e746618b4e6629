"""In: `print`, `assert` and `raise`. Out: writes to a log, one more array parameter, and `halt`.

The log is of i64 words. It starts with the number of bytes claimed and a record of the first failed
assertion. Each record starts with its operation's number, from 1, and its program's id.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.errors import Location

_WORD = 8
_RECORD_HEADER = 4 * _WORD
_FAILURE = _WORD
_LOG_HEADER = _FAILURE + _RECORD_HEADER

Log = NDArray[np.uint8]


def _padded_size(x: ir.Type) -> int:
    dtype, shape = x
    return -(-math.prod(shape) * dtype.size // _WORD) * _WORD


class Report(NamedTuple):
    """An assertion, which has a `message`, or a print or an error made of some `tiles`."""

    location: Location | None
    message: str
    render: Callable[[Sequence[int], Sequence[NDArray[np.generic]]], str] | None
    tiles: tuple[ir.Type, ...]
    error: Callable[[Sequence[int], Sequence[NDArray[np.generic]]], Exception] | None = None


_Record = tuple[Report, tuple[int, ...], Sequence[NDArray[np.generic]]]


class Reports(list[Report]):
    """What writes to a kernel's log, and the means to read it."""

    LOG_BYTES = 1 << 24

    def reset(self, log: Log) -> None:
        log[: _LOG_HEADER + int(log[:_WORD].view(np.int64)[0])] = 0

    def _header(self, log: Log, at: int) -> tuple[Report, tuple[int, ...]] | None:
        if at + _RECORD_HEADER > len(log):
            return None
        number, *program = log[at : at + _RECORD_HEADER].view(np.int64).tolist()
        return (self[number - 1], tuple(program)) if number else None

    def failure(self, log: Log) -> tuple[Report, tuple[int, ...]] | None:
        return self._header(log, _FAILURE)

    def _records(self, log: Log) -> tuple[list[_Record], int]:
        """They are sorted by program, and then in the order of writing. Gives their end too."""
        records: list[_Record] = []
        at = _LOG_HEADER
        while header := self._header(log, at):
            (report, program), arrays = header, []
            at += _RECORD_HEADER
            for dtype, shape in report.tiles:
                arrays.append(np.ndarray(shape, dtype.numpy, log, at))
                at += _padded_size((dtype, shape))
            records.append((report, program, arrays))
        return sorted(records, key=lambda record: record[1][::-1]), at

    def printed(self, log: Log) -> Iterator[str]:
        records, end = self._records(log)
        yield from (x.render(program, arrays) for x, program, arrays in records if x.render)
        is_full = end - _LOG_HEADER < log[:_WORD].view(np.int64)[0]
        if is_full and any(report.render for report in self):
            yield f"[a launch prints {self.LOG_BYTES >> 20} MB of values; the rest was dropped]\n"

    def raised(self, log: Log) -> Exception | None:
        """The error of the first program that raised one."""
        records = self._records(log)[0] if any(report.error for report in self) else ()
        return next((x.error(program, arrays) for x, program, arrays in records if x.error), None)


def lower_reports(function: ir.Function) -> tuple[ir.Function, Reports]:
    ops = [op for op in function.body.walk() if op.name in ("print", "assert", "raise")]
    if not ops:
        return function, Reports()
    log = ir.Parameter("<log>", ir.MEMORY, 16, group=-1)
    return _Lowering(function, ops).run([log]), Reports(map(_report, ops))


def _report(op: ir.Op) -> Report:
    tiles, get = tuple(x.type for x in op.operands), op.attrs.get
    return Report(op.location, get("message", ""), get("render"), tiles, get("error"))


def writes_log(function: ir.Function) -> bool:
    """For a function with a log, whether it still writes there once its guards are settled."""
    log = function.body.params[-1]
    return any(x is log for op in function.body.walk() for x in op.operands)


class _Lowering(ir.Rewriter):
    def __init__(self, function: ir.Function, reporting: Sequence[ir.Op]) -> None:
        super().__init__(function)
        self.numbers = {op: ir.constant(i + 1, ir.I64) for i, op in enumerate(reporting)}

    def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
        if op.name == "print":
            self._print(op, operands)
        elif op.name == "raise":
            self._print(op, operands)
            self._fail(op)
        elif op.name == "assert":
            holds = ir.reduce_all("and", operands[0])
            is_proven = ir.emit("guard", [holds], [holds.type]).result  # then nothing is left of it
            ir.if_(~(is_proven | holds), lambda: self._fail(op))
        else:
            return super().rewrite(op, operands)
        return ()

    def _at(self, start: ir.Operand, like: ir.Value) -> ir.Access:
        return ir.Access.dense(self.result.body.params[-1], *like.type, start)

    def _store_program(self, record: ir.Operand) -> None:
        for axis in range(3):
            index = ir.cast(ir.program_id(axis), ir.I64)
            ir.store(self._at(record + (axis + 1) * _WORD, index), index)

    def _print(self, op: ir.Op, operands: Sequence[ir.Value]) -> None:
        size = ir.constant(_RECORD_HEADER + sum(_padded_size(x.type) for x in operands), ir.I64)
        record = ir.atomic("add", self._at(0, size), size, order="relaxed") + _LOG_HEADER

        def write() -> None:
            ir.store(self._at(record, size), self.numbers[op])
            self._store_program(record)
            at = record + _RECORD_HEADER
            for x in operands:
                ir.store(self._at(at, x), x)
                at += _padded_size(x.type)

        ir.if_(record + size <= Reports.LOG_BYTES, write)

    def _fail(self, op: ir.Op) -> None:
        number, none = self.numbers[op], ir.constant(0, ir.I64)
        earlier = ir.atomic("cas", self._at(_FAILURE, number), number, none, order="relaxed")
        ir.if_(ir.equal(earlier, 0), lambda: self._store_program(_FAILURE))
        ir.emit("halt")
