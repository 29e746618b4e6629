"""In: a function as it was traced. Out: the same without the checker's annotations."""

from collections.abc import Container

from anytile import ir


def strip_annotations(function: ir.Function, others: Container[str] = ()) -> ir.Function:
    """`others` name more operations to leave out, which have no results."""

    class Stripping(ir.Rewriter):
        def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
            if op.name in ir.ANNOTATIONS or op.name in others:
                return operands[: len(op.results)]
            return super().rewrite(op, operands)

    return Stripping(function).run()
