"""Gathers the library's host code and data, and builds its object file.

The host code is machine-level IR, as the CPU's own routines are, so exporting needs no C compiler.
"""

from collections.abc import Callable, Sequence

from anytile import ir, llvm
from anytile.llvm.text import type_name

Body = Callable[..., ir.Value | None]  # takes a value for each parameter

_ALIGNMENT = 64  # a tensor map's


def call(symbol: str, result: ir.DType, *arguments: ir.Operand) -> ir.Value:
    """A C function that takes pointers and integers."""
    words = [ir.as_i64(x) for x in arguments]
    return ir.emit("call", words, [(result, ())], symbol=symbol).result


def address_of(symbol: str) -> ir.Value:
    """Of what `Module.data` or `Module.referenced` has named."""
    return call(f"{symbol}_address", ir.I64)


class Module:
    """All its symbols are local but for those that are exported, so libraries never clash."""

    def __init__(self, machine: llvm.Machine) -> None:
        self.machine = machine
        self._texts: list[str] = []
        self._glue: list[str] = []  # LLVM's text for what the IR cannot say
        self._exported: list[str] = []
        self._names = 0

    def fresh(self, hint: str) -> str:
        self._names += 1
        return f"anytile_{hint}_{self._names}"

    def link(self, text: str) -> None:
        self._texts.append(text)

    def define(self, symbol: str, dtypes: Sequence[ir.DType], body: Body) -> str:
        function = ir.Function(symbol, [ir.Parameter(f"p{i}", x) for i, x in enumerate(dtypes)])
        with ir.building(function) as params:
            function.body.results = [] if (result := body(*params)) is None else [result]
        self.link(llvm.build_text(self.machine, [function]))
        return symbol

    def data(self, contents: bytes | int) -> str:
        """Read-only bytes, or so many zeroed ones that may be written."""
        symbol = self.fresh("data")
        if isinstance(contents, int):
            value = f"global [{contents} x i8] zeroinitializer"
        else:
            escaped = "\\" + contents.hex("\\")
            value = f'constant [{len(contents)} x i8] c"{escaped}"'
        self._glue.append(f"@{symbol} = internal {value}, align {_ALIGNMENT}")
        return self._with_address(symbol)

    def referenced(self, symbol: str) -> str:
        """A function of one word, whose address is wanted."""
        self._glue.append(f"declare void @{symbol}(i64)")
        return self._with_address(symbol)

    def _with_address(self, symbol: str) -> str:
        body = f"ret i64 ptrtoint (ptr @{symbol} to i64)"
        self._glue.append(f"define i64 @{symbol}_address() nounwind {{ {body} }}")
        return symbol

    def export(self, symbol: str, dtypes: Sequence[ir.DType], stack_bytes: int, body: Body) -> None:
        """`body` gives an i32. Before the arguments, it takes the address of room on the stack."""
        inner = self.define(self.fresh("entry"), [ir.I64, *dtypes], body)
        types = [type_name(x) for x in dtypes]
        arguments = ", ".join(f"{x} %p{i}" for i, x in enumerate(types))
        self._exported.append(symbol)
        self._glue += [
            f"declare i32 @{inner}({', '.join(['i64', *types])})",
            f"define i32 @{symbol}({arguments}) nounwind {{",
            f"  %room = alloca [{stack_bytes} x i8], align {_ALIGNMENT}",
            "  %address = ptrtoint ptr %room to i64",
            f"  %status = call i32 @{inner}(i64 %address, {arguments})",
            "  ret i32 %status",
            "}",
        ]

    def build(self) -> bytes:
        texts = ["\n".join(self._glue), *self._texts]
        return llvm.build_linked_object(self.machine, texts, self._exported)
